"""The step of linear interpolation, which is compiled into every kernel that interpolates.

A picture is a volume of one slice, and edges repeat for ever. Positions keep their own precision.
"""

from typing import TypeAlias

import numpy as np

from medmrf.runtime.arrays import Array
from medmrf.runtime.kernels import inline_kernel

Cell: TypeAlias = tuple[np.uint64, np.uint64, np.uint64, np.uint64, float, float, float]
"""The flat index of a cell's first corner, the steps to the next along z, y and x, and the way along each."""


@inline_kernel
def locate(position: float, size: int) -> tuple[np.uint32, float, bool]:
    """Return the voxel below a position, the way to the next, and whether the position is inside."""
    real = type(position)
    inside = min(max(position, real(0)), real(size - 1))
    # Clamped once more as a whole number, so that not even a NaN could lead outside the array.
    below = min(np.uint32(np.int32(inside)), np.uint32(max(size - 2, 0)))
    return below, inside - real(np.int32(below)), inside == position


@inline_kernel
def cell_at(shape: tuple[int, int, int], z: float, y: float, x: float, components: int) -> Cell:
    """Find the cell around a point, in a flattened volume with `components` values side by side a voxel."""
    depth, height, width = shape
    (k, down, _), (j, over, _), (i, along, _) = locate(z, depth), locate(y, height), locate(x, width)
    one, line, plane = (
        np.uint64(components),
        np.uint64(width * components),
        np.uint64(height * width * components),
    )
    start = np.uint64(k) * plane + np.uint64(j) * line + np.uint64(i) * one
    return (
        start,
        plane * np.uint64(depth > 1),
        line * np.uint64(height > 1),
        one * np.uint64(width > 1),
        down,
        over,
        along,
    )


@inline_kernel
def bilinear(a: float, b: float, c: float, d: float, over: float, along: float) -> tuple[float, float, float]:
    """Blend a square's corners, in C order. Returns the value, and its derivatives along y and x."""
    near, far = a + along * (b - a), c + along * (d - c)
    return near + over * (far - near), far - near, b - a + over * (d - c - (b - a))


@inline_kernel
def blend(values: Array, offset: int, cell: Cell) -> float:
    """Interpolate flattened values in a cell. `offset` leads to a component, or to a later channel."""
    start, plane, line, one, down, over, along = cell
    first = start + np.uint64(offset)
    value = _in_plane(values, first, line, one, over, along)
    if down > 0:
        value += down * (_in_plane(values, first + plane, line, one, over, along) - value)
    return value


@inline_kernel
def _in_plane(
    values: Array, at: np.uint64, line: np.uint64, one: np.uint64, over: float, along: float
) -> float:
    a, b = np.float32(values[at]), np.float32(values[at + one])
    c, d = np.float32(values[at + line]), np.float32(values[at + line + one])
    return bilinear(a, b, c, d, over, along)[0]
