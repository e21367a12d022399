"""An image as an appearance model sees it: on the model's own grid, with values from 0 to 1."""

import math
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import reduce_for, resample
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

# Markers, metal and dead pixels lie beyond these percentiles.
DARKEST_AND_BRIGHTEST_PERCENT = (0.2, 99.8)
MOST_VALUES_TO_RANK = 100_000
# A stride that shares a large factor with the width would sample the same few columns in every row.
WIDEST_COLUMN_GAP = 16

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class View:
    """`focus` is the part of `image` by which brightness and contrast are judged."""

    image: Image
    focus: Box


def prepare(image: Image, finest: Grid, window: tuple[float, float] | None = None) -> Image:
    """Drop the detail that even the `finest` grid could not hold, and bring the values to 0..1.

    `window` gives the values that become 0 and 1. Without it, they are the image's own extremes.
    """
    if image.voxels.dtype.kind == "f" and not np.isfinite(image.voxels).all():
        raise InputError("the image holds NaN or infinite values")
    reduced = reduce_for(image, finest)
    darkest, brightest = window or _own_window(reduced.voxels)
    scaled = (reduced.voxels - np.float32(darkest)) / np.float32(brightest - darkest or 1)
    return Image(np.clip(scaled, 0, 1, out=scaled), reduced.grid)


def _own_window(voxels: Floats) -> tuple[float, float]:
    stride = voxels.size // MOST_VALUES_TO_RANK + 1
    while math.gcd(stride, voxels.shape[-1]) > WIDEST_COLUMN_GAP:
        stride += 1
    darkest, brightest = np.percentile(voxels.ravel()[::stride], DARKEST_AND_BRIGHTEST_PERCENT)
    return (darkest, brightest) if darkest < brightest else (voxels.min(), voxels.max())


def view_of(prepared: Image, frame: Grid, focus_points: Floats | None = None) -> View:
    """Resample on `frame`. The focus is the box around the given world points, or else the whole image."""
    if focus_points is None:
        focus_points = prepared.grid.to_world(prepared.grid.corners())
    return View(resample(prepared, frame), box_around(frame.to_index(focus_points), frame.shape))


def box_around(indices: Floats, shape: tuple[int, ...]) -> Box:
    """Return the part of an array that spans the points, which is never empty."""
    last = np.array(shape) - 1
    lows, highs = (np.clip(np.rint(end), 0, last).astype(int) for end in (indices.min(0), indices.max(0)))
    return tuple(map(slice, lows, highs + 1))


def covering_grid(to_world: Floats, points: Floats, margin: Floats | float = 0.0) -> Grid:
    """Return the part of the lattice `to_world` that holds the world points, with a margin in voxels."""
    lattice = Grid((1,) * points.shape[1], to_world)
    # Rounding first keeps a point that is on the lattice from adding a row by its last digits.
    indices = lattice.to_index(points).round(3)
    first, last = np.floor(indices.min(0) - margin), np.ceil(indices.max(0) + margin)
    affine = to_world.copy()
    affine[:-1, -1] = lattice.to_world(first)
    return Grid(tuple(last - first + 1), affine)
