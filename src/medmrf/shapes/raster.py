"""From a boundary to the voxels that it encloses.

Each crossing of the boundary with a row of voxel centres flips the rest of that row. A crossing is
computed from its two end points alone, in a fixed order, so cells that share an edge leave no leak
and meshes that share cells leave no crack.
"""

import math

import numpy as np

from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import inline_kernel, kernel
from medmrf.shapes.mesh import Mesh


def fill(mesh: Mesh, shape: tuple[int, ...]) -> Bools:
    """Return the voxels whose centres lie inside a mesh. Its vertices are array indices.

    The mesh may reach beyond the array. A centre on the boundary belongs to the side of larger indices.
    """
    vertices = np.ascontiguousarray(mesh.vertices, float)
    cells = np.ascontiguousarray(mesh.cells, np.int64)
    if len(shape) not in (2, 3) or vertices.shape[1:] != (len(shape),) or cells.shape[1:] != (len(shape),):
        raise InputError(f"a mesh with vertices of shape {vertices.shape} cannot fill shape {tuple(shape)}")
    if not np.isfinite(vertices).all():
        raise InputError("a vertex of the mesh is NaN or infinite")
    inside = np.zeros(shape, bool)
    if len(cells) == 0:
        return inside
    if cells.min() < 0 or cells.max() >= len(vertices):
        raise InputError(f"a cell of the mesh names a vertex beyond its {len(vertices)}")
    (_mark_segments if len(shape) == 2 else _mark_triangles)(vertices, cells, inside)
    first = np.clip(np.ceil(vertices.min(axis=0)), 0, shape).astype(int)
    last = np.clip(np.ceil(vertices.max(axis=0)) + 1, 0, shape).astype(int)
    box = inside[tuple(map(slice, first, last))]
    np.logical_xor.accumulate(box, axis=-1, out=box)
    return inside


@inline_kernel
def _next_index(position: float, size: int) -> int:
    return math.ceil(min(max(position, 0.0), size))


@kernel
def _mark_segment(row_a: float, column_a: float, row_b: float, column_b: float, flips: Bools) -> None:
    if row_a > row_b:
        row_a, column_a, row_b, column_b = row_b, column_b, row_a, column_a
    rows, columns = flips.shape
    for row in range(_next_index(row_a, rows), _next_index(row_b, rows)):
        column = _next_index(column_a + (row - row_a) * (column_b - column_a) / (row_b - row_a), columns)
        if column < columns:
            flips[row, column] = not flips[row, column]


@kernel
def _mark_segments(vertices: Floats, cells: Ints, flips: Bools) -> None:
    for cell in range(len(cells)):
        a, b = cells[cell, 0], cells[cell, 1]
        _mark_segment(vertices[a, 0], vertices[a, 1], vertices[b, 0], vertices[b, 1], flips)


@inline_kernel
def _cut(vertices: Floats, low: int, high: int, level: int) -> tuple[float, float]:
    share = (level - vertices[low, 0]) / (vertices[high, 0] - vertices[low, 0])
    return (
        vertices[low, 1] + share * (vertices[high, 1] - vertices[low, 1]),
        vertices[low, 2] + share * (vertices[high, 2] - vertices[low, 2]),
    )


@kernel
def _mark_triangles(vertices: Floats, cells: Ints, flips: Bools) -> None:
    slices = len(flips)
    for cell in range(len(cells)):
        low, middle, high = cells[cell, 0], cells[cell, 1], cells[cell, 2]
        if vertices[low, 0] > vertices[middle, 0]:
            low, middle = middle, low
        if vertices[middle, 0] > vertices[high, 0]:
            middle, high = high, middle
        if vertices[low, 0] > vertices[middle, 0]:
            low, middle = middle, low
        for level in range(_next_index(vertices[low, 0], slices), _next_index(vertices[high, 0], slices)):
            start, end = (low, middle) if level < vertices[middle, 0] else (middle, high)
            row_a, column_a = _cut(vertices, low, high, level)
            row_b, column_b = _cut(vertices, start, end, level)
            _mark_segment(row_a, column_a, row_b, column_b, flips[level])
