"""Taking points through a displacement field, forwards and backwards.

With the affine part taken out, a transform is g(p) = p + r(p) on the indices of the field's grid. Beyond
the grid, r fades from its value at the nearest edge to nothing, so g is continuous and far points follow
the affine alone. Pictures are volumes of one slice here.
"""

import math
from typing import NamedTuple

import numpy as np

from medmrf.imaging.interpolation import blend, cell_at
from medmrf.registration.fields.jacobian import Vector, added, cross, dot
from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import borrowing_step, finite_kernel

# r fades over this many times its greatest length on the edge, gently enough not to fold.
FADE_LENGTHS = 3.0
# The inverse is sought to this many voxels, somewhat above the rounding of a float32 field.
TOLERANCE_VOXELS = 1e-4
# This will do for points that a field is interpolated between: a last, unchecked step leaves a seventh of it.
ROUGH_VOXELS = 0.02
MOST_NEWTON_STEPS = 60
MOST_HALVINGS = 8
SERVING_SHARE = 0.02  # of the squared miss, that a step with an old Jacobian may leave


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
    matrix, longest = tuple(map(tuple, np.hstack([from_field, from_place]).tolist())), 1.0
    for axis in range(3 - ndim, 3):
        places = [np.arange(size, dtype=float) for size in volume.shape[:3]]
        places[axis] = places[axis][[0, -1]]
        terms = *np.moveaxis(volume.take([0, -1], axis), -1, 0), *np.ix_(*places), 1
        squares = sum(sum(map(np.multiply, row, terms)) ** 2 for row in matrix)
        longest = max(longest, math.sqrt(np.max(squares)))
    return Residual(
        np.ascontiguousarray(volume, np.float32).ravel(), volume.shape[:3], matrix, FADE_LENGTHS * longest
    )


@finite_kernel
def go_forwards(residual: Residual, points: Floats) -> None:
    """Replace each point p, of shape (points, D), by g(p)."""
    for i in range(len(points)):
        _store(points, i, _image(residual, _point(points, i)))


@finite_kernel
def go_backwards(residual: Residual, points: Floats, tolerance: float = TOLERANCE_VOXELS) -> None:
    """Replace each point q by the p with g(p) = q, by Newton's method with a line search."""
    for i in range(len(points)):
        goal = point = _point(points, i)
        lack = added(goal, -1.0, _image(residual, point))
        # The inverse Jacobian's rows are kept for as long as they serve well, and start as the identity's.
        inverse, is_stale, least = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)), False, 1e300
        for done in range(MOST_NEWTON_STEPS):
            miss = dot(lack, lack)
            if miss < least:
                least = miss
                _store(points, i, point)
            if miss < tolerance**2:
                _store(points, i, added(point, 1.0 - is_stale, _times(inverse, lack)))
                break
            if is_stale or done == 1:
                # Far from the answer, slopes over a long baseline see past the field's fine detail.
                reach = min(max(math.sqrt(miss) / 2, 0.01), 2.0)
                inverse = _inverse_slopes(residual, point, added(goal, -1.0, lack), reach)
            step, share = _times(inverse, lack), 1.0
            for _ in range(MOST_HALVINGS):
                left = added(goal, -1.0, _image(residual, added(point, share, step)))
                if dot(left, left) < miss:
                    break
                share /= 2
            else:
                # Stuck on a crease between two cells: step over it, straight towards the target.
                step, share = lack, 1.0 * is_stale
                left = added(goal, -1.0, _image(residual, added(point, share, step)))
            point, lack, is_stale = added(point, share, step), left, dot(left, left) > SERVING_SHARE * miss


@borrowing_step
def _times(rows: tuple[Vector, ...], vector: Vector) -> Vector:
    return dot(rows[0], vector), dot(rows[1], vector), dot(rows[2], vector)


@borrowing_step
def _inverse_slopes(residual: Residual, point: Vector, arrival: Vector, reach: float) -> tuple[Vector, ...]:
    """Return the rows of the inverse Jacobian by Cramer's rule, or the identity's where the map folds."""
    zero, one, two, three = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
    a = added(_image(residual, added(point, reach, one)), -1.0, arrival)
    b = added(_image(residual, added(point, reach, two)), -1.0, arrival)
    c = added(_image(residual, added(point, reach, three)), -1.0, arrival)
    volume = dot(a, cross(b, c))
    if volume <= 1e-4 * reach**3:
        return one, two, three
    scale = reach / volume
    return added(zero, scale, cross(b, c)), added(zero, scale, cross(c, a)), added(zero, scale, cross(a, b))


@borrowing_step
def _point(points: Floats, i: int) -> Vector:
    return points[i, 0] * (points.shape[1] - 2), points[i, -2], points[i, -1]


@borrowing_step
def _store(points: Floats, i: int, point: Vector) -> None:
    # A picture's first coordinate is written twice, and the second time rightly.
    points[i, 0], points[i, -2], points[i, -1] = point


@borrowing_step
def _image(residual: Residual, point: Vector) -> Vector:
    (field, shape, matrix, fade), (z, y, x) = residual, point
    k, j, i = min(max(z, 0), shape[0] - 1), min(max(y, 0), shape[1] - 1), min(max(x, 0), shape[2] - 1)
    share = max(1 - math.sqrt((z - k) ** 2 + (y - j) ** 2 + (x - i) ** 2) / fade, 0)
    cell = cell_at(shape, k, j, i, 3)
    terms = blend(field, 0, cell), blend(field, 1, cell), blend(field, 2, cell), k, j, i
    return added(point, share, (_dot(matrix[0], terms), _dot(matrix[1], terms), _dot(matrix[2], terms)))


@borrowing_step
def _dot(m: tuple[float, ...], v: tuple[float, ...]) -> float:
    return m[0] * v[0] + m[1] * v[1] + m[2] * v[2] + m[3] * v[3] + m[4] * v[4] + m[5] * v[5] + m[6]
