"""Linear interpolation of the moving image with its gradient: the innermost loop of registration."""

import math

import numpy as np

from medmrf.imaging.filters import share
from medmrf.imaging.interpolation import bilinear, locate
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.kernels import finite_kernel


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
            z, y, x = locate(zs[i], depth)[0], locate(ys[i], height)[0], locate(xs[i], width)[0]
            starts[i] = (z * np.uint32(height) + y) * np.uint32(width) + x
        for i in range(len(xs)):
            near = np.uint64(starts[i])
            far = near + plane
            corners[0, i], corners[1, i] = flat[near], flat[near + one]
            corners[2, i], corners[3, i] = flat[near + line], flat[near + line + one]
            corners[4, i], corners[5, i] = flat[far], flat[far + one]
            corners[6, i], corners[7, i] = flat[far + line], flat[far + line + one]
        for i in range(len(xs)):
            _, down, in_z = locate(zs[i], depth)
            _, over, in_y = locate(ys[i], height)
            _, along, in_x = locate(xs[i], width)
            top, top_y, top_x = bilinear(
                corners[0, i], corners[1, i], corners[2, i], corners[3, i], over, along
            )
            low, low_y, low_x = bilinear(
                corners[4, i], corners[5, i], corners[6, i], corners[7, i], over, along
            )
            found[i] = top + down * (low - top)
            zs[i] = np.float32(in_z) * (low - top)
            ys[i] = np.float32(in_y) * (top_y + down * (low_y - top_y))
            xs[i] = np.float32(in_x) * (top_x + down * (low_x - top_x))


@finite_kernel
def _sample_picture(first: int, last: int, voxels: Floats, rows: Floats, spans: Ints, values: Floats) -> None:
    height, width = voxels.shape
    for row in range(first, last):
        for i in range(spans[row, 0], spans[row, 1]):
            y, over, in_y = locate(rows[0, row, i], height)
            x, along, in_x = locate(rows[1, row, i], width)
            a, b, c, d = voxels[y, x], voxels[y, x + 1], voxels[y + 1, x], voxels[y + 1, x + 1]
            values[row, i], by_y, by_x = bilinear(a, b, c, d, over, along)
            rows[0, row, i], rows[1, row, i] = np.float32(in_y) * by_y, np.float32(in_x) * by_x
