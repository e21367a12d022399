"""Many calls' arguments in one array, so that a kernel can make them all without the interpreter's lock."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.kernels import inline_kernel
from medmrf.runtime.simd import pointer_at

MOST_ARGUMENTS = 8


def table_of(calls: Sequence[tuple]) -> Floats:
    """Write each argument as a number, or as an address and a shape. A float64 holds any address exactly."""
    table = np.zeros((len(calls), 1 + MOST_ARGUMENTS, 4))
    for row, call in zip(table, calls, strict=True):
        for entry, argument in zip(row, call, strict=False):
            if isinstance(argument, np.ndarray):
                assert argument.flags.c_contiguous and argument.dtype != np.float64
                entry[: 1 + argument.ndim] = argument.ctypes.data, *argument.shape
            else:
                entry[0] = argument
    return table


@inline_kernel
def vector_of(entry: Floats, dtype: Any) -> Array:
    return numba.carray(pointer_at(int(entry[0])), int(entry[1]), dtype)


@inline_kernel
def matrix_of(entry: Floats, dtype: Any) -> Array:
    return numba.carray(pointer_at(int(entry[0])), (int(entry[1]), int(entry[2])), dtype)


@inline_kernel
def stack_of(entry: Floats, dtype: Any) -> Array:
    return numba.carray(pointer_at(int(entry[0])), (int(entry[1]), int(entry[2]), int(entry[3])), dtype)
