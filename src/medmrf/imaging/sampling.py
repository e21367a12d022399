"""An image and its gradient through a displacement field: the innermost loop of registration.

The voxel x of a field (D, *shape), with the displacement v, shows the index `matrix` · (x, v, 1).
"""

import math

import numpy as np

from medmrf.imaging.filters import share
from medmrf.imaging.interpolation import bilinear, locate
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.kernels import borrowing_step, finite_kernel


def used_spans(is_used: Bools) -> Ints:
    """Return, for each row, the first voxel that is used and the one after the last."""
    rows = is_used.reshape(-1, is_used.shape[-1])
    ends = (rows.shape[1] - rows[:, ::-1].argmax(axis=1)) * rows.any(axis=1)
    return np.stack([rows.argmax(axis=1), ends], axis=1)


def sample(
    channels: Floats,
    matrix: Floats,
    field: Floats,
    spans: Ints | None = None,
    gradients: Floats | None = None,
) -> Floats:
    """Interpolate channels, and write their derivatives by the displacement to `gradients` (C, D, *shape).

    Each channel has at least two voxels along each axis, and its edges repeat for ever. Outside the rows'
    spans the values are zero and the gradients are left alone.
    """
    ndim, count, width = len(field), math.prod(field.shape[1:-1]), field.shape[-1]
    values = np.zeros((len(channels), count, width), np.float32)
    spans = np.tile([0, width], (count, 1)) if spans is None else spans
    slopes = (
        np.empty((0, 0, 0, 0), np.float32) if gradients is None else gradients.reshape(-1, ndim, count, width)
    )
    given = channels, matrix.astype(np.float32), field.reshape(ndim, count, width), field.shape[-2], spans
    share(_sample_volume if ndim == 3 else _sample_picture, count, 8 * values.size, *given, values, slopes)
    return values.reshape(len(channels), *field.shape[1:])


def inside(matrix: Floats, field: Floats, extent: Floats) -> Floats:
    """Return 1 for the voxels that show an image of `extent` voxels, and 0 for those beyond its edge."""
    rows = field.reshape(len(field), -1, field.shape[-1])
    result = np.ones(rows.shape[1:], np.float32)
    share(
        _inside,
        len(result),
        field.size,
        matrix.astype(np.float32),
        rows,
        field.shape[-2],
        extent.astype(np.float32),
        result,
    )
    return result.reshape(field.shape[1:])


@borrowing_step
def _positions(
    matrix: Floats, field: Floats, row: int, height: int, begin: int, end: int, result: Floats
) -> None:
    ndim = len(field)
    z, y = divmod(row, height)
    ws, vs, us = field[0, row, begin:end], field[ndim - 2, row, begin:end], field[ndim - 1, row, begin:end]
    for axis in range(ndim):
        m, line = matrix[axis], result[axis]
        step, by_w, by_v, by_u = m[ndim - 1], m[ndim] * np.float32(ndim - 2), m[2 * ndim - 2], m[2 * ndim - 1]
        start = np.float32(m[0] * z + m[ndim - 2] * y + step * begin + m[2 * ndim])
        for i in range(len(us)):
            line[i] = start + step * np.float32(np.int32(i)) + by_w * ws[i] + by_v * vs[i] + by_u * us[i]


@finite_kernel
def _inside(
    first: int, last: int, matrix: Floats, field: Floats, height: int, extent: Floats, result: Floats
) -> None:
    positions, half = np.empty((len(field), field.shape[2]), np.float32), np.float32(0.5)
    for row in range(first, last):
        _positions(matrix, field, row, height, 0, field.shape[2], positions)
        for axis in range(len(field)):
            end = extent[axis] - half
            for i in range(field.shape[2]):
                result[row, i] *= np.float32((positions[axis, i] >= -half) & (positions[axis, i] <= end))


@finite_kernel
def _sample_volume(
    first: int,
    last: int,
    channels: Floats,
    matrix: Floats,
    field: Floats,
    rows: int,
    spans: Ints,
    values: Floats,
    gradients: Floats,
) -> None:
    _, depth, height, width = channels.shape
    one, line, plane = np.uint64(1), np.uint64(width), np.uint64(height * width)
    corners, starts = np.empty((8, field.shape[2]), np.float32), np.empty(field.shape[2], np.uint32)
    positions, slopes = np.empty((3, field.shape[2]), np.float32), np.empty((3, field.shape[2]), np.float32)
    zs, ys, xs, by_z, by_y, by_x = positions[0], positions[1], positions[2], slopes[0], slopes[1], slopes[2]
    flat = channels.ravel()
    for row in range(first, last):
        begin, end = spans[row, 0], spans[row, 1]
        _positions(matrix, field, row, rows, begin, end, positions)
        # Separate loops, so that only the one that fetches is left unvectorised.
        for i in range(end - begin):
            z, y, x = locate(zs[i], depth)[0], locate(ys[i], height)[0], locate(xs[i], width)[0]
            starts[i] = (z * np.uint32(height) + y) * np.uint32(width) + x
        for channel in range(len(channels)):
            found, base = values[channel, row, begin:end], np.uint64(channel * depth) * plane
            for i in range(len(found)):
                near = base + np.uint64(starts[i])
                far = near + plane
                corners[0, i], corners[1, i] = flat[near], flat[near + one]
                corners[2, i], corners[3, i] = flat[near + line], flat[near + line + one]
                corners[4, i], corners[5, i] = flat[far], flat[far + one]
                corners[6, i], corners[7, i] = flat[far + line], flat[far + line + one]
            for i in range(len(found)):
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
                by_z[i] = np.float32(in_z) * (low - top)
                by_y[i] = np.float32(in_y) * (top_y + down * (low_y - top_y))
                by_x[i] = np.float32(in_x) * (top_x + down * (low_x - top_x))
            for axis in range(gradients.shape[1]):
                out = gradients[channel, axis, row, begin:end]
                a, b, c = matrix[0, 3 + axis], matrix[1, 3 + axis], matrix[2, 3 + axis]
                for i in range(len(out)):
                    out[i] = a * by_z[i] + b * by_y[i] + c * by_x[i]


@finite_kernel
def _sample_picture(
    first: int,
    last: int,
    channels: Floats,
    matrix: Floats,
    field: Floats,
    rows: int,
    spans: Ints,
    values: Floats,
    gradients: Floats,
) -> None:
    _, height, width = channels.shape
    positions = np.empty((2, field.shape[2]), np.float32)
    for row in range(first, last):
        begin, end = spans[row, 0], spans[row, 1]
        _positions(matrix, field, row, rows, begin, end, positions)
        for channel in range(len(channels)):
            voxels = channels[channel]
            for i in range(end - begin):
                y, over, in_y = locate(positions[0, i], height)
                x, along, in_x = locate(positions[1, i], width)
                a, b, c, d = voxels[y, x], voxels[y, x + 1], voxels[y + 1, x], voxels[y + 1, x + 1]
                values[channel, row, begin + i], by_y, by_x = bilinear(a, b, c, d, over, along)
                by_y, by_x = by_y * np.float32(in_y), by_x * np.float32(in_x)
                for axis in range(gradients.shape[1]):
                    gradients[channel, axis, row, begin + i] = (
                        matrix[0, 2 + axis] * by_y + matrix[1, 2 + axis] * by_x
                    )
