"""Explicit SIMD vectors and pointers, for kernels whose rows are too short for automatic vectorisation.

A `Vector` value is one cache line of floats. LLVM splits it to fit the registers of the CPU at hand.
`load` and `store` always move a whole line, so their callers pad their rows.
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
FLOAT_LANES = LINE_BYTES // 4

Pointer = Any
# Numba compiles a function anew for each literal and each width of integer that it is given. This hides both.
as_index: Any = np.int64
_INDEX = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), FLOAT_LANES)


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


def splat(builder: Any, number: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, lanes)(ir.Undefined), number, _INDEX(0))
    return _shuffled(builder, first, [0] * lanes)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """Copy a number to every lane; leave a vector as it is."""
    if isinstance(given, Vector):
        return value
    return splat(builder, context.cast(builder, value, given, vector.dtype), vector.count)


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
def pointer_at(typing: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.intp), build


@_intrinsic
def prefetch(typing: Any, memory: Any, index: Any) -> Any:
    """Begin to load an element into all levels of the cache. The index may lie outside the array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(
            _address(context, builder, signature.args, arguments), ir.IntType(8).as_pointer()
        )
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(_INDEX, (0, 3, 1)))

    return types.void(memory, index), build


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


def _whole_or_masked(builder: Any, count: Any, lanes: int, whole: Kernel, masked: Kernel) -> Any:
    """Branch on whether `count` fills the lanes, since some processors are slow with a mask."""
    found = []
    with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes)), likely=True) as (
        then,
        otherwise,
    ):
        with then:
            found.append((whole(), builder.block))
        with otherwise:
            numbers = ir.VectorType(_INDEX, lanes)(list(range(lanes)))
            mask = builder.icmp_signed("<", numbers, splat(builder, builder.trunc(count, _INDEX), lanes))
            found.append((masked(mask), builder.block))
    return found


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(
        builder.module.globals.get(name) or ir.Function(builder.module, signature, name), operands
    )


@_intrinsic
def load_some(typing: Any, memory: Any, index: Any, count: Any) -> Any:
    """Read at most `count` float32, and fill the other lanes with zeros."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _line_address(context, builder, signature.args, arguments)
        name, zeros = f"llvm.masked.load.v{FLOAT_LANES}f32.p0", _FLOATS(None)
        ways = _whole_or_masked(
            builder,
            arguments[2],
            FLOAT_LANES,
            lambda: builder.load(address, align=4),
            lambda mask: call(builder, name, _FLOATS, address, _INDEX(4), mask, zeros),
        )
        joined = builder.phi(_FLOATS)
        for way in ways:
            joined.add_incoming(*way)
        return joined

    return Vector(types.float32)(memory, index, types.intp), build


@_intrinsic
def store_some(typing: Any, memory: Any, index: Any, value: Any, count: Any) -> Any:
    """Write at most `count` float32."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, line = _line_address(context, builder, signature.args, arguments), arguments[2]
        name = f"llvm.masked.store.v{FLOAT_LANES}f32.p0"
        _whole_or_masked(
            builder,
            arguments[3],
            FLOAT_LANES,
            lambda: builder.store(line, address, align=4),
            lambda mask: call(builder, name, ir.VoidType(), line, address, _INDEX(4), mask),
        )

    return types.void(memory, index, value, types.intp), build


@_intrinsic
def flat_indices(typing: Any, z: Any, y: Any, x: Any, height: Any, width: Any) -> Any:
    """Turn vectors of whole coordinates into indices of a flattened volume."""
    indices = Vector(types.uint32)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, *rest = (builder.fptosi(each, context.get_value_type(indices)) for each in arguments[:3])
        for coordinate, size in zip(rest, arguments[3:], strict=True):
            scaled = builder.mul(total, _as_vector(context, builder, size, types.intp, indices))
            total = builder.add(scaled, coordinate)
        return total

    return indices(z, y, x, types.intp, types.intp), build


@_intrinsic
def pairs_at(typing: Any, memory: Any, indices: Any) -> Any:
    """Return, as float32, the float32 or 16-bit elements at a line of uint32 indices, and the next ones.

    Two neighbours come in one load, which beats the processors' own gathers.
    """
    result = types.UniTuple(Vector(types.float32), 2)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, pair = arguments[0], ir.IntType(2 * memory.dtype.bitwidth)
        pairs = ir.VectorType(pair, FLOAT_LANES)(None)
        for lane in map(_INDEX, range(FLOAT_LANES)):
            index = builder.zext(builder.load(builder.gep(arguments[1], [lane])), ir.IntType(64))
            both = builder.load(builder.bitcast(builder.gep(first, [index]), pair.as_pointer()), align=2)
            pairs = builder.insert_element(pairs, both, lane)
        singles = builder.bitcast(pairs, ir.VectorType(context.get_value_type(memory.dtype), 2 * FLOAT_LANES))
        halves = [_shuffled(builder, singles, list(range(side, 2 * FLOAT_LANES, 2))) for side in (0, 1)]
        if isinstance(memory.dtype, types.Integer):
            to_floats = builder.uitofp if memory.dtype in types.unsigned_domain else builder.sitofp
            halves = [to_floats(one, _FLOATS) for one in halves]
        return context.make_tuple(builder, result, halves)

    return result(memory, indices), build


@_intrinsic
def lane_numbers(typing: Any, memory: Any) -> Any:
    vector = Vector(memory.dtype)
    return vector(memory), lambda context, *_: context.get_value_type(vector)(list(range(vector.count)))


def _lanewise(build: Kernel) -> Kernel:
    """Return a code generator that gives `build` the builder, and its arguments as vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = zip(arguments, signature.args, strict=True)
        return build(builder, *(_as_vector(context, builder, *one, signature.return_type) for one in given))

    return generate


@_intrinsic
def floor(typing: Any, vector: Any) -> Any:
    return vector(vector), _lanewise(
        lambda builder, a: call(builder, f"llvm.floor.v{FLOAT_LANES}f32", a.type, a)
    )


@_intrinsic
def clip(typing: Any, vector: Any, low: Any, high: Any) -> Any:
    """NaN becomes `low`."""

    def build(builder: Any, a: Any, low: Any, high: Any) -> Any:
        return _lesser(builder, builder.select(builder.fcmp_ordered(">", a, low), a, low), high)

    return vector(vector, low, high), _lanewise(build)


@_intrinsic
def are_equal(typing: Any, vector: Any, other: Any) -> Any:
    """Return 1 or 0 in each lane."""
    return vector(vector, other), _lanewise(
        lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("==", a, b), a.type)
    )


@_intrinsic
def where(typing: Any, condition: Any, vector: Any, other: Any) -> Any:
    return vector(condition, vector, other), _lanewise(
        lambda builder, flags, a, b: builder.select(builder.fcmp_ordered("!=", flags, a.type(None)), a, b)
    )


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
    return vector(vector, other), _lanewise(_lesser)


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
