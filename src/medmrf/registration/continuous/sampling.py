"""Linear interpolation of the moving image with its gradient: the innermost loop of registration."""

import math

import numpy as np

from medmrf.imaging.separable import share
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.kernels import finite_kernel, inline_kernel


def whole_rows(shape: tuple[int, ...]) -> Ints:
    """Return the spans that leave out no voxel."""
    return np.tile([0, shape[-1]], (math.prod(shape[:-1]), 1))


def used_spans(is_used: Bools) -> Ints:
    """Return, for each row, the first voxel that is used and the one after the last."""
    rows = is_used.reshape(-1, is_used.shape[-1])
    ends = (rows.shape[1] - rows[:, ::-1].argmax(axis=1)) * rows.any(axis=1)
    return np.stack([rows.argmax(axis=1), ends], axis=1)


def sample(voxels: Floats, positions: Floats, spans: Ints) -> Floats:
    """Interpolate at `positions` (D, *shape), and overwrite those with the gradient there.

    `voxels` has at least two voxels along each axis, and its edges repeat for ever. Outside the rows'
    spans the values are zero and the positions are left alone.
    """
    values = np.zeros(positions.shape[1:], np.float32)
    function = _sample_volume if voxels.ndim == 3 else _sample_picture
    rows = positions.reshape(voxels.ndim, len(spans), -1)
    share(function, len(spans), 8 * values.size, voxels, rows, spans, values.reshape(len(spans), -1))
    return values


@inline_kernel
def _cell(position: np.float32, size: int) -> tuple[np.uint32, np.float32, np.float32]:
    """Return the voxel below a position, the way to the next, and 1 if the position is inside, else 0."""
    inside = min(max(position, np.float32(0)), np.float32(size - 1))
    # Clamped once more as a whole number, so that not even a NaN could lead outside the array.
    below = min(np.uint32(np.int32(inside)), np.uint32(size - 2))
    return below, inside - np.float32(np.int32(below)), np.float32(inside == position)


@finite_kernel
def _sample_volume(first: int, last: int, voxels: Floats, rows: Floats, spans: Ints, values: Floats) -> None:
    depth, height, width = voxels.shape
    flat, one, line, plane = voxels.ravel(), np.uint64(1), np.uint64(width), np.uint64(height * width)
    corners, starts = np.empty((8, rows.shape[2]), np.float32), np.empty(rows.shape[2], np.uint32)
    for row in range(first, last):
        begin, end = spans[row, 0], spans[row, 1]
        zs, ys, xs = rows[0, row, begin:end], rows[1, row, begin:end], rows[2, row, begin:end]
        found = values[row, begin:end]
        # Three loops, so that only the middle one, which fetches, is left unvectorised.
        for i in range(len(xs)):
            z, y, x = _cell(zs[i], depth)[0], _cell(ys[i], height)[0], _cell(xs[i], width)[0]
            starts[i] = (z * np.uint32(height) + y) * np.uint32(width) + x
        for i in range(len(xs)):
            near = np.uint64(starts[i])
            far = near + plane
            corners[0, i], corners[1, i] = flat[near], flat[near + one]
            corners[2, i], corners[3, i] = flat[near + line], flat[near + line + one]
            corners[4, i], corners[5, i] = flat[far], flat[far + one]
            corners[6, i], corners[7, i] = flat[far + line], flat[far + line + one]
        for i in range(len(xs)):
            _, down, in_z = _cell(zs[i], depth)
            _, over, in_y = _cell(ys[i], height)
            _, along, in_x = _cell(xs[i], width)
            rise_a, rise_b = corners[1, i] - corners[0, i], corners[3, i] - corners[2, i]
            rise_c, rise_d = corners[5, i] - corners[4, i], corners[7, i] - corners[6, i]
            a, b = corners[0, i] + along * rise_a, corners[2, i] + along * rise_b
            c, d = corners[4, i] + along * rise_c, corners[6, i] + along * rise_d
            top, bottom = a + over * (b - a), c + over * (d - c)
            rise_top, rise_bottom = rise_a + over * (rise_b - rise_a), rise_c + over * (rise_d - rise_c)
            found[i] = top + down * (bottom - top)
            zs[i] = in_z * (bottom - top)
            ys[i] = in_y * (b - a + down * (d - c - b + a))
            xs[i] = in_x * (rise_top + down * (rise_bottom - rise_top))


@finite_kernel
def _sample_picture(first: int, last: int, voxels: Floats, rows: Floats, spans: Ints, values: Floats) -> None:
    height, width = voxels.shape
    for row in range(first, last):
        for i in range(spans[row, 0], spans[row, 1]):
            y, over, in_y = _cell(rows[0, row, i], height)
            x, along, in_x = _cell(rows[1, row, i], width)
            rise_a, rise_b = voxels[y, x + 1] - voxels[y, x], voxels[y + 1, x + 1] - voxels[y + 1, x]
            a, b = voxels[y, x] + along * rise_a, voxels[y + 1, x] + along * rise_b
            values[row, i] = a + over * (b - a)
            rows[0, row, i] = in_y * (b - a)
            rows[1, row, i] = in_x * (rise_a + over * (rise_b - rise_a))
