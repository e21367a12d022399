"""Linear maps that act on each axis of an array in turn, and may change its length."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from medmrf.imaging.filters import share
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.kernels import finite_kernel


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
    # The last axis cannot be vectorised, so it is done while the array is at its smallest.
    if len(bands[-1].starts) > result.shape[steps[-1][0]]:
        steps.reverse()
    for axis, band in steps:
        before, after = result.shape[:axis], result.shape[axis + 1 :]
        source = result.reshape(math.prod(before), result.shape[axis], -1)
        mixed = np.empty((len(source), len(band.starts), source.shape[2]), np.float32)
        function, count = (_mix_rows, len(mixed) * mixed.shape[1]) if after else (_mix_values, len(mixed))
        share(function, count, max(source.size, mixed.size), source, band.starts, band.weights, mixed)
        result = mixed.reshape(*before, -1, *after)
    return result


def block_sums(values: Array, block: int, first_axis: int = 0) -> Floats:
    """Sum over cubes of `block` voxels a side. The last cube of an axis may be cut short."""
    return apply_bands(values, [_summing_band(size, block) for size in values.shape[first_axis:]], first_axis)


def as_volume(values: Array, leading: int = 0) -> Array:
    """View a picture as a volume of one slice, after `leading` axes that are not spatial."""
    return values if values.ndim == leading + 3 else np.expand_dims(values, leading)


@lru_cache(maxsize=64)
def _summing_band(size: int, block: int) -> Band:
    return band_of(1.0 * (np.arange(size) // block == np.arange(-(-size // block))[:, None]))


@finite_kernel
def _mix_rows(first: int, last: int, source: Floats, starts: Ints, weights: Floats, result: Floats) -> None:
    width = weights.shape[1]
    for line in range(first, last):
        outer, position = divmod(line, len(starts))
        total, start = result[outer, position], starts[position]
        for i in range(len(total)):
            total[i] = 0
        # Four rows at a time, the width of a cubic spline, so that the total is rarely read back.
        for tap in range(0, width - 3, 4):
            a, b = source[outer, start + tap], source[outer, start + tap + 1]
            c, d = source[outer, start + tap + 2], source[outer, start + tap + 3]
            wa, wb = weights[position, tap], weights[position, tap + 1]
            wc, wd = weights[position, tap + 2], weights[position, tap + 3]
            for i in range(len(total)):
                total[i] += wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]
        for tap in range(width - width % 4, width):
            a, wa = source[outer, start + tap], weights[position, tap]
            for i in range(len(total)):
                total[i] += wa * a[i]


@finite_kernel
def _mix_values(first: int, last: int, source: Floats, starts: Ints, weights: Floats, result: Floats) -> None:
    for outer in range(first, last):
        for position in range(len(starts)):
            result[outer, position, 0] = 0
        for tap in range(weights.shape[1]):
            for position in range(len(starts)):
                value = source[outer, np.uint64(starts[position] + tap), 0]
                result[outer, position, 0] += weights[position, tap] * value
