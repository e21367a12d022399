"""Compiling a kernel, or loading it from Numba's cache, which is never stale if used as here.

Numba names cached code by a function's name and line, and watches only the file that it is in. It would
serve an old callee or constant from another file, and compile a whole file again after any edit. So it is
shown a twin of the kernel, which lies in a file that does not change, and whose name is a digest of all
that goes into the code. One name has one signature, so processes side by side write the same files.
"""

import hashlib
import inspect
import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types

from medmrf import runtime
from medmrf.runtime.clock import paused
from medmrf.runtime.compiling_ahead import start_helpers

# What comes from these is told apart by their versions alone.
_LIBRARIES = {"numba", "numpy", "llvmlite", *sys.stdlib_module_names}
_NUMBA_SETTINGS = "BOUNDSCHECK", "OPT", "CPU_NAME", "CPU_FEATURES"


def specialise(kernel: Any, signature: tuple) -> tuple[Any, Callable[..., Any]]:
    """Return a dispatcher that owns the kernel's code for these argument types, and a call of that code."""
    # LLVM's callbacks and finalisers would swallow Ctrl-C.
    dispatcher, code = _out_of_signals_way(_load_or_compile, kernel, signature)
    if all(_is_returned_in_one_step(compiled.return_type) for compiled in dispatcher.nopython_signatures):
        return dispatcher, code
    # Numba runs Python code for each array or named tuple that it returns, and goes on if Ctrl-C ends that.
    # The outcome is a SystemError or a crash. A thread costs 0.1 ms, so hot kernels fill arrays instead.
    return dispatcher, partial(_out_of_signals_way, code)


def _out_of_signals_way(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function off the main thread, which alone hears Ctrl-C, and then stops waiting for it."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    helper = ThreadPoolExecutor(1, "medmrf-kernel")
    try:
        return helper.submit(function, *arguments).result()
    finally:
        helper.shutdown(wait=False)


def _is_returned_in_one_step(kind: Any) -> bool:
    scalar = types.Number | types.Boolean | types.NoneType
    if isinstance(kind, types.Tuple | types.UniTuple):
        return all(isinstance(item, scalar) for item in kind)
    return isinstance(kind, scalar | types.Array)


def _load_or_compile(kernel: Any, signature: tuple) -> Any:
    with paused():
        try:
            return _cached(kernel, signature)
        except OSError:  # With no folder to read or write, each process compiles for itself.
            _announce_compilation()
            dispatcher = numba.njit(**kernel.targetoptions)(kernel.py_func)
            return dispatcher, dispatcher.compile(signature)


def _cached(kernel: Any, signature: tuple) -> Any:
    function = kernel.py_func
    digest = hashlib.sha256("\n".join([_machine(), *_ingredients((kernel, signature), set())]).encode())
    code = function.__code__.replace(co_filename=runtime.__file__, co_firstlineno=1)
    twin = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    twin.__qualname__ = f"{function.__name__}.{digest.hexdigest()[:24]}"
    try:
        dispatcher = numba.njit(cache=True, **kernel.targetoptions)(twin)
    except RuntimeError as error:
        raise PermissionError("none of Numba's cache folders is writable") from error
    twin.__code__ = function.__code__  # The cache has its name, and errors should show the true lines.
    if twin.__qualname__ not in _names_at_start(dispatcher.stats.cache_path):
        _announce_compilation()
        start_helpers()
    try:
        return dispatcher, dispatcher.compile(signature)
    except (EOFError, pickle.UnpicklingError):
        dispatcher.recompile()  # This forgets the damaged file.
        return dispatcher, dispatcher.compile(signature)


@cache
def _names_at_start(folder: str) -> str:
    return " ".join(os.listdir(folder))  # noqa: PTH208


@cache
def _announce_compilation() -> None:
    logging.getLogger("medmrf").warning("Compiling for this computer. Later runs will start at once.")


@cache
def _machine() -> str:
    processor = [binding.get_process_triple(), binding.get_host_cpu_name()]
    with suppress(RuntimeError):  # LLVM cannot list the features of every processor.
        processor.append(binding.get_host_cpu_features().flatten())
    settings = [vars(numba.config)[name] for name in _NUMBA_SETTINGS]
    return repr((numba.__version__, np.__version__, sys.version, processor, settings))


def _ingredients(value: Any, seen: set[FunctionType]) -> Iterator[str]:
    """Yield text that changes whenever the machine code made from this value would."""
    if isinstance(value, tuple | types.BaseTuple):
        layout = getattr(value, "instance_class", type(value))
        yield f"{layout} {getattr(layout, '_fields', '')} {len(value)}"
        for item in value:  # type: ignore[union-attr]
            yield from _ingredients(item, seen)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames}"
        yield from _ingredients(value.co_consts, seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif inspect.ismodule(value):
        yield value.__name__
    elif isinstance(function := getattr(value, "__wrapped__", value), FunctionType):
        options = getattr(value, "targetoptions", None)
        yield f"{function.__module__}.{function.__qualname__} {options}"
        if function not in seen and not _is_library(function.__module__):
            seen.add(function)
            if options is None:  # An intrinsic, whose code generator may be anywhere in its file.
                yield _digest_of_file(inspect.getfile(function))
            yield from _ingredients(_inputs(function), seen)
    else:
        yield f"{value!r} {getattr(value, '_fields', '')}"


@cache
def _digest_of_file(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _inputs(function: FunctionType) -> tuple:
    """Return a function's code without its docstring, and all values that the code can name."""
    code, names = function.__code__, dict.fromkeys(_names(function.__code__))
    code = code.replace(co_consts=tuple(None if c is function.__doc__ else c for c in code.co_consts))
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    values += [function.__globals__[name] for name in names if name in function.__globals__]
    opened = set()
    for value in values:  # It grows by what `module.name` may stand for.
        if inspect.ismodule(value) and not _is_library(value.__name__) and value not in opened:
            opened.add(value)
            values += [vars(value)[name] for name in names if name in vars(value)]
    return code, function.__defaults__, *values


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
