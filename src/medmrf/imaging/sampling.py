"""Linear interpolation of whole rows, a vector of voxels at a time: the innermost loop of resampling.

The voxel x of a lattice, with the displacement v, shows the index `matrix` · (x, v, 1).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from medmrf.imaging.interpolation import bilinear
from medmrf.imaging.separable import Band, apply_bands, as_volume
from medmrf.runtime import simd
from medmrf.runtime.arrays import Array, Bools, Floats, Ints
from medmrf.runtime.kernels import borrowing_step, inline_kernel, kernel, shared_formula
from medmrf.runtime.simd import FLOAT_LANES, Pointer
from medmrf.runtime.threads import share

_NO_FILLS, _NO_GRADIENTS = np.empty(0, np.float32), np.empty((0, 0, 0, 0), np.float32)


class Field(NamedTuple):
    """Displacements on a lattice. Spreading them along its first axis is left to the sampler's loop."""

    shape: tuple[int, ...]
    planes: Floats  # (D, nodes, *shape[1:])
    band: Band  # from the nodes to the first axis

    @classmethod
    def of_spline(cls, coefficients: Floats, bands: Sequence[Band]) -> Self:
        return cls(
            tuple(len(band.starts) for band in bands), apply_bands(coefficients, bands[1:], 2), bands[0]
        )

    @classmethod
    def of_voxels(cls, displacements: Floats) -> Self:
        shape = displacements.shape[1:]
        band = Band(np.arange(shape[0]), np.ones((shape[0], 1), np.float32))
        return cls(shape, np.ascontiguousarray(displacements, np.float32), band)

    @classmethod
    def at_rest(cls, shape: tuple[int, ...]) -> Self:
        band = Band(np.zeros(shape[0], np.intp), np.empty((shape[0], 0), np.float32))
        return cls(shape, np.empty((len(shape), 0, *shape[1:]), np.float32), band)


def used_spans(is_used: Bools) -> Ints:
    """Return, for each row, the first voxel that is used and the one after the last."""
    rows = is_used.reshape(-1, is_used.shape[-1])
    ends = (rows.shape[1] - rows[:, ::-1].argmax(axis=1)) * rows.any(axis=1)
    return np.stack([rows.argmax(axis=1), ends], axis=1)


def sample(
    channels: Array,
    matrix: Floats,
    field: Field,
    fills: Sequence[float] | None = None,
    *,
    spans: Ints | None = None,
    values: Floats | None = None,
    gradients: Floats | None = None,
) -> Floats:
    """Interpolate channels, and write their derivatives by the displacement to `gradients` (C, D, *shape).

    Beyond the image the channels take their `fills`, or else their edges repeat. Outside the rows' `spans`,
    `values` and `gradients` are left alone.
    """
    count, width = math.prod(field.shape[:-1]), field.shape[-1]
    values = np.empty((len(channels), *field.shape), np.float32) if values is None else values
    arguments = (
        image_of(channels, fills),
        _lattice(matrix, field),
        np.empty((0, 2), np.intp) if spans is None else spans,
        values.reshape(-1, count, width),
        _NO_GRADIENTS if gradients is None else gradients.reshape(len(channels), -1, count, width),
    )
    share(sample_rows, count, 2 * values.size, *arguments)
    return values


def inside(matrix: Floats, field: Field, extent: Floats) -> Floats:
    """Return 1 for the voxels that show an image of `extent` voxels, and 0 for those beyond its edge."""
    result = np.empty(field.shape, np.float32)
    rows, sides = result.reshape(-1, field.shape[-1]), (1.0, *map(float, extent))[-3:]
    share(_inside, len(rows), result.size, sides, _lattice(matrix, field), rows)
    return result


def image_of(channels: Array, fills: Sequence[float] | None = None) -> tuple[Any, ...]:
    """Return the image as `sample_rows` takes it."""
    volumes = np.ascontiguousarray(as_volume(channels, 1))
    extent = tuple(map(float, volumes.shape[1:]))
    if volumes.shape[-1] == 1:  # Voxels are fetched in pairs.
        volumes = volumes.repeat(2, axis=-1)
    return volumes, extent, _NO_FILLS if fills is None else np.array(fills, np.float32)


def _lattice(matrix: Floats, field: Field) -> tuple[Any, ...]:
    return lattice_matrix(matrix), field.planes if len(matrix) == 3 else field.planes[:, :, None], *field.band


@shared_formula
def lattice_matrix(matrix: Floats) -> Floats:
    """Make a picture's lattice a volume of one row a plane, and the picture a volume of one slice."""
    ndim, result = len(matrix), np.zeros((3, 7))
    for row in range(ndim):
        for column in range(2 * ndim + 1):
            result[row - ndim, column if ndim == 3 else min(2 * column, column + 2)] = matrix[row, column]
    return result


@borrowing_step
def _positions(lattice: Any, row: int, begin: int, end: int, result: Floats) -> None:
    """Write the positions (3, end − begin) that part of a row shows."""
    matrix, planes, starts, weights = lattice
    (ndim, nodes, height, width), taps, length = planes.shape, weights.shape[1], result.shape[1]
    plane, line = divmod(row, height)
    rows, component = simd.at(planes, (starts[plane] * height + line) * width + begin), nodes * height * width
    along, a, b, c = simd.lane_numbers(planes), simd.at(matrix, 0), simd.at(matrix, 7), simd.at(matrix, 14)
    z, y, x = _terms(a, plane, line, begin), _terms(b, plane, line, begin), _terms(c, plane, line, begin)
    for i in range(0, end - begin, FLOAT_LANES):
        w = v = u = simd.broadcast(planes, 0)
        for tap in range(taps):
            at, weight, count = tap * height * width + i, weights[plane, tap], end - begin - i
            w = w + simd.load_some(rows, at, count) * weight
            v = v + simd.load_some(rows, at + (ndim - 2) * component, count) * weight
            u = u + simd.load_some(rows, at + (ndim - 1) * component, count) * weight
        for axis, m in enumerate((z, y, x)):
            simd.store(result, axis * length + i, along * m[1] + m[0] + w * m[2] + v * m[3] + u * m[4])
        along = along + FLOAT_LANES


@borrowing_step
def _terms(m: Any, plane: int, line: int, begin: int) -> Any:
    """Return where a row starts along one axis, and its steps by the voxel and by each displacement."""
    start = m[0] * plane + m[1] * line + m[2] * begin + m[6]
    return np.float32(start), np.float32(m[2]), np.float32(m[3]), np.float32(m[4]), np.float32(m[5])


@borrowing_step
def _locate(positions: Floats, axis: int, i: int, size: int) -> Any:
    """Do `interpolation.locate` on a vector: return the voxels below, and keep the rest in later rows."""
    position = simd.load(positions, axis * positions.shape[1] + i)
    clamped = simd.clip(position, 0, size - 1)
    below = simd.simd_min(simd.floor(clamped), max(size - 2, 0))
    simd.store(positions, (3 + axis) * positions.shape[1] + i, clamped - below)
    simd.store(positions, (6 + axis) * positions.shape[1] + i, simd.are_equal(clamped, position))
    return below


@inline_kernel
def row_buffers(length: int) -> tuple[Floats, Ints]:
    padded = (length // FLOAT_LANES + 1) * FLOAT_LANES
    return np.empty((9, padded), np.float32), np.empty(padded, np.uint32)


@inline_kernel
def locate_row(lattice: Any, row: int, begin: int, end: int, shape: Any, places: Floats, cells: Ints) -> None:
    """Write the first corner of each voxel's cell in a flattened volume of `shape` to `cells`.

    `places` gets three rows each of positions, of ways through the cell, and of whether they are inside.
    """
    depth, height, width = shape
    # In separate loops, so that no fetch waits for its address.
    _positions(lattice, row, begin, end, places)
    for i in range(0, end - begin, FLOAT_LANES):
        below = _locate(places, 0, i, depth), _locate(places, 1, i, height), _locate(places, 2, i, width)
        simd.store(cells, i, simd.flat_indices(below[0], below[1], below[2], height, width))


@borrowing_step
def _vectors(rows: Floats, first: int, i: int) -> Any:
    at, length = simd.at(rows, first * rows.shape[1] + i), rows.shape[1]
    return simd.load(at, 0), simd.load(at, length), simd.load(at, 2 * length)


@borrowing_step
def _is_inside(positions: Floats, i: int, extent: tuple[float, float, float]) -> Any:
    z, y, x = _vectors(positions, 0, i)
    return (
        simd.are_equal(simd.clip(z, -0.5, extent[0] - 0.5), z)
        * simd.are_equal(simd.clip(y, -0.5, extent[1] - 0.5), y)
        * simd.are_equal(simd.clip(x, -0.5, extent[2] - 0.5), x)
    )


@kernel
def _inside(first: int, last: int, extent: tuple[float, float, float], lattice: Any, result: Floats) -> None:
    width = result.shape[1]
    positions = row_buffers(width)[0]
    for row in range(first, last):
        _positions(lattice, row, 0, width, positions)
        for i in range(0, width, FLOAT_LANES):
            simd.store_some(result, row * width + i, _is_inside(positions, i, extent), width - i)


@borrowing_step
def _in_plane(voxels: Pointer, line: int, cells: Pointer, over: Any, along: Any) -> Any:
    (a, b), (c, d) = simd.pairs_at(voxels, cells), simd.pairs_at(simd.at(voxels, line), cells)
    return bilinear(a, b, c, d, over, along)


@kernel
def sample_rows(
    first: int, last: int, image: Any, lattice: Any, spans: Ints, values: Floats, gradients: Floats
) -> None:
    (volumes, extent, fills), matrix = image, lattice[0]
    (_, depth, height, width), (_, rows, length), ndim = volumes.shape, values.shape, gradients.shape[1]
    (places, cells), line = row_buffers(length), width * (height > 1)
    mixing = np.empty((3, 3), np.float32)
    for entry in range(9):
        mixing[entry // 3, entry % 3] = matrix[entry // 3, 3 + entry % 3]
    for row in range(first, last):
        begin, end = (spans[row, 0], spans[row, 1]) if len(spans) else (0, length)
        locate_row(lattice, row, begin, end, (depth, height, width), places, cells)
        for channel in range(len(volumes)):
            near = simd.at(volumes, channel * depth * height * width)
            for i in range(0, end - begin, FLOAT_LANES):
                (down, over, along), own, count = _vectors(places, 3, i), simd.at(cells, i), end - begin - i
                value, by_y, by_x = _in_plane(near, line, own, over, along)
                by_z = simd.broadcast(values, 0)
                # A picture, or a plane of thick slices, is half the work.
                if depth > 1 and (ndim > 0 or simd.first_within(down * -1, -1e-4) < FLOAT_LANES):
                    low, low_y, low_x = _in_plane(simd.at(near, height * width), line, own, over, along)
                    by_z = low - value
                    value = value + down * by_z
                    by_y, by_x = by_y + down * (low_y - by_y), by_x + down * (low_x - by_x)
                if len(fills):
                    value = simd.where(_is_inside(places, i, extent), value, fills[channel])
                simd.store_some(values, (channel * rows + row) * length + begin + i, value, count)
                in_z, in_y, in_x = _vectors(places, 6, i)
                by_z, by_y, by_x = by_z * in_z, by_y * in_y, by_x * in_x
                for axis in range(ndim):
                    a, b, c = mixing[0, axis - ndim], mixing[1, axis - ndim], mixing[2, axis - ndim]
                    to = ((channel * ndim + axis) * rows + row) * length + begin + i
                    simd.store_some(gradients, to, by_z * a + by_y * b + by_x * c, count)
