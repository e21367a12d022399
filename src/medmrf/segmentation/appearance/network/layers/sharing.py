"""One convolution on several threads, for computers with more cores than a step has patches.

Each thread writes results of its own, in whole blocks, so the sums are those of one thread.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.segmentation.appearance.network.layers import matrix_multiplication as kernels
from medmrf.segmentation.appearance.network.layers.layout import Layout

# A smaller part of a layer takes little longer than waking a thread for it.
LEAST_MULTIPLICATIONS = 30_000_000
MOST_HELPERS = 256


@cache
def _helpers(process_id: int) -> ThreadPoolExecutor:
    # A pool of their own, since the callers are the workers of the usual one.
    return ThreadPoolExecutor(MOST_HELPERS, "medmrf-layer")


def _share(work: Callable[[int, int], None], count: int, multiplications: int, threads: int) -> None:
    parts = min(threads, count, multiplications // LEAST_MULTIPLICATIONS + 1)
    own, *others = pairwise(count * part // parts for part in range(parts + 1))
    pending = [_helpers(os.getpid()).submit(work, *span) for span in others]
    work(*own)
    for one in pending:
        one.result()


def convolve(
    source: Array,
    runs: Ints,
    weights: Array,
    bias: Floats,
    slope: float,
    result: Floats,
    layout: Layout,
    threads: int,
) -> None:
    starts = range(layout.first, layout.last, kernels.RESULTS_A_BLOCK)

    def work(first: int, last: int) -> None:
        end = starts[last] if last < len(starts) else layout.last
        kernels.convolve(source, runs, weights, bias, slope, result, starts[first], end)

    _share(work, len(starts), weights.size * len(result), threads)


def add_weight_gradient(
    source: Array, runs: Ints, result_gradient: Array, gradient: Floats, span: tuple[int, int], threads: int
) -> None:
    def work(first: int, last: int) -> None:
        kernels.add_weight_gradient(source, runs[first:last], result_gradient, gradient[first:last], *span)

    _share(work, len(runs), gradient.size * len(source), threads)
