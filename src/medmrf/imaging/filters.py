"""Separable filters."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.separable import Band, apply_bands, mix_rows, weighted_sum
from medmrf.runtime import simd
from medmrf.runtime.arrays import Array, Bools, Floats
from medmrf.runtime.kernels import kernel
from medmrf.runtime.simd import FLOAT_LANES
from medmrf.runtime.threads import share

# A Gaussian has lost 99.7% of its weight by three deviations.
GAUSSIAN_REACH_SIGMAS = 3.0
# Below this deviation, in voxels, the neighbours' weights are under 0.5%.
NARROWEST_SIGMA = 0.3


def gaussian_taps(sigma: float) -> Floats:
    reach = math.ceil(GAUSSIAN_REACH_SIGMAS * sigma)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return taps / taps.sum()


def smooth(values: Array, sigmas: ArrayLike) -> Floats:
    """Blur with a Gaussian. `sigmas` is in voxels, one for all axes or one each; 0 skips an axis."""
    blurred = np.ascontiguousarray(values, np.float32)
    for axis, sigma in enumerate(np.broadcast_to(np.asarray(sigmas, float), values.ndim)):
        if sigma >= NARROWEST_SIGMA:
            blurred = filter_axis(blurred, gaussian_taps(sigma), axis)
    return blurred


class Gaussian(NamedTuple):
    """What `smooth` would do to volumes of one shape, for kernels. An axis with one weight is skipped."""

    planes: Band
    rows: Band
    taps: Floats


@lru_cache(maxsize=256)
def gaussian_for(shape: tuple[int, ...], sigmas: tuple[float, ...]) -> Gaussian:
    """A picture counts as a volume of one slice."""
    z, y, x = (
        gaussian_taps(sigma) if sigma >= NARROWEST_SIGMA else np.ones(1) for sigma in (0, *sigmas)[-3:]
    )
    bands = (_filtering_band(tuple(taps), size) for taps, size in zip((z, y), (1, *shape)[-3:], strict=False))
    return Gaussian(next(bands), next(bands), x.astype(np.float32))


@kernel
def smooth_into(volume: Floats, gaussian: Gaussian, result: Floats) -> None:
    """`result` may be `volume` itself."""
    (depth, height, width), (planes, rows, taps), zero = volume.shape, gaussian, simd.as_index(0)
    source, mixed = volume, np.empty_like(volume)
    if planes.weights.shape[1] > 1:
        source, flat = np.empty_like(volume), (1, depth, height * width)
        mix_rows(zero, depth, volume.reshape(flat), planes.starts, planes.weights, source.reshape(flat))
    mix_rows(zero, depth * height, source, rows.starts, rows.weights, mixed)
    lines = depth * height, width
    _filter_along(zero, depth * height, mixed.reshape(lines), zero + 1, taps, result.reshape(lines))


def dilated(mask: Bools, reach: ArrayLike) -> Bools:
    """Return the voxels that have one of the mask in a box that reaches so far along each axis."""
    counts: Array = mask
    for axis, voxels in enumerate(np.broadcast_to(reach, mask.ndim) * bool(mask.size)):
        counts = filter_axis(counts, np.ones(2 * voxels + 1), axis) if voxels else counts
    return counts > 0


def filter_axis(values: Array, taps: ArrayLike, axis: int) -> Floats:
    """Correlate with an odd number of taps along one axis, repeating the values at the edges."""
    source, weights = np.ascontiguousarray(values, np.float32), np.array(taps, np.float32)
    length, inner = source.shape[axis], math.prod(source.shape[axis + 1 :])
    if inner >= FLOAT_LANES:
        return apply_bands(source, [_filtering_band(tuple(weights.tolist()), length)], axis)
    lines = source.reshape(-1, length * inner)
    result = np.empty_like(lines)
    share(_filter_along, len(lines), source.size, lines, inner, weights, result)
    return result.reshape(source.shape)


@lru_cache(maxsize=256)
def _filtering_band(taps: tuple[float, ...], size: int) -> Band:
    rows, width = np.arange(size)[:, None], min(len(taps), size)
    columns = np.clip(rows + np.arange(len(taps)) - len(taps) // 2, 0, size - 1)
    starts = np.minimum(columns[:, :1], size - width)
    weights = np.bincount((rows * width + columns - starts).ravel(), np.tile(taps, size), size * width)
    return Band(starts.ravel(), weights.astype(np.float32).reshape(size, width))


@kernel
def _filter_along(first: int, last: int, lines: Floats, inner: int, taps: Floats, result: Floats) -> None:
    """Add shifted copies of each padded line, where the rows across it are too short to fill vectors."""
    margin, size = len(taps) // 2 * inner, lines.shape[1]
    # Several lines are padded before any is read, since a load waits long for the stores that it overlaps.
    padded = np.empty((8, size + 2 * margin), np.float32)
    for batch in range(first, last, len(padded)):
        count = min(len(padded), last - batch)
        for line in range(count):
            for i in range(0, size, FLOAT_LANES):
                some = simd.load_some(lines, (batch + line) * size + i, size - i)
                simd.store_some(padded, line * padded.shape[1] + margin + i, some, size - i)
            for member in range(inner):
                low, high = lines[batch + line, member], lines[batch + line, size - inner + member]
                for i in range(member, margin, inner):
                    padded[line, i], padded[line, margin + size + i] = low, high
        for line in range(count):
            source, total = simd.at(padded, line * padded.shape[1]), simd.at(result, (batch + line) * size)
            weighted_sum(source, inner, simd.at(taps, 0), len(taps), total, size)
