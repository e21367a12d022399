"""Taking points through a displacement field, forwards and backwards.

With the affine part taken out, a transform is g(p) = p + r(p) on the indices of the field's grid. Beyond
the grid, r fades from its value at the nearest edge to nothing, so g is continuous and far points follow
the affine alone. Pictures are volumes of one slice here.
"""

import math
from typing import NamedTuple

import numpy as np

from medmrf.imaging.interpolation import blend, cell_at
from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import borrowing_step, finite_kernel

# r fades over this many times its greatest length on the edge, gently enough not to fold.
FADE_LENGTHS = 3.0
# The inverse is sought to this many voxels, somewhat above the rounding of a float32 field.
TOLERANCE_VOXELS = 1e-4
MOST_NEWTON_STEPS = 60
MOST_HALVINGS = 8


class Residual(NamedTuple):
    """r(p) = matrix · (field(p), p, 1)."""

    field: Floats  # (depth, height, width, 3), float32, flattened
    shape: tuple[int, ...]
    matrix: tuple[tuple[float, ...], ...]
    fade_voxels: float


def residual_of(field: Floats, to_world: Floats, affine: Floats) -> Residual:
    """Take a world affine out of a field of world displacements whose grid has the affine `to_world`."""
    ndim = field.shape[-1]
    to_index = np.linalg.inv(affine @ to_world)
    from_field, from_place = np.zeros((3, 3)), np.zeros((3, 4))
    from_field[-ndim:, -ndim:] = to_index[:-1, :-1]
    from_place[-ndim:, -ndim - 1 :] = (to_index @ to_world - np.eye(ndim + 1))[:-1]
    volume = field if ndim == 3 else np.pad(field[None], [(0, 0)] * 3 + [(1, 0)])
    longest = 1.0
    for axis in range(3 - ndim, 3):
        places = [np.arange(size) for size in volume.shape[:3]]
        places[axis] = places[axis][[0, -1]]
        faces = np.stack(np.meshgrid(*places, indexing="ij"), -1)
        lengths = volume[np.ix_(*places)] @ from_field.T + faces @ from_place[:, :3].T + from_place[:, 3]
        longest = max(longest, math.sqrt((lengths**2).sum(axis=-1).max()))
    matrix = tuple(map(tuple, np.hstack([from_field, from_place]).tolist()))
    return Residual(
        np.ascontiguousarray(volume, np.float32).ravel(), volume.shape[:3], matrix, FADE_LENGTHS * longest
    )


@finite_kernel
def go_forwards(residual: Residual, points: Floats) -> None:
    """Replace each point p, of shape (points, D), by g(p)."""
    for i in range(len(points)):
        # A picture's first coordinate is written twice, and the second time rightly.
        points[i, 0], points[i, -2], points[i, -1] = _image(
            residual, points[i, 0] * (points.shape[1] - 2), points[i, -2], points[i, -1]
        )


@finite_kernel
def go_backwards(residual: Residual, points: Floats) -> None:
    """Replace each point q by the p with g(p) = q, by Newton's method with a line search."""
    slopes = np.empty((3, 3))
    for i in range(len(points)):
        to_z, to_y, to_x = points[i, 0] * (points.shape[1] - 2), points[i, -2], points[i, -1]
        z, y, x, least = to_z, to_y, to_x, 1e300
        w, v, u = _image(residual, z, y, x)
        for _ in range(MOST_NEWTON_STEPS):
            miss = (w - to_z) ** 2 + (v - to_y) ** 2 + (u - to_x) ** 2
            if miss < least:
                least, points[i, 0], points[i, -2], points[i, -1] = miss, z, y, x
            if miss < TOLERANCE_VOXELS**2:
                break
            # Far from the answer, slopes over a long baseline see past the field's fine detail.
            reach = min(max(math.sqrt(miss) / 2, 0.01), 2.0)
            for axis in range(3):
                beside = z + reach * (axis == 0), y + reach * (axis == 1), x + reach * (axis == 2)
                a, b, c = _image(residual, *beside)
                slopes[0, axis], slopes[1, axis], slopes[2, axis] = (
                    (a - w) / reach,
                    (b - v) / reach,
                    (c - u) / reach,
                )
            step_z, step_y, step_x = _solved(slopes, to_z - w, to_y - v, to_x - u)
            for _ in range(MOST_HALVINGS):
                a, b, c = _image(residual, z + step_z, y + step_y, x + step_x)
                if (a - to_z) ** 2 + (b - to_y) ** 2 + (c - to_x) ** 2 < miss:
                    break
                step_z, step_y, step_x = step_z / 2, step_y / 2, step_x / 2
            else:
                # Stuck on a crease between two cells: step over it, straight towards the target.
                step_z, step_y, step_x = to_z - w, to_y - v, to_x - u
            z, y, x = z + step_z, y + step_y, x + step_x
            w, v, u = _image(residual, z, y, x)


@finite_kernel
def _solved(m: Floats, p: float, q: float, r: float) -> tuple[float, float, float]:
    """Solve a 3 × 3 system by Cramer's rule, or return the right-hand side where the map folds."""
    a, b, c = m[0, 0], m[0, 1], m[0, 2]
    d, e, f = m[1, 0], m[1, 1], m[1, 2]
    g, h, n = m[2, 0], m[2, 1], m[2, 2]
    volume = a * (e * n - f * h) - b * (d * n - f * g) + c * (d * h - e * g)
    if volume < 1e-4:
        return p, q, r
    return (
        (p * (e * n - f * h) - b * (q * n - f * r) + c * (q * h - e * r)) / volume,
        (a * (q * n - f * r) - p * (d * n - f * g) + c * (d * r - q * g)) / volume,
        (a * (e * r - q * h) - b * (d * r - q * g) + p * (d * h - e * g)) / volume,
    )


@borrowing_step
def _image(residual: Residual, z: float, y: float, x: float) -> tuple[float, float, float]:
    field, shape, matrix, fade = residual
    k, j, i = min(max(z, 0), shape[0] - 1), min(max(y, 0), shape[1] - 1), min(max(x, 0), shape[2] - 1)
    share = max(1 - math.sqrt((z - k) ** 2 + (y - j) ** 2 + (x - i) ** 2) / fade, 0)
    cell = cell_at(shape, k, j, i, 3)
    terms = blend(field, 0, cell), blend(field, 1, cell), blend(field, 2, cell), k, j, i
    return (
        z + share * _dot(matrix[0], terms),
        y + share * _dot(matrix[1], terms),
        x + share * _dot(matrix[2], terms),
    )


@borrowing_step
def _dot(m: tuple[float, ...], v: tuple[float, ...]) -> float:
    return m[0] * v[0] + m[1] * v[1] + m[2] * v[2] + m[3] * v[3] + m[4] * v[4] + m[5] * v[5] + m[6]
