"""Each image's resolution pyramid, and the pair at one level of it."""

import math
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.imaging.separable import Band, apply_bands, band_of
from medmrf.registration.fields.spline import Spline, cell_centres
from medmrf.registration.levels.sampling import sample, whole_rows
from medmrf.runtime.arrays import Floats

HALVING_TAPS = np.array([1, 3, 3, 1]) / 8


class Pyramid:
    """An array and its halvings. `pyramid[4]` has voxels four times as wide as the array's."""

    def __init__(self, voxels: Floats) -> None:
        self._levels = {1: voxels}

    def __getitem__(self, factor: int) -> Floats:
        if factor not in self._levels:
            finer = self[factor // 2]
            self._levels[factor] = apply_bands(finer, [_halving(size) for size in finer.shape])
        return self._levels[factor]


def _halving(size: int) -> Band:
    rows = np.arange(max(2, -(-size // 2)))[:, None]
    matrix = np.zeros((len(rows), size))
    np.add.at(matrix, (rows, np.clip(2 * rows + np.arange(-1, 3), 0, size - 1)), HALVING_TAPS)
    return band_of(matrix)


@dataclass(frozen=True, eq=False)
class Side:
    """One image of the pair, and its mask as weights from 0 to 1."""

    grid: Grid
    voxels: Pyramid
    mask: Pyramid | None = None
    coarsest: int = 1  # the factor of the coarsest level

    @property
    def side(self) -> float:
        """The number of voxels along an average axis."""
        return float(math.prod(self.grid.shape) ** (1 / self.grid.ndim))

    def factors(self) -> list[int]:
        """Return the factors of all levels, from the coarsest down to 1."""
        return [self.coarsest >> count for count in range(self.coarsest.bit_length())]


class Level:
    """The pair at one resolution, seen from the fixed image's voxels."""

    def __init__(self, fixed: Side, moving: Side, factor: int, affine: Floats) -> None:
        self.factor = factor
        self.fixed = fixed.voxels[factor]
        self.places = [cell_centres(size, factor) for size in self.fixed.shape]
        magnification = abs(np.linalg.det(affine[:-1, :-1])) ** (1 / self.fixed.ndim)
        self.moving_factor = 2 ** max(0, round(math.log2(factor * magnification)))
        self.moving = moving.voxels[self.moving_factor]
        self._moving_shape = moving.grid.shape
        self._fixed_mask = None if fixed.mask is None else fixed.mask[factor]
        self._moving_mask = None if moving.mask is None else moving.mask[self.moving_factor]

    def targets(self, spline: Spline) -> Floats:
        """Return the coefficients of the map to indices of this level's moving voxels."""
        return (spline.targets() - (self.moving_factor - 1) / 2) / self.moving_factor

    def warp(self, spline: Spline, margin: int = 0) -> Floats:
        """Pull the moving image onto the fixed voxels, and onto a margin of more voxels all round."""
        places = [
            cell_centres(size + 2 * margin, self.factor) - margin * self.factor for size in self.fixed.shape
        ]
        positions = spline.evaluate(self.targets(spline), places)
        return sample(self.moving, positions, whole_rows(positions.shape[1:]))

    def weights(self, spline: Spline) -> Floats:
        """Return how much each fixed voxel counts: nothing outside a mask or the moving image."""
        positions = spline.evaluate(self.targets(spline), self.places)
        is_inside = np.ones(self.fixed.shape, bool)
        for along, size in zip(positions, self._moving_shape, strict=True):
            is_inside &= (along >= -0.5) & (along <= size / self.moving_factor - 0.5)
        weights = is_inside.astype(np.float32)
        if self._fixed_mask is not None:
            weights *= self._fixed_mask
        if self._moving_mask is not None:
            weights *= sample(self._moving_mask, positions, whole_rows(weights.shape))
        return weights
