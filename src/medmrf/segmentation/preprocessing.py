"""An image as an appearance sees it: with values from 0 to 1, on grids of the model's own."""

import math
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import reduce_for
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError

# A stride that shares a large factor with the width would sample the same few columns in every row.
WIDEST_COLUMN_GAP = 16
# What thick slices are: an axis whose step is this many times the finest.
THICK_SLICE_RATIO = 2.0

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Normalisation:
    """Brings an image's values to the range from 0 to 1."""

    window: tuple[float, float] | None = None  # the values that become 0 and 1, as for CT
    percentiles: tuple[float, float] = (0.2, 99.8)  # or else these; markers and dead pixels lie beyond
    most_ranked_voxels: int = 100_000  # enough for those percentiles

    def __call__(self, image: Image, finest: Grid) -> Image:
        """Drop the detail that even the `finest` grid could not hold, and scale the values."""
        if image.voxels.dtype.kind == "f" and not np.isfinite(image.voxels).all():
            raise InputError("the image holds NaN or infinite values")
        reduced = reduce_for(image, finest)
        darkest, brightest = self.window or self._own_window(reduced.voxels)
        scaled = (reduced.voxels - np.float32(darkest)) / np.float32(brightest - darkest or 1)
        return Image(np.clip(scaled, 0, 1, out=scaled), reduced.grid)

    def _own_window(self, voxels: Floats) -> tuple[float, float]:
        stride = voxels.size // self.most_ranked_voxels + 1
        while math.gcd(stride, voxels.shape[-1]) > WIDEST_COLUMN_GAP:
            stride += 1
        darkest, brightest = np.percentile(voxels.ravel()[::stride], self.percentiles)
        return (darkest, brightest) if darkest < brightest else (voxels.min(), voxels.max())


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
