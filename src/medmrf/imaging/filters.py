"""Separable filters."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.separable import Band, apply_bands, weighted_sum
from medmrf.runtime import simd
from medmrf.runtime.arrays import Array, Bools, Floats, Ints
from medmrf.runtime.kernels import kernel, shared_formula
from medmrf.runtime.simd import FLOAT_LANES
from medmrf.runtime.threads import share

# A Gaussian has lost 99.7% of its weight by three deviations.
GAUSSIAN_REACH_SIGMAS = 3.0
# Below this deviation, in voxels, the neighbours' weights are under 0.5%.
NARROWEST_SIGMA = 0.3


@shared_formula
def gaussian_taps(sigma: float) -> Floats:
    reach, total = math.ceil(GAUSSIAN_REACH_SIGMAS * sigma), 0.0
    taps = np.empty(2 * reach + 1, np.float32)
    for i in range(len(taps)):
        total += math.exp(-0.5 * ((i - reach) / sigma) ** 2)
    for i in range(len(taps)):
        taps[i] = math.exp(-0.5 * ((i - reach) / sigma) ** 2) / total
    return taps


def smooth(values: Array, sigmas: ArrayLike) -> Floats:
    """Blur with a Gaussian. `sigmas` is in voxels, one for all axes or one each; 0 skips an axis."""
    blurred = np.ascontiguousarray(values, np.float32)
    for axis, sigma in enumerate(np.broadcast_to(np.asarray(sigmas, float), values.ndim)):
        if sigma >= NARROWEST_SIGMA:
            blurred = filter_axis(blurred, gaussian_taps(sigma), axis)
    return blurred


@kernel
def smooth_in_place(values: Floats, shape: Ints, sigma: float, spacing: Floats) -> None:
    """Do `smooth` for kernels, on a flattened array. `sigma` is in the units of `spacing`."""
    inner = simd.as_index(1)
    for axis in range(-1, -1 - len(spacing), -1):
        size, deviation = shape[axis] * inner, sigma / spacing[axis]
        if deviation >= NARROWEST_SIGMA:
            _filter_along(
                simd.as_index(0), len(values) // size, values, size, inner, gaussian_taps(deviation), values
            )
        inner = size


def dilated(mask: Bools, reach: ArrayLike) -> Bools:
    """Return the voxels that have one of the mask in a box that reaches so far along each axis."""
    grown = np.array(mask, bool)
    for axis, voxels in enumerate(np.broadcast_to(reach, mask.ndim)):
        lines = np.moveaxis(grown, axis, 0)
        for _ in range(min(voxels, len(lines))):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
    return grown


def filter_axis(values: Array, taps: ArrayLike, axis: int) -> Floats:
    """Correlate with an odd number of taps along one axis, repeating the values at the edges."""
    source, weights = np.ascontiguousarray(values, np.float32), np.array(taps, np.float32)
    length, inner = source.shape[axis], math.prod(source.shape[axis + 1 :])
    if inner >= FLOAT_LANES:
        return apply_bands(source, [_filtering_band(tuple(weights.tolist()), length)], axis)
    result, size = np.empty_like(source), length * inner
    share(
        _filter_along, source.size // size, source.size, source.ravel(), size, inner, weights, result.ravel()
    )
    return result


@lru_cache(maxsize=256)
def _filtering_band(taps: tuple[float, ...], size: int) -> Band:
    rows, width = np.arange(size)[:, None], min(len(taps), size)
    columns = np.clip(rows + np.arange(len(taps)) - len(taps) // 2, 0, size - 1)
    starts = np.minimum(columns[:, :1], size - width)
    weights = np.bincount((rows * width + columns - starts).ravel(), np.tile(taps, size), size * width)
    return Band(starts.ravel(), weights.astype(np.float32).reshape(size, width))


@kernel
def _filter_along(
    first: int, last: int, lines: Floats, size: int, inner: int, taps: Floats, result: Floats
) -> None:
    """Add shifted copies of each padded line of `size` values, in which neighbours lie `inner` apart."""
    simd.keep_compact()
    margin = len(taps) // 2 * inner
    # Several lines are padded before any is read, since a load waits long for the stores that it overlaps.
    padded = np.empty((min(max(last - first, 1), 8), size + 2 * margin), np.float32)
    for batch in range(first, last, len(padded)):
        count = min(len(padded), last - batch)
        for line in range(count):
            for i in range(0, size, FLOAT_LANES):
                some = simd.load_some(lines, (batch + line) * size + i, size - i)
                simd.store_some(padded, line * padded.shape[1] + margin + i, some, size - i)
            own, copy = simd.at(lines, (batch + line) * size), simd.at(padded, line * padded.shape[1])
            for i in range(0, margin, inner):
                for member in range(inner):
                    copy[i + member] = own[member]
                    copy[margin + size + i + member] = own[size - inner + member]
        for line in range(count):
            source, total = simd.at(padded, line * padded.shape[1]), simd.at(result, (batch + line) * size)
            weighted_sum(source, inner, simd.at(taps, 0), len(taps), total, size)
