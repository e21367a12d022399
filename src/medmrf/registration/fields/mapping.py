"""Taking points through a displacement field, forwards and backwards.

With the affine part taken out, a transform is g(p) = p + r(p) on the indices of the field's grid. Beyond
the grid, r fades from its value at the nearest edge to nothing, so g is continuous and far points follow
the affine alone. Pictures are volumes of one slice here.
"""

import math
from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import borrowing_step, finite_kernel

# r fades over this many times its greatest length on the edge, gently enough not to fold.
FADE_LENGTHS = 3.0
# The inverse is sought to this many voxels, somewhat above the rounding of a float32 field.
TOLERANCE_VOXELS = 1e-4
MOST_NEWTON_STEPS = 60
MOST_HALVINGS = 8


class Residual(NamedTuple):
    """r(p) = from_field · field(p) + from_place · (p, 1)."""

    field: Floats  # (depth, height, width, 3), float32
    from_field: Floats
    from_place: Floats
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
    return Residual(np.ascontiguousarray(volume, np.float32), from_field, from_place, FADE_LENGTHS * longest)


@finite_kernel
def lattice_points(matrix: Floats, first_row: int, height: int, points: Floats) -> None:
    """Fill `points` (rows, width, 3) with a 3 × 4 matrix applied to the indices of some rows of a grid."""
    for row in range(len(points)):
        z, y = divmod(first_row + row, height)
        for axis in range(3):
            start = matrix[axis, 0] * z + matrix[axis, 1] * y + matrix[axis, 3]
            for x in range(points.shape[1]):
                points[row, x, axis] = start + matrix[axis, 2] * x


@finite_kernel
def go_forwards(residual: Residual, points: Floats) -> None:
    """Replace each point p, of shape (points, 3), by g(p)."""
    field, from_field, from_place, fade = residual
    for i in range(len(points)):
        points[i, 0], points[i, 1], points[i, 2] = _image(
            field, from_field, from_place, fade, points[i, 0], points[i, 1], points[i, 2]
        )


@finite_kernel
def go_backwards(residual: Residual, points: Floats) -> None:
    """Replace each point q by the p with g(p) = q, by Newton's method with a line search."""
    field, from_field, from_place, fade = residual
    slopes = np.empty((3, 3))
    for i in range(len(points)):
        to_z, to_y, to_x = points[i, 0], points[i, 1], points[i, 2]
        z, y, x, least = to_z, to_y, to_x, 1e300
        w, v, u = _image(field, from_field, from_place, fade, z, y, x)
        for _ in range(MOST_NEWTON_STEPS):
            miss = (w - to_z) ** 2 + (v - to_y) ** 2 + (u - to_x) ** 2
            if miss < least:
                least, points[i, 0], points[i, 1], points[i, 2] = miss, z, y, x
            if miss < TOLERANCE_VOXELS**2:
                break
            # Far from the answer, slopes over a long baseline see past the field's fine detail.
            reach = min(max(math.sqrt(miss) / 2, 0.01), 2.0)
            for axis in range(3):
                beside = z + reach * (axis == 0), y + reach * (axis == 1), x + reach * (axis == 2)
                a, b, c = _image(field, from_field, from_place, fade, *beside)
                slopes[0, axis], slopes[1, axis], slopes[2, axis] = (
                    (a - w) / reach,
                    (b - v) / reach,
                    (c - u) / reach,
                )
            step_z, step_y, step_x = _solved(slopes, to_z - w, to_y - v, to_x - u)
            for _ in range(MOST_HALVINGS):
                a, b, c = _image(field, from_field, from_place, fade, z + step_z, y + step_y, x + step_x)
                if (a - to_z) ** 2 + (b - to_y) ** 2 + (c - to_x) ** 2 < miss:
                    break
                step_z, step_y, step_x = step_z / 2, step_y / 2, step_x / 2
            else:
                # Stuck on a crease between two cells: step over it, straight towards the target.
                step_z, step_y, step_x = to_z - w, to_y - v, to_x - u
            z, y, x = z + step_z, y + step_y, x + step_x
            w, v, u = _image(field, from_field, from_place, fade, z, y, x)


@finite_kernel
def _solved(m: Floats, p: float, q: float, r: float) -> tuple[float, float, float]:
    """Solve a 3 × 3 system by Cramer's rule, or return the right-hand side where the map folds."""
    a, b, c, d, e, f, g, h, n = (
        m[0, 0],
        m[0, 1],
        m[0, 2],
        m[1, 0],
        m[1, 1],
        m[1, 2],
        m[2, 0],
        m[2, 1],
        m[2, 2],
    )
    volume = a * (e * n - f * h) - b * (d * n - f * g) + c * (d * h - e * g)
    if volume < 1e-4:
        return p, q, r
    return (
        (p * (e * n - f * h) - b * (q * n - f * r) + c * (q * h - e * r)) / volume,
        (a * (q * n - f * r) - p * (d * n - f * g) + c * (d * r - q * g)) / volume,
        (a * (e * r - q * h) - b * (d * r - q * g) + p * (d * h - e * g)) / volume,
    )


@borrowing_step
def _image(
    field: Floats, from_field: Floats, from_place: Floats, fade: float, z: float, y: float, x: float
) -> tuple[float, float, float]:
    depth, height, width, _ = field.shape
    k, j, i = min(max(z, 0), depth - 1), min(max(y, 0), height - 1), min(max(x, 0), width - 1)
    share = max(1 - math.sqrt((z - k) ** 2 + (y - j) ** 2 + (x - i) ** 2) / fade, 0)
    z0, y0, x0 = (
        min(np.uint64(k), np.uint64(depth - 1)),
        min(np.uint64(j), np.uint64(height - 1)),
        min(np.uint64(i), np.uint64(width - 1)),
    )
    a = b = c = 0.0
    for corner in range(8):
        down, over, along = np.uint64(corner >> 2), np.uint64(corner >> 1 & 1), np.uint64(corner & 1)
        weight = (
            (k - z0 if down else z0 + 1.0 - k)
            * (j - y0 if over else y0 + 1.0 - j)
            * (i - x0 if along else x0 + 1.0 - i)
        )
        z1, y1, x1 = (
            min(z0 + down, np.uint64(depth - 1)),
            min(y0 + over, np.uint64(height - 1)),
            min(x0 + along, np.uint64(width - 1)),
        )
        a, b, c = (
            a + weight * field[z1, y1, x1, 0],
            b + weight * field[z1, y1, x1, 1],
            c + weight * field[z1, y1, x1, 2],
        )
    return (
        z + share * _row(from_field, from_place, 0, a, b, c, k, j, i),
        y + share * _row(from_field, from_place, 1, a, b, c, k, j, i),
        x + share * _row(from_field, from_place, 2, a, b, c, k, j, i),
    )


@borrowing_step
def _row(m: Floats, n: Floats, row: int, a: float, b: float, c: float, k: float, j: float, i: float) -> float:
    return (
        m[row, 0] * a
        + m[row, 1] * b
        + m[row, 2] * c
        + n[row, 0] * k
        + n[row, 1] * j
        + n[row, 2] * i
        + n[row, 3]
    )
