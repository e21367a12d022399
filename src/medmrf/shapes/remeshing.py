"""Making closed triangle meshes, and keeping them even."""

import heapq
import math
from typing import Any

import numpy as np

from medmrf.imaging.image import Image
from medmrf.shapes.geometry import vertex_normals, wound_outwards
from medmrf.shapes.mesh import Mesh


def level_surface(field: Image) -> Mesh:
    """Return the closed surface, in the world and wound outwards, of the region where a field is positive."""
    from skimage.measure import marching_cubes

    # A value of exactly zero would put several vertices in one place.
    least = 1e-3 * float(np.abs(field.voxels).max())
    values = np.where(field.voxels > 0, np.maximum(field.voxels, least), np.minimum(field.voxels, -least))
    indices, cells = marching_cubes(np.pad(values, 1, constant_values=-values.max()), 0.0)[:2]
    return wound_outwards(Mesh(field.grid.to_world(indices - 1), cells.astype(np.int64)))


def euler_number(mesh: Mesh) -> int:
    """Return twice the number of closed surfaces, less twice the number of their handles."""
    return len(mesh.vertices) - len(mesh.cells) // 2


def neighbour_means(mesh: Mesh) -> Any:
    """Return the sparse matrix that averages values over each vertex's neighbours."""
    from scipy.sparse import csr_array

    starts, ends = mesh.cells.ravel(), np.roll(mesh.cells, -1, axis=1).ravel()
    count = len(mesh.vertices)
    return csr_array((1 / np.bincount(starts)[starts], (starts, ends)), (count, count))


def relaxed(mesh: Mesh, rounds: int) -> Mesh:
    """Even out the triangles by sliding the vertices within the surface."""
    means = neighbour_means(mesh)
    for _ in range(rounds):
        pulls, normals = means @ mesh.vertices - mesh.vertices, vertex_normals(mesh)
        mesh = mesh.moved_to(mesh.vertices + (pulls - normals * (pulls * normals).sum(1, keepdims=True)) / 2)
    return mesh


def simplified(mesh: Mesh, vertex_count: int) -> Mesh:
    """Collapse the shortest edges until few enough vertices remain. The topology stays the same."""
    points = mesh.vertices.tolist()
    neighbours: list[set[int]] = [set() for _ in points]
    queue = []
    for a, b in mesh.edges().tolist():
        neighbours[a].add(b)
        neighbours[b].add(a)
        queue.append((math.dist(points[a], points[b]), a, b))
    heapq.heapify(queue)
    merged_into, remaining = np.arange(len(points)), len(points)
    while queue and remaining > vertex_count:
        length, a, b = heapq.heappop(queue)
        if b not in neighbours[a] or length != math.dist(points[a], points[b]):
            continue
        # A third common neighbour would pinch the surface, and a tetrahedron would fold flat.
        if len(neighbours[a] & neighbours[b]) != 2 or len(neighbours[a] | neighbours[b]) <= 4:
            continue
        points[a] = [(one + other) / 2 for one, other in zip(points[a], points[b], strict=True)]
        neighbours[a], neighbours[b] = (neighbours[a] | neighbours[b]) - {a, b}, set()
        for other in neighbours[a]:
            neighbours[other].discard(b)
            neighbours[other].add(a)
            heapq.heappush(queue, (math.dist(points[a], points[other]), a, other))
        merged_into[b], remaining = a, remaining - 1
    while (merged_into != merged_into[merged_into]).any():
        merged_into = merged_into[merged_into]
    cells = merged_into[mesh.cells]
    cells = cells[(cells != np.roll(cells, 1, axis=1)).all(axis=1)]
    kept, renumbered = np.unique(cells, return_inverse=True)
    return Mesh(np.array(points)[kept], renumbered.reshape(-1, 3))
