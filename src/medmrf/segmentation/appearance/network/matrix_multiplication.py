"""The matrix multiplications that a convolution and its gradients come down to.

Nearly all training time is spent in one loop: a tile of the result stays in vector registers while
products are added to it. Numba cannot keep such a tile in registers, so that loop is written as LLVM
instructions. They name no instruction set, and LLVM splits the vectors to fit the machine.
"""

from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import inline_kernel, kernel

SIMD_WIDTH = 16  # floats in a vector; channel counts are multiples of it
_FEATURES = vars(numba.config)["CPU_FEATURES"]  # set where code is compiled for another processor
_HAS_WIDE_REGISTERS = "+avx512f" in (
    binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES
)
# A tile has enough sums to hide the latency of a product, and leaves registers for the operands.
TILE_ROWS, TILE_VECTORS = (8, 2) if _HAS_WIDE_REGISTERS else (6, 1)
LEFT_OVER_ROWS = 2  # rows past the last whole tile go in pairs
# The positions whose inputs and gradients stay in the cache while all weights visit them.
POSITIONS_A_BLOCK = 128
# And those that share each strip of weights while it is in the nearest cache.
RESULTS_A_BLOCK = 24


def _tile_adder(rows: int, vectors: int) -> Any:
    """Make `add(a, a_row, a_step, b, b_step, length, initial, initial_row, c, c_row)`, which computes

    c[m, n] = initial[m, n] + Σ_k a[m, k] b[k, n] on one tile. Operands are addresses of float32, and
    strides are counted in floats.
    """

    @intrinsic
    def add(typing, a, a_row, a_step, b, b_step, length, initial, initial_row, c, c_row):  # type: ignore[no-untyped-def]
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            a, a_row, a_step, b, b_step, length, initial, initial_row, c, c_row = arguments
            vector = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
            lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), SIMD_WIDTH), None)
            fused = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{SIMD_WIDTH}f32"
            )

            def scalar_at(address: Any, *offsets: Any) -> Any:
                pointer = builder.inttoptr(address, ir.FloatType().as_pointer())
                for offset in offsets:
                    pointer = builder.gep(pointer, [offset])
                return pointer

            def vector_at(address: Any, offset: Any, column: int) -> Any:
                pointer = scalar_at(address, offset, offset.type(column * SIMD_WIDTH))
                return builder.bitcast(pointer, vector.as_pointer())

            def times(stride: Any, row: int) -> Any:
                return builder.mul(stride, stride.type(row))

            sums = {
                (m, n): cgutils.alloca_once_value(
                    builder, builder.load(vector_at(initial, times(initial_row, m), n), align=4)
                )
                for m in range(rows)
                for n in range(vectors)
            }
            with cgutils.for_range(builder, length) as loop:
                along_a, along_b = builder.mul(loop.index, a_step), builder.mul(loop.index, b_step)
                right = [builder.load(vector_at(b, along_b, n), align=4) for n in range(vectors)]
                for m in range(rows):
                    left = builder.load(scalar_at(a, along_a, times(a_row, m)))
                    left = builder.insert_element(vector(None), left, ir.IntType(32)(0))
                    left = builder.shuffle_vector(left, left, lane_zero)
                    for n in range(vectors):
                        total = builder.call(fused, [left, right[n], builder.load(sums[m, n])])
                        builder.store(total, sums[m, n])
            for (m, n), total in sums.items():
                builder.store(builder.load(total), vector_at(c, times(c_row, m), n), align=4)

        return numba.void(*[numba.intp] * 10), generate

    return add


_add_wide_tile, _add_narrow_tile = _tile_adder(TILE_ROWS, TILE_VECTORS), _tile_adder(TILE_ROWS, 1)
_add_left_over_tile = _tile_adder(LEFT_OVER_ROWS, 1)


@inline_kernel
def _add_rows(
    a: int,
    a_row: int,
    a_step: int,
    b: int,
    length: int,
    initial: int,
    initial_row: int,
    c: int,
    width: int,
    rows: int,
) -> None:
    """Compute `rows` whole rows of the product, an even number, where b and c have `width` columns."""
    column = 0
    while column < width:
        is_wide = column + TILE_VECTORS * SIMD_WIDTH <= width and rows % TILE_ROWS == 0
        row = 0
        while row < rows:
            left, right = a + 4 * row * a_row, b + 4 * column
            start, end = initial + 4 * (row * initial_row + column), c + 4 * (row * width + column)
            if row + TILE_ROWS > rows:
                _add_left_over_tile(left, a_row, a_step, right, width, length, start, initial_row, end, width)
                row += LEFT_OVER_ROWS
                continue
            if is_wide:
                _add_wide_tile(left, a_row, a_step, right, width, length, start, initial_row, end, width)
            else:
                _add_narrow_tile(left, a_row, a_step, right, width, length, start, initial_row, end, width)
            row += TILE_ROWS
        column += TILE_VECTORS * SIMD_WIDTH if is_wide else SIMD_WIDTH


@inline_kernel
def _address(array: Floats) -> Any:
    return numba.intp(array.ctypes.data)


@kernel
def convolve(
    source: Floats, runs: Ints, weights: Floats, bias: Floats, result: Floats, first: int, last: int
) -> None:
    """Set result[p] = bias + Σ_r source[p + runs[r] :].ravel()[:K] @ weights[r] for p in first..last.

    With channels last, the taps along the last axis are one contiguous run of K values. An empty
    `bias` adds to `result` instead.
    """
    channels, (_, length, width) = source.shape[1], weights.shape
    for position in range(first, last, RESULTS_A_BLOCK):
        count = min(RESULTS_A_BLOCK, last - position)
        c = _address(result) + 4 * position * width
        for run in range(len(runs)):
            a = _address(source) + 4 * (position + runs[run]) * channels
            b = _address(weights) + 4 * run * length * width
            initial, initial_row = (_address(bias), 0) if run == 0 and len(bias) else (c, width)
            _add_rows(a, channels, 1, b, length, initial, initial_row, c, width, count)


@kernel
def add_weight_gradient(
    source: Floats, runs: Ints, result_gradient: Floats, gradient: Floats, first: int, last: int
) -> None:
    """Add to `gradient` that of `convolve` with respect to its weights."""
    channels, (_, length, width) = source.shape[1], gradient.shape
    for position in range(first, last, POSITIONS_A_BLOCK):
        count = min(POSITIONS_A_BLOCK, last - position)
        b = _address(result_gradient) + 4 * position * width
        for run in range(len(runs)):
            a = _address(source) + 4 * (position + runs[run]) * channels
            c = _address(gradient) + 4 * run * length * width
            _add_rows(a, 1, channels, b, count, c, width, c, width, length)
