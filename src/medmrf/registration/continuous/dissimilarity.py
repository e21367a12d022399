"""The data term as a function of a spline's coefficients, with its gradient."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from medmrf.imaging.filters import share, smooth
from medmrf.imaging.sampling import used_spans
from medmrf.imaging.separable import Band, apply_bands, band_of, block_sums
from medmrf.imaging.similarities.measure import MakeSmoothMeasure
from medmrf.registration.continuous.terms import TermSettings
from medmrf.registration.fields.spline import Spline, by_node
from medmrf.registration.levels.pyramid import Level
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import finite_kernel

# A guiding point's cost is its distance, rounded off within this many voxels.
ROUNDED_VOXELS = 0.5


class Dissimilarity:
    """Prices splines near `spline`, whose overlap and masks it keeps.

    `terms` holds each channel's measure and weight. Each call samples the images at the next of the
    `offsets` (z, y, x), so that neither the windows nor the blur of interpolation favour any place.
    """

    def __init__(
        self,
        level: Level,
        spline: Spline,
        terms: Sequence[tuple[MakeSmoothMeasure, float]],
        settings: TermSettings,
        offsets: Sequence[Sequence[float]],
    ) -> None:
        self.level, self.point_weight = level, settings.point_weights[len(level.shape) - 2]
        (fixed, moving), weights = level.warp(spline), level.weights(spline)
        weights *= signal_shares([*fixed, *moving], weights, settings.noise)
        self.measures = [
            make(a, b, weights * np.float32(weight))
            for (make, weight), a, b in zip(terms, fixed, moving, strict=True)
        ]
        self.spans = used_spans(weights > 0)
        self.gradients = np.zeros((2, len(terms), weights.ndim, *level.shape), np.float32)
        self.samplings = cycle([self._sampling(spline, each[-weights.ndim :]) for each in offsets])
        self.guides = level.guides and (*spline.weights_at(level.guides[0]), level.guides[1])

    def _sampling(self, spline: Spline, offsets: Sequence[float]) -> list[tuple[float, Band, Band]]:
        places = [
            along + offset * self.level.factor
            for along, offset in zip(self.level.places, offsets, strict=True)
        ]
        return [
            (offset, band_of(each), band_of(each.T))
            for offset, each in zip(offsets, spline.bases(places), strict=True)
        ]

    def __call__(self, displacements: Floats) -> tuple[float, Floats]:
        offsets, spreading, gathering = zip(*next(self.samplings), strict=True)
        field = apply_bands(displacements, spreading, 1)
        fixed, moving = (
            view.warp(field, offsets, self.spans, gradients)
            for view, gradients in zip(self.level.views, self.gradients, strict=True)
        )
        total, rows = 0.0, (len(self.spans), self.level.shape[-1])
        for channel, measure in enumerate(self.measures):
            cost, by_fixed, by_moving = measure.cost_and_gradients(fixed[channel], moving[channel])
            one, other = (each[channel].reshape(len(field), *rows) for each in self.gradients)
            given = self.spans, by_fixed.reshape(rows), one, by_moving.reshape(rows), other
            share(_chain, rows[0], field.size, *given, channel == 0, field.reshape(len(field), *rows))
            total += cost
        gradient = apply_bands(field, gathering, 1)
        if self.guides:
            nodes, weights, wanted = self.guides
            misses = (
                np.einsum("pk,pkd->pd", weights, by_node(displacements)[nodes]) - wanted
            ) / self.level.factor
            lengths = np.sqrt((misses**2).sum(axis=1, keepdims=True) + ROUNDED_VOXELS**2)
            pulls = self.point_weight * misses / lengths / self.level.factor
            np.add.at(by_node(gradient), nodes, weights[..., None] * pulls[:, None])
            total += self.point_weight * lengths.sum()
        return total, gradient


def signal_shares(channels: Sequence[Floats], weights: Floats, noise: float) -> Floats:
    """Return the greatest share, in any channel, of the local variance that exceeds `noise` times the noise.

    Normalised measures would otherwise match noise to noise as keenly as edge to edge. The noise is the
    variance of the calmest tenth of the image. Plain ground gets 0, which also saves its time.
    """
    counts, is_counted = block_sums(np.ones_like(weights), 2), block_sums(weights, 2) > 0
    found = np.zeros_like(counts)
    for voxels in channels:
        centred = voxels - voxels.flat[0]
        means, squares = block_sums(centred, 2) / counts, block_sums(centred**2, 2) / counts
        variance = smooth(np.maximum(squares - means**2, 0), 1)
        if (is_used := is_counted & (variance > 1e-4 * variance.mean())).any():
            least = np.float32(noise * np.quantile(variance[is_used], 0.1))
            found = np.maximum(found, is_used * (1 - least / np.where(is_used, variance, 1)))
    for axis, size in enumerate(weights.shape):
        found = found.take(np.arange(size) // 2, axis)
    return found


@finite_kernel
def _chain(
    first: int,
    last: int,
    spans: Ints,
    a: Floats,
    by_a: Floats,
    b: Floats,
    by_b: Floats,
    is_first: bool,
    total: Floats,
) -> None:
    """Add each image's gradient, times the cost's derivative by that image."""
    for row in range(first, last):
        begin, end = spans[row, 0], spans[row, 1]
        one, other = a[row, begin:end], b[row, begin:end]
        for axis in range(len(total)):
            for i in range(total.shape[2] if is_first else 0):
                total[axis, row, i] = 0
            out, by_one, by_other = (
                total[axis, row, begin:end],
                by_a[axis, row, begin:end],
                by_b[axis, row, begin:end],
            )
            for i in range(len(out)):
                out[i] += one[i] * by_one[i] + other[i] * by_other[i]
