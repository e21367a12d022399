"""The two images on their working grids, from fine to coarse.

A working grid has cubic voxels, and its axes are the image's own, reordered and flipped to lie nearest
to z, y and x. So the way an image is stored cannot change the result, and a huge image has a capped size.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.imaging.separable import Band, apply_bands, band_of
from medmrf.registration.continuous.sampling import sample, whole_rows
from medmrf.registration.fields.spline import Spline, cell_centres
from medmrf.runtime.arrays import Floats

# More working voxels than this cost time and, on the test sets, gain little.
MOST_WORKING_VOXELS = {2: 640**2, 3: 2_500_000}
# The moving image is only sampled, which is cheap, so its voxels may be finer than the cap by this factor.
MOVING_LEEWAY = 2
# The coarsest level has about this many voxels along an average axis: enough to show an organ's form.
COARSEST_SIDE_VOXELS = 30
HALVING_TAPS = np.array([1, 3, 3, 1]) / 8


def natural_spacing(grid: Grid) -> float:
    """Return the finest working voxel that an image's own detail and the cap on size allow."""
    return max(float(grid.spacing.min()), _capped_spacing(grid))


def upright(image: Image) -> Image:
    """Reorder and flip the axes to lie nearest to z, y and x, without moving any voxel in the world."""
    order, flipped, grid = _upright_axes(image.grid)
    return Image(np.flip(image.voxels.transpose(order), flipped), grid)


def working_grids(fixed: Grid, moving: Grid, spacing: float | None) -> tuple[Grid, Grid]:
    """Return both working grids. Their voxels are equally large, where the cap and the units allow."""
    fixed_spacing = spacing or natural_spacing(fixed)
    if fixed.has_spacing and moving.has_spacing:
        moving_spacing = spacing or max(fixed_spacing, _capped_spacing(moving) / MOVING_LEEWAY)
    else:
        moving_spacing = natural_spacing(moving) * fixed_spacing / natural_spacing(fixed)
    return _respaced(_upright_axes(fixed)[2], fixed_spacing), _respaced(
        _upright_axes(moving)[2], moving_spacing
    )


def field_grid(fixed: Grid, spacing: float | None) -> Grid:
    """Return the grid for the results: the fixed image's, with no step under `spacing`."""
    if spacing is None or spacing <= fixed.spacing.min():
        return fixed
    return _respaced(fixed, np.maximum(fixed.spacing, spacing))


def _capped_spacing(grid: Grid) -> float:
    return (grid.voxel_size * math.prod(grid.shape) / MOST_WORKING_VOXELS[grid.ndim]) ** (1 / grid.ndim)


def _respaced(grid: Grid, spacing: float | Floats) -> Grid:
    """Return a grid with the same axes, centre and extent."""
    steps = spacing / grid.spacing
    shape = np.maximum(np.rint(grid.shape / steps), 2)
    to_source = np.diag([*steps, 1.0])
    to_source[:-1, -1] = (np.array(grid.shape) - 1 - (shape - 1) * steps) / 2
    return Grid(tuple(shape), grid.affine @ to_source, grid.has_spacing, grid.plane)


def _upright_axes(grid: Grid) -> tuple[list[int], tuple[int, ...], Grid]:
    cosines = (grid.affine[:-1, :-1] / grid.spacing)[::-1]
    order = list(max(permutations(range(grid.ndim)), key=lambda axes: np.abs(cosines[:, axes]).trace()))
    flipped = tuple(np.flatnonzero(cosines[:, order].diagonal() < 0).tolist())
    shape, affine = [grid.shape[axis] for axis in order], grid.affine[:, [*order, grid.ndim]]
    for axis in flipped:
        affine[:, -1] += (shape[axis] - 1) * affine[:, axis]
        affine[:, axis] *= -1
    return order, flipped, Grid(tuple(shape), affine, grid.has_spacing)


def on_grid(image: Image, grid: Grid, fill: float | None = None) -> Floats:
    image = upright(image)
    if image.grid.matches(grid):
        return np.array(image.voxels, np.float32, order="C")
    return resample(image, grid, fill=fill).voxels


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
    mask: Pyramid | None

    @classmethod
    def blank(cls, grid: Grid) -> "Side":
        return cls(grid, Pyramid(np.zeros(grid.shape, np.float32)), None)

    @property
    def side(self) -> float:
        """The number of voxels along an average axis."""
        return float(math.prod(self.grid.shape) ** (1 / self.grid.ndim))

    @cached_property
    def coarsest(self) -> int:
        """The factor of the coarsest level."""
        return 2 ** max(0, round(math.log2(self.side / COARSEST_SIDE_VOXELS)))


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
