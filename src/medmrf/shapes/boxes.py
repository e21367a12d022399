"""Boxes and grids that hold a part of an image."""

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Bools, Box, Floats, Ints

# What thick slices are: an axis whose step is this many times the finest.
THICK_SLICE_RATIO = 2.0


def thick_axes(grid: Grid) -> Bools:
    return grid.spacing >= THICK_SLICE_RATIO * grid.spacing.min()


def box_around(indices: Floats, shape: tuple[int, ...]) -> Box:
    """Return the part of an array that spans the points, which is never empty."""
    last = np.array(shape) - 1
    lows, highs = (np.clip(np.rint(end), 0, last).astype(int) for end in (indices.min(0), indices.max(0)))
    return tuple(map(slice, lows, highs + 1))


def subgrid(grid: Grid, first: Ints | Floats, last: Ints | Floats) -> Grid:
    """Return the grid of the voxels from `first` up to `last`, which may lie beyond the array."""
    affine = grid.affine.copy()
    affine[:-1, -1] = grid.to_world(first)
    return Grid(tuple(last - first), affine, grid.has_spacing)


def covering_grid(to_world: Floats, points: Floats, margin: Floats | float = 0.0) -> Grid:
    """Return the part of the lattice `to_world` that holds the world points, with a margin in voxels."""
    lattice = Grid((1,) * points.shape[1], to_world)
    # Rounding first keeps a point that is on the lattice from adding a row by its last digits.
    indices = lattice.to_index(points).round(3)
    return subgrid(lattice, np.floor(indices.min(0) - margin), np.ceil(indices.max(0) + margin) + 1)
