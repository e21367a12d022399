"""Normals, sizes and self-crossings of boundaries.

Each connected piece of a mesh must be wound one way throughout. Which way does not matter.
"""

import math

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import kernel
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill

# Segments that meet within this share of their length from an end touch, and do not cross.
TOUCHING = 1e-9


def cell_normals(mesh: Mesh) -> Floats:
    """Return each cell's normal, as long as the cell is large. It points out where the volume is positive."""
    corners = mesh.vertices[mesh.cells]
    side = corners[:, 1] - corners[:, 0]
    if side.shape[1] == 2:
        return side[:, ::-1] * [1.0, -1.0]
    return np.cross(side, corners[:, 2] - corners[:, 0]) / 2


def vertex_normals(mesh: Mesh) -> Floats:
    """Return unit normals at the vertices, on the side that the winding of the cells gives."""
    count, ndim = mesh.vertices.shape
    normals = np.repeat(cell_normals(mesh), ndim, axis=0)
    sums = np.column_stack([np.bincount(mesh.cells.ravel(), column, count) for column in normals.T])
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), np.finfo(float).tiny)


def signed_volume(mesh: Mesh) -> float:
    """Return the area or volume enclosed, which is positive where the winding makes normals point out."""
    return float(np.linalg.det(mesh.vertices[mesh.cells]).sum()) / math.factorial(mesh.vertices.shape[1])


def signed_area(points: Floats) -> float:
    return signed_volume(Mesh.polygon(points))


def wound_outwards(mesh: Mesh) -> Mesh:
    """Wind each piece so that its normals leave the structure: those of a hole point into the hole."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(mesh.vertices)
    ends = mesh.cells.ravel(), np.roll(mesh.cells, -1, axis=1).ravel()
    links = coo_array((np.ones(mesh.cells.size, bool), ends), (count, count))
    piece_of_cell = connected_components(links, directed=False)[1][mesh.cells[:, 0]]
    members = [piece_of_cell == piece for piece in np.unique(piece_of_cell)]
    pieces = [Mesh(mesh.vertices, mesh.cells[member]) for member in members]
    cells = mesh.cells.copy()
    for member, piece in zip(members, pieces, strict=True):
        point = mesh.vertices[piece.cells[0, 0]]
        is_hole = sum(encloses(other, point) for other in pieces if other is not piece) % 2 == 1
        if (signed_volume(piece) < 0) != is_hole:
            cells[member] = piece.cells[:, ::-1]
    return Mesh(mesh.vertices, cells)


def encloses(mesh: Mesh, point: Floats) -> bool:
    """Tell whether a point lies inside a mesh."""
    return bool(fill(mesh.moved_to(mesh.vertices - point), (1,) * len(point)).item())


def crosses_itself(mesh: Mesh) -> bool:
    """Tell whether any two segments of a 2D mesh cross."""
    if mesh.vertices.shape[1] != 2:
        raise InputError("only the crossings of 2D contours can be found")
    return bool(_first_crossing(np.ascontiguousarray(mesh.vertices[mesh.cells], float))[0] >= 0)


def without_loops(points: Floats) -> Floats:
    """Cut the loops out of a closed 2D contour, and keep its number of points.

    At each crossing the side that encloses less is the loop. Its points are spread along the two
    segments that remain, so all other points keep their places and their indices.
    """
    points = np.array(points, float)
    count = len(points)
    for _ in range(count * count):
        contour = Mesh.polygon(points)
        first, second, share = _first_crossing(points[contour.cells])
        if first < 0:
            break
        crossing = points[first] + share * (points[first + 1] - points[first])
        sides = np.arange(first + 1, second + 1), np.arange(second + 1, first + 1 + count) % count
        loop = min(sides, key=lambda side: abs(signed_area(np.vstack([crossing, points[side]]))))
        corners = points[loop[0] - 1], crossing, points[(loop[-1] + 1) % count]
        knots = -1, len(loop) // 2, len(loop)
        for axis, values in enumerate(np.transpose(corners)):
            points[loop, axis] = np.interp(np.arange(len(loop)), knots, values)
    return points


@kernel
def _first_crossing(segments: Floats) -> tuple[int, int, float]:
    """Return two segments that cross and how far along the first they do, or -1 for both."""
    for first in range(len(segments)):
        row, column = segments[first, 0, 0], segments[first, 0, 1]
        down, across = segments[first, 1, 0] - row, segments[first, 1, 1] - column
        top, bottom = min(row, row + down), max(row, row + down)
        for second in range(first + 1, len(segments)):
            ends = segments[second, 0, 0], segments[second, 1, 0]
            if max(ends) < top or min(ends) > bottom:
                continue
            other_down = segments[second, 1, 0] - segments[second, 0, 0]
            other_across = segments[second, 1, 1] - segments[second, 0, 1]
            turn = down * other_across - across * other_down
            if abs(turn) <= TOUCHING * (abs(down) + abs(across)) * (abs(other_down) + abs(other_across)):
                continue
            gap_down, gap_across = segments[second, 0, 0] - row, segments[second, 0, 1] - column
            share = (gap_down * other_across - gap_across * other_down) / turn
            other_share = (gap_down * across - gap_across * down) / turn
            if min(share, other_share) > TOUCHING and max(share, other_share) < 1 - TOUCHING:
                return first, second, share
    return -1, -1, 0.0
