"""Asking for memory ahead of its use, in kernels that follow a queue through a large graph."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from medmrf.runtime.kernels import Kernel

_ADDRESS, _FLAG = ir.IntType(8).as_pointer(), ir.IntType(32)


def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Begin to load an element into the cache. The index may lie outside the array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(data, [context.cast(builder, arguments[1], index, types.intp)])
        kind = ir.FunctionType(ir.VoidType(), [_ADDRESS, _FLAG, _FLAG, _FLAG])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_ADDRESS], kind)
        # For reading, into all levels of the cache, as data.
        builder.call(function, [builder.bitcast(address, _ADDRESS), _FLAG(0), _FLAG(3), _FLAG(1)])

    return types.void(array, index), build


prefetch: Kernel = intrinsic(_prefetch)
