"""The initial alignment, which does not trust the headers' origins.

Images are compared by the directions of their edges, which all modalities share. One Fourier transform
scores every translation, at a cost small enough to try several rotations and scales.
"""

import math
from itertools import combinations_with_replacement

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.imaging.separable import block_sums
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.pyramid import Level, Pyramid, Side
from medmrf.runtime.arrays import Floats

# The larger image is searched with at most this many voxels along an average axis.
LARGEST_SIDE_VOXELS = 72


def edge_directions(voxels: Floats) -> Floats:
    """Return the traceless part of n nᵀ, for the gradient n, whose length saturates at strong edges."""
    gradient = np.array(np.gradient(voxels))
    squares = (gradient**2).sum(axis=0)
    damping = 1 / (squares + np.sqrt(squares).mean() ** 2 + np.float32(1e-30))
    isotropic = squares / voxels.ndim
    pairs = combinations_with_replacement(range(voxels.ndim), 2)
    parts = [
        gradient[i] ** 2 - isotropic if i == j else gradient[i] * gradient[j] * math.sqrt(2) for i, j in pairs
    ]
    return np.stack(parts) * damping


def edge_agreement(level: Level, spline: Spline) -> tuple[float, float]:
    """Return the correlation of the edge directions where the images overlap, and that overlap in voxels."""
    weights = level.weights(spline)
    fixed, moving = edge_directions(level.fixed), edge_directions(level.warp(spline))
    both, *each = (
        (a * b * weights).sum(dtype=float) for a, b in [(fixed, moving), (fixed, fixed), (moving, moving)]
    )
    return float(both / max(math.sqrt(math.prod(each)), 1e-30)), float(weights.sum(dtype=float))


class TranslationSearch:
    """Finds the best translation for any linear map from the fixed working grid to the moving one."""

    def __init__(self, fixed: Side, moving: Side) -> None:
        self.fixed, self.moving = fixed, moving
        self.factor = min(fixed.coarsest, moving.coarsest)
        while max(fixed.side, moving.side) / self.factor > LARGEST_SIDE_VOXELS:
            self.factor *= 2
        weights = 1.0 if fixed.mask is None else fixed.mask[self.factor]
        self.edges = _pooled(edge_directions(fixed.voxels[self.factor]) * weights)

    def place(self, linear: Floats) -> tuple[Floats, float]:
        """Return the affine with the best translation, and a score for comparing linear maps."""
        ndim, cell = len(linear), 2 * self.factor
        fixed_centre, moving_centre = (
            (np.array(side.grid.shape) - 1) / 2 for side in (self.fixed, self.moving)
        )
        # The moving image is drawn on a canvas with the fixed axes, whole cells away from a centred start.
        reach = np.abs(np.linalg.inv(linear)) @ moving_centre
        margin = np.ceil((reach - fixed_centre) / cell - 0.25) * cell
        shape = tuple(int(size) for size in np.maximum(self.fixed.grid.shape + 2 * margin, 2 * cell))
        affine = np.eye(ndim + 1)
        affine[:-1, :-1], affine[:-1, -1] = linear, moving_centre - linear @ (fixed_centre + margin)
        canvas = Level(
            Side(Grid.upright(shape), Pyramid(np.zeros(shape, np.float32))), self.moving, self.factor, affine
        )
        spline = Spline.of_affine(affine, shape, max(shape))
        edges = _pooled(edge_directions(canvas.warp(spline)) * canvas.weights(spline))

        sizes = [-(-(a + b - 1) // 4) * 4 for a, b in zip(edges.shape[1:], self.edges.shape[1:], strict=True)]
        axes = range(-ndim, 0)
        spectra = np.fft.rfftn(edges, sizes, axes) * np.fft.rfftn(self.edges, sizes, axes).conj()
        scores = np.fft.irfftn(spectra.sum(axis=0), sizes, axes)
        peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
        affine[:-1, -1] = apply_affine(affine, cell * np.where(peak < edges.shape[1:], peak, peak - sizes))
        return affine, float(scores.max() / max(math.sqrt((edges**2).sum() * (self.edges**2).sum()), 1e-30))


def _pooled(channels: Floats) -> Floats:
    return np.stack([block_sums(channel, 2) for channel in channels])
