"""The part of an image that one edit may change, and the voxels that the user's points name."""

import math
from typing import NamedTuple

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.imaging.resample import interpolate_affine
from medmrf.review.corrections.layers import Box
from medmrf.runtime.arrays import Array, Bools, Floats, Ints

# An axis whose step is this many times each other's is one of thick slices.
THICK_RATIO = 2.0


class Window(NamedTuple):
    """A box of an array, of which every `steps`-th voxel is a cell of `grid`."""

    box: Box
    steps: Ints
    grid: Grid

    @classmethod
    def around(cls, voxels: Ints, margin: float, grid: Grid, most_cells: float = math.inf) -> "Window":
        """Reach `margin` world units beyond some voxels, as finely as `most_cells` allow."""
        reach = np.maximum(np.round(margin / grid.spacing), 1).astype(int)
        first = np.maximum(voxels.min(axis=0) - reach, 0)
        last = np.minimum(voxels.max(axis=0) + reach + 1, grid.shape)
        steps, is_thick = np.ones(grid.ndim, int), np.arange(grid.ndim) == thick_axis(grid)
        while np.prod(np.ceil((last - first) / steps)) > most_cells:
            lengths = np.where(is_thick, THICK_RATIO**4, 1) * steps * grid.spacing
            steps[np.argmin(np.where(steps >= last - first, np.inf, lengths))] += 1
        affine = grid.affine @ np.diag([*steps, 1.0])
        affine[:-1, -1] = grid.to_world(first)
        cells = Grid(tuple(-((first - last) // steps)), affine, grid.has_spacing)
        return cls(tuple(map(slice, first.tolist(), last.tolist())), steps, cells)

    @classmethod
    def whole(cls, grid: Grid, most_cells: float) -> "Window":
        return cls.around(grid.corners().astype(int), 0, grid, most_cells)

    @property
    def first(self) -> Ints:
        return np.array([side.start for side in self.box])

    def cut(self, voxels: Array) -> Array:
        strided = (slice(side.start, side.stop, by) for side, by in zip(self.box, self.steps, strict=True))
        return voxels[(slice(None),) * (voxels.ndim - len(self.box)) + tuple(strided)]

    def cells_of(self, voxels: Ints) -> Ints:
        """Return the nearest cell of each voxel that lies in the box."""
        within = voxels[((voxels >= self.first) & (voxels < [side.stop for side in self.box])).all(axis=1)]
        return np.minimum(
            (within - self.first + self.steps // 2) // self.steps, np.subtract(self.grid.shape, 1)
        )

    def marked(self, voxels: Ints) -> Bools:
        marks = np.zeros(self.grid.shape, bool)
        marks[tuple(self.cells_of(voxels).T)] = True
        return marks

    def enlarged(self, values: Array) -> Floats:
        """Interpolate the cells' values at every voxel of the box."""
        shape = tuple(side.stop - side.start for side in self.box)
        return interpolate_affine(values[None], np.diag([*(1 / self.steps), 1]), shape)[0]


def thick_axis(grid: Grid) -> int | None:
    *others, largest = np.sort(grid.spacing)
    return int(grid.spacing.argmax()) if grid.ndim == 3 and largest >= THICK_RATIO * max(others) else None


def voxels_along(points: Floats, shape: tuple[int, ...]) -> Ints:
    """Return, in order, the voxels that a line through some points passes."""
    along = np.concatenate([[0], np.abs(np.diff(points, axis=0)).max(axis=1).cumsum()])
    stops = np.linspace(0, along[-1], 2 * math.ceil(along[-1]) + 1)
    dense = np.column_stack([np.interp(stops, along, values) for values in points.T])
    voxels = np.clip(np.rint(dense), 0, np.subtract(shape, 1)).astype(int)
    return voxels[np.sort(np.unique(voxels, axis=0, return_index=True)[1])]


def nearest_voxel(
    labels: Array,
    value: int,
    is_equal: bool,
    voxel: Ints,
    grid: Grid,
    farthest: float,
    axis: int | None = None,
) -> Ints | None:
    """Return the nearest voxel that has a label, or that has another; on the same slice, given an `axis`."""
    margin = 4 * grid.spacing.min()
    while True:
        margin = min(2 * margin, farthest)
        window = Window.around(voxel[None], margin, grid)
        box, first = list(window.box), window.first
        if axis is not None:
            box[axis], first[axis] = slice(voxel[axis], voxel[axis] + 1), voxel[axis]
        found = np.argwhere((labels[tuple(box)] == value) == is_equal) + first
        distances = np.linalg.norm((found - voxel) * grid.spacing, axis=1)
        if len(found) and distances.min() <= margin:
            return found[distances.argmin()]
        if margin >= farthest:
            return None
