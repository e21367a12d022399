"""Separable filters."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.kernels import finite_kernel
from medmrf.runtime.threads import split_range

# A Gaussian has lost 99.7% of its weight by three deviations.
GAUSSIAN_REACH_SIGMAS = 3.0
# Below this deviation, in voxels, the neighbours' weights are under 0.5%.
NARROWEST_SIGMA = 0.3
# Handing work to another thread takes about as long as filtering this many values.
FEWEST_VALUES_TO_SHARE = 100_000


def share(function: Callable[..., object], count: int, size: int, *arguments: object) -> None:
    """Call `split_range`, unless work on `size` values is too little to hand over."""
    if size < FEWEST_VALUES_TO_SHARE:
        function(0, count, *arguments)
    else:
        split_range(function, count, *arguments)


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


def filter_axis(values: Array, taps: ArrayLike, axis: int) -> Floats:
    """Correlate with an odd number of taps along one axis, repeating the values at the edges."""
    source = np.ascontiguousarray(values, np.float32)
    weights = np.array(taps, np.float32)
    result = np.empty_like(source)
    lines = (math.prod(source.shape[:axis]), source.shape[axis], -1)
    arguments = source.reshape(lines), weights, result.reshape(lines)
    outer, length, inner = arguments[0].shape
    function, count = (_filter_along, outer) if inner < 32 else (_filter_across, outer * length)
    share(function, count, source.size, *arguments)
    return result


@finite_kernel
def _filter_across(first: int, last: int, source: Floats, taps: Floats, result: Floats) -> None:
    """Add whole rows, where the rows are long enough to fill vectors."""
    length, reach = source.shape[1], len(taps) // 2
    for line in range(first, last):
        outer, position = divmod(line, length)
        total = result[outer, position]
        for i in range(len(total)):
            total[i] = 0
        for tap in range(len(taps)):
            row, weight = source[outer, min(max(position + tap - reach, 0), length - 1)], taps[tap]
            for i in range(len(total)):
                total[i] += weight * row[i]


@finite_kernel
def _filter_along(first: int, last: int, source: Floats, taps: Floats, result: Floats) -> None:
    """Add shifted copies of one padded line."""
    _, length, inner = source.shape
    margin, size = len(taps) // 2 * inner, length * inner
    padded = np.empty(size + 2 * margin, np.float32)
    middle = padded[margin:]
    for outer in range(first, last):
        line, total = source[outer].reshape(size), result[outer].reshape(size)
        for i in range(size):
            middle[i] = line[i]
            total[i] = 0
        for i in range(margin):
            padded[i] = line[i % inner]
            middle[size + i] = line[size - inner + i % inner]
        for tap in range(len(taps)):
            shifted, weight = padded[tap * inner :], taps[tap]
            for i in range(size):
                total[i] += weight * shifted[i]
