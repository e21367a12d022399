"""The data term as a function of a spline's coefficients, with its gradient."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import cycle

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.sampling import Field, used_spans
from medmrf.imaging.separable import Band, apply_bands, band_of, block_sums
from medmrf.registration.continuous.terms import Term, TermSettings
from medmrf.registration.fields.spline import Spline, basis, by_node, cell_centres
from medmrf.registration.levels.pyramid import Level
from medmrf.runtime import simd
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.runtime.simd import FLOAT_LANES
from medmrf.runtime.threads import share

# A guiding point's cost is its distance, rounded off within this many voxels.
ROUNDED_VOXELS = 0.5


class Dissimilarity:
    """Prices splines near `spline`, whose overlap and masks it keeps.

    Each call samples the images at the next of the `offsets` (z, y, x), so that
    neither the windows nor the blur of interpolation favour any place.
    """

    def __init__(
        self,
        level: Level,
        spline: Spline,
        terms: Sequence[Term],
        settings: TermSettings,
        offsets: Sequence[Sequence[float]],
    ) -> None:
        self.level, self.point_weight = level, settings.point_weights[len(level.shape) - 2]
        (fixed, moving), weights = level.warp(spline), level.weights(spline)
        weights *= signal_shares([*fixed, *moving], weights, settings.noise)
        self.measures = [
            (channel, make(fixed[channel], moving[channel], weights * np.float32(weight)))
            for channel, make, weight in terms
        ]
        self.spans = used_spans(weights > 0)
        self.values = np.stack([fixed, moving])
        self.gradients = np.empty((2, len(fixed), weights.ndim, *level.shape), np.float32)
        axes = list(zip(level.shape, spline.counts, strict=True))
        self.samplings = cycle(
            [
                _sampling(*axis, level.factor, spline.spacing, offset)
                for axis, offset in zip(axes, each[-len(axes) :], strict=True)
            ]
            for each in offsets
        )
        self.guides = level.guides and (*spline.weights_at(level.guides[0]), level.guides[1])

    def __call__(self, displacements: Floats) -> tuple[float, Floats]:
        offsets, spreading, gathering = zip(*next(self.samplings), strict=True)
        field = Field.of_spline(displacements, spreading)
        for view, values, gradients in zip(self.level.views, self.values, self.gradients, strict=True):
            view.warp(field, offsets, spans=self.spans, values=values, gradients=gradients)
        total, planes = 0.0, field.planes.reshape(*field.planes.shape[:2], -1, field.shape[-1])
        planes.fill(0)
        for channel, measure in self.measures:
            cost, by_fixed, by_moving = measure.cost_and_gradients(*self.values[:, channel])
            given = self.spans, by_fixed, self.gradients[0, channel], by_moving, self.gradients[1, channel]
            share(_chain, len(planes) * planes.shape[2], 3 * by_fixed.size, *given, *field.band, planes)
            total += cost
        gradient = apply_bands(field.planes, gathering[1:], 2)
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


@lru_cache(maxsize=1024)
def _sampling(size: int, nodes: int, factor: int, spacing: int, offset: float) -> tuple[float, Band, Band]:
    """Along one axis, return the bands from the control points to a level's shifted voxels, and back."""
    matrix = basis(cell_centres(size, factor) + offset * factor, nodes, spacing)
    return offset, band_of(matrix), band_of(matrix.T)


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


@borrowing_kernel
def _chain(
    first: int,
    last: int,
    spans: Ints,
    a: Floats,
    by_a: Floats,
    b: Floats,
    by_b: Floats,
    starts: Ints,
    weights: Floats,
    planes: Floats,
) -> None:
    """Add each image's gradient, times the cost's derivative by that image, to a `Field`'s planes."""
    ndim, nodes, height, width = planes.shape
    for plane in range(len(starts)):
        for task in range(first, last):
            line, axis = divmod(task, ndim)
            row = plane * height + line
            for x in range(spans[row, 0], spans[row, 1], FLOAT_LANES):
                at, count = row * width + x, spans[row, 1] - x
                pull = simd.load_some(a, at, count) * simd.load_some(by_a, axis * a.size + at, count)
                pull = pull + simd.load_some(b, at, count) * simd.load_some(by_b, axis * a.size + at, count)
                for tap in range(weights.shape[1]):
                    to = ((axis * nodes + starts[plane] + tap) * height + line) * width + x
                    simd.store_some(
                        planes, to, simd.load_some(planes, to, count) + pull * weights[plane, tap], count
                    )
