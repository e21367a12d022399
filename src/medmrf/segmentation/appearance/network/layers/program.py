"""A pass through the network as a table of kernel calls, which one kernel makes.

Called one by one from Python, they would keep threads waiting for the interpreter's lock. On computers with
more cores than a step has patches, large calls are split. Each part writes results of its own, in whole
blocks, so the sums are those of one thread.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.kernels import kernel
from medmrf.runtime.threads import even_spans
from medmrf.segmentation.appearance.network.layers import elementwise, precision
from medmrf.segmentation.appearance.network.layers import matrix_multiplication as products
from medmrf.segmentation.appearance.network.layers.layout import Layout, aligned_zeros
from medmrf.segmentation.appearance.network.layers.tables import matrix_of, stack_of, table_of, vector_of

CONVOLVE, ROUND, CLEAR_ROWS, POOL, UNPOOL, RELU_GRADIENT, PAIR, WEIGHT_GRADIENT = range(8)
# A smaller part of a layer takes little longer than waking a thread for it.
LEAST_MULTIPLICATIONS = 30_000_000
MOST_HELPERS = 256


@cache
def _helpers(process_id: int) -> ThreadPoolExecutor:
    # A pool of their own, since the callers are the workers of the usual one.
    return ThreadPoolExecutor(MOST_HELPERS, "medmrf-layer")


class Program:
    """Records calls, with the addresses of their arrays, and then makes them as often as it is `run`.

    Operands lie in `scratch`, which programs of one thread may share.
    """

    def __init__(self, is_bfloat16: bool, threads: int, scratch: dict[int, Array]) -> None:
        self._word, self._threads, self._scratch = np.uint32 if is_bfloat16 else np.float32, threads, scratch
        self._stages: list[list[list[tuple]]] = [[[]]]  # each with its parts, which run side by side

    def add(self, *call: Any) -> None:
        self._stages[-1][0].append(call)

    def convolve(
        self,
        source: Floats,
        runs: Ints,
        weights: Array,
        bias: Floats,
        slope: float,
        result: Floats,
        layout: Layout,
    ) -> None:
        words: Array = source
        if self._word is np.uint32:
            words = self._words(0, len(source), source.shape[1] // 2)
            self.add(ROUND, source.ravel(), words.view(np.uint16).ravel())
        starts = [*range(layout.first, layout.last, products.RESULTS_A_BLOCK), layout.last]
        spans = self._spans(len(starts) - 1, weights.size * len(result))
        self._add_parts(
            [(CONVOLVE, words, runs, weights, bias, slope, result, starts[a], starts[b]) for a, b in spans]
        )

    def add_weight_gradient(
        self, source: Floats, runs: Ints, result_gradient: Floats, gradient: Floats, layout: Layout
    ) -> None:
        operands, last = [source, result_gradient], layout.last
        if self._word is np.uint32:
            # A position is paired with the one half the list further on, so that neighbours stay neighbours.
            half = (layout.last - layout.first) // 2
            for slot, features in enumerate(operands):
                operands[slot] = self._words(slot, layout.size - half, features.shape[1])
                self.add(PAIR, features[:-half].ravel(), features[half:].ravel(), operands[slot].ravel())
            last -= half
        (left, right), spans = operands, self._spans(len(runs), gradient.size * len(source))
        self._add_parts(
            [(WEIGHT_GRADIENT, left, runs[a:b], right, gradient[a:b], layout.first, last) for a, b in spans]
        )

    def run(self) -> None:
        for own, *others in self._tables:
            pending = [_helpers(os.getpid()).submit(self._make, table) for table in others]
            self._make(own)
            for one in pending:
                one.result()

    @cached_property
    def _make(self) -> Any:
        """Predicting compiles none of the gradients' kernels."""
        last = max(call[0] for stage in self._stages for part in stage for call in part)
        return partial(_run_forwards if last < RELU_GRADIENT else _run_backwards, np.empty(0, self._word))

    @cached_property
    def _tables(self) -> list[list[Floats]]:
        return [[table_of(part) for part in stage] for stage in self._stages]

    def _spans(self, count: int, multiplications: int) -> list[tuple[int, int]]:
        return even_spans(count, min(self._threads, multiplications // LEAST_MULTIPLICATIONS + 1))

    def _add_parts(self, calls: Sequence[tuple]) -> None:
        if len(calls) == 1:
            self.add(*calls[0])
        else:
            self._stages += [[[call] for call in calls], [[]]]

    def _words(self, slot: int, rows: int, columns: int) -> Array:
        if len(self._scratch.get(slot, ())) < rows * columns:
            self._scratch[slot] = aligned_zeros(rows * columns).view(np.uint32)
        return self._scratch[slot][: rows * columns].reshape(rows, columns)


@kernel
def _run_forwards(like: Array, table: Floats) -> None:
    """`like` has the type of the operands' words."""
    word, real, index = like.dtype, np.float32, np.intp
    for call in table:
        name, a, b, c, d, e, f = int(call[0, 0]), call[1], call[2], call[3], call[4], call[5], call[6]
        if name == CONVOLVE:
            operands, span = (matrix_of(a, word), vector_of(b, index), stack_of(c, word)), call[7:, 0]
            products.convolve(
                *operands, vector_of(d, real), e[0], matrix_of(f, real), int(span[0]), int(span[1])
            )
        elif name == ROUND:
            precision.round_to_halves(vector_of(a, np.uint32), vector_of(b, np.uint16))
        elif name == CLEAR_ROWS:
            elementwise.clear_rows(matrix_of(a, real), vector_of(b, index))
        else:
            family = matrix_of(a, real), matrix_of(b, index), matrix_of(c, real), vector_of(d, index), e[0]
            if name == POOL:
                elementwise.pool(*family)
            else:
                elementwise.unpool(*family, matrix_of(f, real))


@kernel
def _run_backwards(like: Array, table: Floats) -> None:
    word, real = like.dtype, np.float32
    for number, call in enumerate(table):
        name, a, b, c, d, e, f = int(call[0, 0]), call[1], call[2], call[3], call[4], call[5], call[6]
        if name == WEIGHT_GRADIENT:
            operands = matrix_of(a, word), vector_of(b, np.intp), matrix_of(c, word)
            products.add_weight_gradient(*operands, stack_of(d, real), int(e[0]), int(f[0]))
        elif name == PAIR:
            precision.pair(vector_of(a, np.uint32), vector_of(b, np.uint32), vector_of(c, np.uint32))
        elif name == RELU_GRADIENT:
            elementwise.leaky_relu_gradient(matrix_of(a, real), b[0], matrix_of(c, real), vector_of(d, real))
        else:
            _run_forwards(like, table[number : number + 1])
