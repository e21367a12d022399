"""Explicit SIMD vectors and pointers, for kernels whose rows are too short for automatic vectorisation.

A `Vector` value is one cache line of floats. LLVM splits it to fit the registers of the CPU at hand.
Loads and stores always move a whole line, so callers pad their rows.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import Kernel

LINE_BYTES = 64

Pointer = Any
# Numba compiles a function anew for each literal and each width of integer that it is given. This hides both.
as_index: Any = np.int64
_INDEX = ir.IntType(32)


def simd_width(dtype: DTypeLike) -> int:
    return LINE_BYTES // np.dtype(dtype).itemsize


def epsilon(dtype: Any) -> float:
    """Return the distance from 1 to the next number: twice the relative error of one rounding."""
    return float(np.finfo(dtype).eps)


def aligned_zeros(size: int, dtype: DTypeLike) -> Floats:
    """Return zeros that begin on a cache line, and after which one more line may be read."""
    spare = np.zeros(size + 2 * simd_width(dtype), dtype)
    skipped = -spare.ctypes.data % LINE_BYTES // spare.itemsize
    return spare[skipped : skipped + size]


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * LINE_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _intrinsic(typer: Kernel) -> Kernel:
    return intrinsic(typer)


def _shuffled(builder: Any, vector: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, len(picks)), picks))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """Copy a number to every lane; leave a vector as it is."""
    if isinstance(given, Vector):
        return value
    number = context.cast(builder, value, given, vector.dtype)
    first = builder.insert_element(context.get_value_type(vector)(ir.Undefined), number, _INDEX(0))
    return _shuffled(builder, first, [0] * vector.count)


def _address(context: Any, builder: Any, given: Any, arguments: Any) -> Any:
    memory = arguments[0]
    if isinstance(given[0], types.Array):
        memory = context.make_array(given[0])(context, builder, memory).data
    return builder.gep(memory, [context.cast(builder, arguments[1], given[1], types.intp)])


def _line_address(context: Any, builder: Any, given: Any, arguments: Any) -> Any:
    line = context.get_value_type(Vector(given[0].dtype))
    return builder.bitcast(_address(context, builder, given, arguments), line.as_pointer())


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_intrinsic
def at(typing: Any, memory: Any, index: Any) -> Any:
    """Point at an element of an array, or move a pointer. Pointers take negative indices literally."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _address(context, builder, signature.args, arguments)

    return types.CPointer(memory.dtype)(memory, index), build


@_intrinsic
def keep_compact(typing: Any) -> Any:
    """Stop LLVM from unrolling the calling function's loops, which here would only slow compiling down."""
    return types.void(), lambda context, builder, *_: builder.function.attributes.add("optsize")


@_intrinsic
def width(typing: Any, memory: Any) -> Any:
    """Return how many of this memory's elements fill the lanes."""
    lanes = Vector(memory.dtype).count
    return types.intp(memory), lambda context, *_: context.get_constant(types.intp, lanes)


@_intrinsic
def load(typing: Any, memory: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_line_address(context, builder, signature.args, arguments), align=4)

    return Vector(memory.dtype)(memory, index), build


@_intrinsic
def store(typing: Any, memory: Any, index: Any, value: Any) -> Any:
    """Write a vector, or one number to a whole line."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = _as_vector(context, builder, arguments[2], value, Vector(memory.dtype))
        builder.store(line, _line_address(context, builder, signature.args, arguments), align=4)

    return types.void(memory, index, value), build


@_intrinsic
def broadcast(typing: Any, memory: Any, number: Any) -> Any:
    """Copy a number to every lane, in the precision of `memory`."""
    vector = Vector(memory.dtype)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[1], number, vector)

    return vector(memory, number), build


@_intrinsic
def simd_min(typing: Any, vector: Any, other: Any) -> Any:
    """Return the minimum in each lane. Where the first argument is NaN, that is the second."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _lesser(builder, arguments[0], _as_vector(context, builder, arguments[1], other, vector))

    return vector(vector, other), build


@_intrinsic
def simd_abs(typing: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.count)
        all_but_sign = bits([(1 << vector.dtype.bitwidth - 1) - 1] * vector.count)
        cleared = builder.and_(builder.bitcast(arguments[0], bits), all_but_sign)
        return builder.bitcast(cleared, arguments[0].type)

    return vector(vector), build


@_intrinsic
def reduce_min(typing: Any, vector: Any) -> Any:
    """Return the minimum over the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rest, half = arguments[0], vector.count // 2
        while half:
            halves = (_shuffled(builder, rest, list(range(first, first + half))) for first in (0, half))
            rest, half = _lesser(builder, *halves), half // 2
        return builder.extract_element(rest, _INDEX(0))

    return vector.dtype(vector), build


@_intrinsic
def first_within(typing: Any, vector: Any, limit: Any) -> Any:
    """Return the first lane that is at most `limit`, or the number of lanes if there is none."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        limits = _as_vector(context, builder, arguments[1], limit, vector)
        mask = builder.bitcast(builder.fcmp_ordered("<=", arguments[0], limits), ir.IntType(vector.count))
        return builder.zext(builder.cttz(mask, ir.IntType(1)(0)), context.get_value_type(types.intp))

    return types.intp(vector, limit), build


def _define_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    """Let `vector ∘ vector` and `vector ∘ number` be written as such."""
    type_callable(function)(lambda _: lambda left, right: left if isinstance(left, Vector) else None)

    @lower_builtin(function, Vector, types.Any)
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        right = _as_vector(context, builder, arguments[1], signature.args[1], signature.args[0])
        return getattr(builder, instruction)(arguments[0], right, flags=["contract"])


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
