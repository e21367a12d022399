"""From the halfway spline to a map of the world, and from any such map to a displacement field."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.imaging.resample import lattice_points, moved_points
from medmrf.imaging.separable import apply_bands, band_of
from medmrf.registration.fields.folding import ROUNDS_A_WIDTH, smoothed_near, unfolded
from medmrf.registration.fields.jacobian import jacobian_determinants, slabs_of
from medmrf.registration.fields.mapping import ROUGH_VOXELS, go_backwards, residual_of
from medmrf.registration.fields.spline import Spline, basis, by_node
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.threads import map_in_threads

PIECE_POINTS = 16_384
# The map is solved for at points this many working voxels apart: at every voxel, Dice gains 0.1 points.
STEP_VOXELS = 2
# Damped steps towards the pair of points that meets at a control point.
MEETING_STEPS = 12
# An interpolating spline's far weights, which are dropped, lie under this.
FAINTEST_WEIGHT = 1e-5


class Halfway:
    """Takes world points (n, D) of the user's fixed image to the moving one, by way of the halfway space.

    `grid` and `other` are the working grids that the spline joins. If `is_swapped`, the user's fixed
    image is the other.
    """

    def __init__(self, spline: Spline, grid: Grid, other: Grid, is_swapped: bool) -> None:
        self.spline, self.grid = spline, grid
        source, self._target = (grid.affine, other.affine @ spline.affine)[:: -1 if is_swapped else 1]
        self.voxel_length = float(abs(np.linalg.det(source)) ** (1 / grid.ndim))
        self.to_world, self._inwards = source, np.linalg.inv(source)
        self.affine = self._target @ self._inwards
        self._residual = None
        if spline.displacements.any():
            bands = [band_of(each) for each in spline.bases([np.arange(float(size)) for size in grid.shape])]
            half = apply_bands(
                np.moveaxis(spline.displacements, 0, -1) * (0.5 if is_swapped else -0.5), bands
            )
            self._residual = residual_of(half, np.eye(grid.ndim + 1), np.eye(grid.ndim + 1))

    def places(self, points: Floats) -> Floats:
        """Return where points lie in the halfway space, as indices."""
        indices = moved_points(self._inwards, points)
        if self._residual:
            go_backwards(self._residual, indices, ROUGH_VOXELS)
        return indices

    def __call__(self, points: Floats) -> Floats:
        return moved_points(self._target, 2 * self.places(points) - moved_points(self._inwards, points))


def field_of(spline: Spline, one: Grid, other: Grid, is_swapped: bool, grid: Grid) -> tuple[Floats, Halfway]:
    """Return the displacement of each voxel of `grid`, with the spline smoothed wherever that would fold."""
    if not spline.displacements.any():
        halfway = Halfway(spline, one, other, is_swapped)
        return field_through(halfway, halfway.affine, grid, math.inf), halfway
    spline, rounds = unfolded(spline, [np.arange(float(size)) for size in one.shape]), 0
    while True:
        halfway = Halfway(spline, one, other, is_swapped)
        field = field_through(halfway, halfway.affine, grid, STEP_VOXELS * halfway.voxel_length)
        # Differences between thick slices, or across a strong shear, can fold where the spline does not.
        if not len(folded := folded_voxels(field, grid)):
            return field, halfway
        folds = halfway.places(grid.to_world(folded))
        del field
        for _ in range(2**rounds):
            spline = smoothed_near(spline, folds, ROUNDS_A_WIDTH * rounds)
        rounds += 1


def folded_voxels(field: Floats, grid: Grid) -> Ints:
    def folded_in(slab: slice) -> Ints:
        is_folded = jacobian_determinants(field, grid.affine[:-1, :-1], slab) <= 0
        return np.flatnonzero(is_folded) + slab.start * is_folded[0].size

    found = np.concatenate(list(map_in_threads(folded_in, slabs_of(grid.shape))))
    return np.column_stack(np.unravel_index(found, grid.shape))


def spline_through(through: Callable[[Floats], Floats], spline: Spline, one: Grid, other: Grid) -> Spline:
    """Give a spline the displacements of a map between two working grids' worlds, whose affine it has."""
    nodes, back = by_node(spline.nodes()), np.linalg.inv(other.affine @ spline.affine)
    starts = nodes.astype(float)
    for _ in range(MEETING_STEPS):
        ends = apply_affine(back, through(one.to_world(starts)))
        steps, starts = ends - starts, starts + (nodes - (starts + ends) / 2) / 2
    return spline.moved(steps.T.reshape(spline.displacements.shape))


def field_at_voxels(through: Callable[[Floats], Floats], grid: Grid) -> Floats:
    field = np.empty((math.prod(grid.shape), grid.ndim), np.float32)

    def fill(first: int) -> None:
        points = lattice_points(grid, first, PIECE_POINTS)
        field[first : first + PIECE_POINTS] = through(points) - points

    list(map_in_threads(fill, range(0, len(field), PIECE_POINTS)))
    return field.reshape(*grid.shape, -1)


def field_through(through: Callable[[Floats], Floats], affine: Floats, grid: Grid, step: float) -> Floats:
    """Return the displacement of each voxel of a grid under a smooth map, whose linear part is `affine`.

    The map is evaluated about every `step` world units, and a cubic spline interpolates between.
    """
    last = np.array(grid.shape) - 1
    counts = np.clip(np.ceil(last * grid.spacing / step - 1e-6).astype(int), 1, np.maximum(last, 1)) + 1
    strides = np.maximum(last, 1) / (counts - 1)
    nodes = Grid(tuple(counts), grid.affine @ np.diag([*strides, 1]))
    rest = field_at_voxels(lambda points: through(points) - moved_points(affine, points) + points, nodes)
    # The spline holds the affine part as it is; the rest needs coefficients that pass through its values.
    inverses = [np.linalg.inv(basis(np.arange(float(count)), count, 1)) for count in counts]
    coefficients = apply_bands(rest, [band_of(each * (np.abs(each) > FAINTEST_WEIGHT)) for each in inverses])
    coefficients += field_at_voxels(partial(moved_points, affine), nodes)
    places = (np.arange(size) / stride for size, stride in zip(grid.shape, strides, strict=True))
    return apply_bands(
        coefficients, [band_of(basis(along, count, 1)) for along, count in zip(places, counts, strict=True)]
    )
