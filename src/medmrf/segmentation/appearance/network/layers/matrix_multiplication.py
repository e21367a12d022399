"""The matrix multiplications that a convolution and its gradients come down to.

Most training time is spent in one loop: a tile of the result stays in vector registers while products are
added to it. Numba cannot keep such a tile in registers, so that loop is written as LLVM instructions, whose
vectors LLVM splits to fit the machine.

An operand is an array of 32-bit words. As float32, a word is one factor. As uint32, it is two bfloat16
factors that follow each other in the sum, and one instruction adds both products. Sums are always float32.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.extending import intrinsic

from medmrf.runtime import simd
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.kernels import inline_kernel, kernel

SIMD_WIDTH = simd.FLOAT_LANES  # channel counts are multiples of it
_CONFIG = vars(numba.config)  # names a processor where code is compiled for another one
_FEATURES = _CONFIG["CPU_FEATURES"]
_FEATURES = binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES
# Intel's instruction takes as long as the two float32 ones that it replaces, or longer.
HAS_FAST_BFLOAT16 = "+avx512bf16" in _FEATURES and "znver" in (
    _CONFIG["CPU_NAME"] or binding.get_host_cpu_name()
)
TRAINING_WORD = numba.uint32 if HAS_FAST_BFLOAT16 else numba.float32  # as `usual_kernels.json` names it
# A tile has enough sums to hide the latency of a product, and leaves registers for the operands.
TILE_ROWS, TILE_VECTORS = (8, 2) if "+avx512f" in _FEATURES else (6, 1)
LEFT_OVER_ROWS = 2  # rows past the last whole tile go in pairs
# The positions whose inputs and gradients stay in the cache while all weights visit them.
POSITIONS_A_BLOCK = 120
# And those that share each strip of weights while it is in the nearest cache.
RESULTS_A_BLOCK = 24

_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, SIMD_WIDTH)


class _Bfloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_Bfloat(), 2 * SIMD_WIDTH)


def _multiply_add(builder: Any, are_pairs: bool, left: Any, right: Any, total: Any) -> Any:
    name, operands = f"llvm.fmuladd.v{SIMD_WIDTH}f32", [left, right, total]
    if are_pairs:
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        operands = [total, builder.bitcast(left, _PAIRS), builder.bitcast(right, _PAIRS)]
    return simd.call(builder, name, _VECTOR, *operands)


def _repeat(
    builder: Any, count: Any, stride: int, sums: list[Any], body: Callable[[Any, list[Any]], list[Any]]
) -> list[Any]:
    """Emit `for index in range(0, count, stride): sums = body(index, sums)`, for a positive count."""
    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    starts = [count.type(0), *sums]
    carried = [builder.phi(start.type) for start in starts]
    ends = [builder.add(carried[0], count.type(stride)), *body(carried[0], carried[1:])]
    for value, start, end in zip(carried, starts, ends, strict=True):
        value.add_incoming(start, before)
        value.add_incoming(end, builder.block)
    builder.cbranch(builder.icmp_signed("<", ends[0], count), loop, after)
    builder.position_at_end(after)
    return ends[1:]


def _tile_adder(rows: int, vectors: int) -> Any:
    """Make the function that computes, on one tile, c = leaky ReLU of

        initial[m, n] + Σ_r Σ_k a[runs[r] * a_run + m * a_row + k * a_step] * b[r, k, n]

    Operands are addresses, and strides are counted in words. `like` is an array of the words' type.
    """

    @intrinsic
    def add(typing, like, a, strides, runs, run_count, length, b, initial, initial_row, c, width, slope):  # type: ignore[no-untyped-def]
        are_pairs = like.dtype == numba.uint32
        # Their product takes longer, so a narrow tile sums its even and odd terms apart.
        chains = 2 if are_pairs and vectors == 1 else 1

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            _, a, strides, runs, run_count, length, b, initial, initial_row, c, width, slope = arguments
            a_run, a_row, a_step = (builder.extract_value(strides, axis) for axis in range(3))
            places = [(m, n) for m in range(rows) for n in range(vectors)]

            def at(address: Any, *terms: tuple[Any, Any], kind: Any = _FLOAT) -> Any:
                pointer = builder.inttoptr(address, kind.as_pointer())
                for stride, count in terms:
                    count = stride.type(count) if isinstance(count, int) else count
                    pointer = builder.gep(pointer, [builder.mul(stride, count)])
                return pointer

            def vector_at(address: Any, column: int, *terms: tuple[Any, Any]) -> Any:
                pointer = at(address, *terms, (width.type(SIMD_WIDTH), column))
                return builder.bitcast(pointer, _VECTOR.as_pointer())

            def add_run(run: Any, sums: list[Any]) -> list[Any]:
                offset = builder.load(at(runs, (run.type(1), run), kind=run.type))

                def add_terms(k: Any, sums: list[Any]) -> list[Any]:
                    added: list[Any] = []
                    for chain in range(chains):
                        along_b = (builder.mul(width, length), run), (width, k), (width, chain)
                        right = [builder.load(vector_at(b, n, *along_b), align=4) for n in range(vectors)]
                        for m in range(rows):
                            word = at(a, (a_run, offset), (a_row, m), (a_step, k), (a_step, chain))
                            left = simd.splat(builder, builder.load(word), SIMD_WIDTH)
                            for column in right:
                                added += [_multiply_add(builder, are_pairs, left, column, sums[len(added)])]
                    return added

                return _repeat(builder, length, chains, sums, add_terms)

            sums = [builder.load(vector_at(initial, n, (initial_row, m)), align=4) for m, n in places]
            sums = _repeat(builder, run_count, 1, sums + [_VECTOR(None)] * len(sums) * (chains - 1), add_run)
            for place, (m, n) in enumerate(places):
                total = builder.fadd(*sums[place :: len(places)]) if chains == 2 else sums[place]
                leaked = builder.fmul(total, simd.splat(builder, slope, SIMD_WIDTH))
                result = builder.select(builder.fcmp_ordered(">", total, leaked), total, leaked)
                builder.store(result, vector_at(c, n, (width, m)), align=4)

        return numba.void(like, numba.intp, strides, *[numba.intp] * 8, numba.float32), generate

    return add


_add_wide_tile, _add_narrow_tile = _tile_adder(TILE_ROWS, TILE_VECTORS), _tile_adder(TILE_ROWS, 1)
_add_left_over_tile = _tile_adder(LEFT_OVER_ROWS, 1)


@inline_kernel
def _add_rows(
    like: Array,
    a: int,
    strides: tuple[int, int, int],
    runs: Ints,
    length: int,
    b: int,
    initial: int,
    initial_row: int,
    c: int,
    shape: tuple[int, int],
    slope: float,
) -> None:
    """Compute a block of the result that has whole rows, and an even number of them."""
    (rows, width), offsets, count, column = shape, _address(runs), len(runs), 0
    while column < width:
        is_wide = column + TILE_VECTORS * SIMD_WIDTH <= width and rows % TILE_ROWS == 0
        row = 0
        while row < rows:
            x, y = a + 4 * row * strides[1], b + 4 * column
            start, end = initial + 4 * (row * initial_row + column), c + 4 * (row * width + column)
            if row + TILE_ROWS > rows:
                _add_left_over_tile(
                    like, x, strides, offsets, count, length, y, start, initial_row, end, width, slope
                )
                row += LEFT_OVER_ROWS
                continue
            if is_wide:
                _add_wide_tile(
                    like, x, strides, offsets, count, length, y, start, initial_row, end, width, slope
                )
            else:
                _add_narrow_tile(
                    like, x, strides, offsets, count, length, y, start, initial_row, end, width, slope
                )
            row += TILE_ROWS
        column += TILE_VECTORS * SIMD_WIDTH if is_wide else SIMD_WIDTH


@inline_kernel
def _address(array: Array) -> Any:
    return numba.intp(array.ctypes.data)


@kernel
def convolve(
    source: Array,
    runs: Ints,
    weights: Array,
    bias: Floats,
    slope: float,
    result: Floats,
    first: int,
    last: int,
) -> None:
    """Set result[p] = bias + Σ_r source[p + runs[r] :].ravel()[:K] @ weights[r] for p in first..last.

    With channels last, the taps along the last axis are one contiguous run of K words. An empty `bias`
    adds to `result` instead. Negative results are multiplied by `slope`, from 0 to 1.
    """
    words, (_, length, width) = source.shape[1], weights.shape
    for position in range(first, last, RESULTS_A_BLOCK):
        a, c = _address(source) + 4 * position * words, _address(result) + 4 * position * width
        initial, initial_row = (_address(bias), 0) if len(bias) else (c, width)
        shape = min(RESULTS_A_BLOCK, last - position), width
        _add_rows(
            source,
            a,
            (words, words, 1),
            runs,
            length,
            _address(weights),
            initial,
            initial_row,
            c,
            shape,
            slope,
        )


@kernel
def add_weight_gradient(
    source: Array, runs: Ints, result_gradient: Array, gradient: Floats, first: int, last: int
) -> None:
    """Add to `gradient` that of `convolve` with respect to its weights. Here the sum is over positions."""
    channels, (_, length, width) = source.shape[1], gradient.shape
    for position in range(first, last, POSITIONS_A_BLOCK):
        count, strides = min(POSITIONS_A_BLOCK, last - position), (channels, 1, channels)
        a, b = _address(source) + 4 * position * channels, _address(result_gradient) + 4 * position * width
        for run in range(len(runs)):
            c = _address(gradient) + 4 * run * length * width
            _add_rows(source, a, strides, runs[run : run + 1], count, b, c, width, c, (length, width), 1.0)
