"""The decorators that compile inner loops with Numba, each with one set of options.

A kernel is compiled or loaded on its first call with each set of argument types. Call none while its own
module is being imported: the thread that loads it would wait for that import.
"""

import inspect
import threading
from collections.abc import Callable, Hashable
from functools import cached_property, update_wrapper
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable, typeof_impl

from medmrf.runtime.compiling import specialise

Kernel = Callable[..., Any]

# Division follows IEEE instead of raising, because the check for zero would stop vectorisation.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# As `numba.extending.register_jitable` documents, this turns allocation off, and reference counts with it.
_BORROWING = {"_nrt": False}
_OF_ONE_TYPE = frozenset({bool, int, float, type(None), np.random.Generator})


def kernel(function: Kernel) -> Kernel:
    """Compile a function with exact floating-point semantics, so infinite costs are safe."""
    return _decorate(function)


def finite_kernel(function: Kernel) -> Kernel:
    """Compile a function that meets no infinity or NaN, so its sums and minima may be vectorised."""
    return _decorate(function, fastmath=True)


def inline_kernel(function: Kernel) -> Kernel:
    """Compile a small function into each kernel that calls it."""
    return _decorate(function, inline="always")


def shared_formula(function: Kernel) -> Kernel:
    """Leave a function to NumPy when Python calls it, and let kernels call it too."""
    return register_jitable(function)


def borrowing_kernel(function: Kernel) -> Kernel:
    """Compile a function that allocates nothing, so that arrays pass to it with no reference counting."""
    return _decorate(function, **_BORROWING)


def borrowing_routine(function: Kernel) -> Kernel:
    """Compile a function that allocates nothing, and that only kernels call. It may take pointers."""
    return _decorate(function, **_BORROWING, no_cpython_wrapper=True)


def borrowing_step(function: Kernel) -> Kernel:
    """Compile a borrowing routine into each kernel that calls it."""
    return _decorate(function, **_BORROWING, no_cpython_wrapper=True, forceinline=True)


def _decorate(function: Kernel, **options: Any) -> Kernel:
    return function if vars(numba.config)["DISABLE_JIT"] else _Kernel(function, _OPTIONS | options)


class _Kernel:
    """Python's calls go straight to the cached code for their signature, and other kernels' to `callee`."""

    def __init__(self, function: Kernel, options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self.py_func, self.targetoptions = function, options  # Named as on a dispatcher, for inlining.
        self._arity = function.__code__.co_argcount
        self._by_layout: dict[Hashable, Kernel] = {}
        self._by_signature: dict[Hashable, tuple[Any, Kernel]] = {}
        self._loading = threading.Lock()

    @cached_property
    def callee(self) -> Kernel:
        options: dict[str, Any] = self.targetoptions | {"no_cpython_wrapper": True}
        return numba.njit(**options)(self.py_func)

    def __reduce__(self) -> str | tuple:
        # Numba's cache pickles the kernels in a closure, and must find them the same each time.
        name = self.py_func.__qualname__
        return (_Kernel, (self.py_func, self.targetoptions)) if "<" in name else name

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if named or len(arguments) < self._arity:
            bound = inspect.signature(self.py_func).bind(*arguments, **named)
            bound.apply_defaults()
            arguments = bound.args
        layout = _layout(arguments)
        code = self._by_layout.get(layout)
        if code is None:
            code = self._by_layout[layout] = self.code_for(tuple(map(numba.typeof, arguments)))
        return code(*arguments)

    def code_for(self, signature: tuple) -> Kernel:
        if "no_cpython_wrapper" in self.targetoptions:
            raise TypeError(f"only kernels can call {self.py_func.__name__}")
        with self._loading:  # Threads that share a job all arrive here at once.
            if signature not in self._by_signature:
                self._by_signature[signature] = specialise(self, signature)
        return self._by_signature[signature][1]


@typeof_impl.register(_Kernel)
def _type_as_callee(value: _Kernel, _: Any) -> Any:
    return numba.typeof(value.callee)


def _layout(values: tuple) -> Hashable:
    """Tell arguments apart at least as finely as `numba.typeof` does, and much sooner."""
    parts: list[Any] = [type(values)]
    for value in values:
        kind = type(value)
        if kind is np.ndarray:
            parts += value.dtype, value.ndim, value.flags.num
        elif kind in _OF_ONE_TYPE or isinstance(value, np.number):
            parts.append(kind)
        else:
            parts.append(_layout(value) if isinstance(value, tuple) else numba.typeof(value))
    return tuple(parts)
