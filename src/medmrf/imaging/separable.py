"""Linear maps that act on each axis of an array in turn, and may change its length."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from medmrf.runtime import simd
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, borrowing_step, kernel
from medmrf.runtime.simd import FLOAT_LANES, Pointer
from medmrf.runtime.threads import share

LINES_A_BLOCK = 256  # that stay in the cache while all strips of a matrix visit them


class Band(NamedTuple):
    """A matrix whose row i holds `weights[i]` from column `starts[i]` on, and zeros elsewhere."""

    starts: Ints
    weights: Floats


def band_of(matrix: Floats) -> Band:
    is_used = matrix != 0
    first = is_used.argmax(axis=1)
    ends = matrix.shape[1] - is_used[:, ::-1].argmax(axis=1)
    width = int(np.max(ends - first, where=is_used.any(axis=1), initial=1))
    starts = np.minimum(first, matrix.shape[1] - width)
    weights = np.take_along_axis(matrix, starts[:, None] + np.arange(width), axis=1)
    return Band(starts, np.ascontiguousarray(weights, np.float32))


def apply_bands(values: Array, bands: Sequence[Band], first_axis: int = 0) -> Floats:
    """Multiply consecutive axes, from `first_axis` on, by one matrix each."""
    result = np.ascontiguousarray(values, np.float32)
    steps = list(enumerate(bands, first_axis))
    # The last axis is the slowest, so it is done while the array is at its smallest.
    if len(bands[-1].starts) > result.shape[steps[-1][0]]:
        steps.reverse()
    for axis, band in steps:
        before, after = result.shape[:axis], result.shape[axis + 1 :]
        source = result.reshape(math.prod(before), result.shape[axis], math.prod(after))
        mixed = np.empty((len(source), len(band.starts), source.shape[2]), np.float32)
        function, count = (mix_rows, len(mixed) * mixed.shape[1]) if after else (mix_values, len(mixed))
        share(function, count, max(source.size, mixed.size), source, band.starts, band.weights, mixed)
        result = mixed.reshape(*before, len(band.starts), *after)
    return result


def block_sums(values: Array, block: int, first_axis: int = 0) -> Floats:
    """Sum over cubes of `block` voxels a side. The last cube of an axis may be cut short."""
    return apply_bands(values, [_summing_band(size, block) for size in values.shape[first_axis:]], first_axis)


def as_volume(values: Array, leading: int = 0) -> Array:
    """View a picture as a volume of one slice, after `leading` axes that are not spatial."""
    return values if values.ndim == leading + 3 else values[*[slice(None)] * leading, None]


@lru_cache(maxsize=64)
def _summing_band(size: int, block: int) -> Band:
    return band_of(1.0 * (np.arange(size) // block == np.arange(-(-size // block))[:, None]))


@borrowing_step
def weighted_sum(rows: Pointer, stride: int, weights: Pointer, count: int, total: Pointer, size: int) -> None:
    """Set `total` to a weighted sum of `count` rows of `size` values, which lie `stride` apart."""
    whole = size - size % (4 * FLOAT_LANES)
    # Four sums at a time hide the latency of each.
    for i in range(0, whole, 4 * FLOAT_LANES):
        a = b = c = d = simd.broadcast(rows, 0)
        for row in range(count):
            at, weight = simd.at(rows, row * stride + i), weights[row]
            a, b = a + simd.load(at, 0) * weight, b + simd.load(at, FLOAT_LANES) * weight
            c, d = c + simd.load(at, 2 * FLOAT_LANES) * weight, d + simd.load(at, 3 * FLOAT_LANES) * weight
        for part, found in enumerate((a, b, c, d)):
            simd.store(total, i + part * FLOAT_LANES, found)
    for i in range(whole, size, FLOAT_LANES):
        a = simd.broadcast(rows, 0)
        for row in range(count):
            a = a + simd.load_some(rows, row * stride + i, size - i) * weights[row]
        simd.store_some(total, i, a, size - i)


@borrowing_kernel
def mix_rows(first: int, last: int, source: Floats, starts: Ints, weights: Floats, result: Floats) -> None:
    (_, length, size), taps = source.shape, weights.shape[1]
    for line in range(first, last):
        outer, position = divmod(line, len(starts))
        rows = simd.at(source, (outer * length + starts[position]) * size)
        weighted_sum(rows, size, simd.at(weights, position * taps), taps, simd.at(result, line * size), size)


@kernel
def mix_values(first: int, last: int, source: Floats, starts: Ints, weights: Floats, result: Floats) -> None:
    """Along the last axis the roles change: a line's values weigh the rows of a strip of the matrix."""
    length, taps, size = source.shape[1], weights.shape[1], len(starts)
    strip = np.empty((length, FLOAT_LANES), np.float32)
    for block in range(first, last, LINES_A_BLOCK):
        for begin in range(0, size, FLOAT_LANES):
            count, low, high = min(FLOAT_LANES, size - begin), length, 0
            for lane in range(count):
                low, high = min(low, starts[begin + lane]), max(high, starts[begin + lane] + taps)
            for row in range(high - low):
                simd.store(strip, row * FLOAT_LANES, 0)
            for lane in range(count):
                for tap in range(taps):
                    strip[starts[begin + lane] - low + tap, lane] = weights[begin + lane, tap]
            for line in range(block, min(block + LINES_A_BLOCK, last)):
                values, total = simd.at(source, line * length + low), simd.at(result, line * size + begin)
                weighted_sum(simd.at(strip, 0), FLOAT_LANES, values, high - low, total, count)
