"""The decorators that compile inner loops with one set of Numba options, and the cache of their code.

Numba's own cache watches only the file that a function is in, so after an upgrade it would serve
code with an old callee or constant baked in. This one names each compiled function by a digest of
all that went into it. Such a file is never stale, and processes may write it side by side.
"""

import hashlib
import inspect
import logging
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import event, serialize, sigutils
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

Kernel = Callable[..., Any]

# Division follows IEEE instead of raising, because the check for zero would stop vectorisation.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def kernel(function: Kernel) -> Kernel:
    """Compile a function with exact floating-point semantics, so infinite costs are safe."""
    return _compile(function)


def finite_kernel(function: Kernel) -> Kernel:
    """Compile a function that meets no infinity or NaN, so its sums and minima may be vectorised."""
    return _compile(function, fastmath=True)


def inline_kernel(function: Kernel) -> Kernel:
    """Compile a small function into each kernel that calls it."""
    return _compile(function, inline="always")


def borrowing_kernel(function: Kernel) -> Kernel:
    """Compile a function that allocates nothing, so that arrays pass to it with no reference counting."""
    return _compile(function, _nrt=False, no_cfunc_wrapper=True)


def borrowing_step(function: Kernel) -> Kernel:
    """Compile a function that only borrowing kernels call, into each of them. Python cannot call it."""
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, **_OPTIONS, **options)(function)


def _compile(function: Kernel, **options: Any) -> Kernel:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    if isinstance(dispatcher, Dispatcher):  # It is the plain function under NUMBA_DISABLE_JIT.
        dispatcher._cache = _DigestCache(dispatcher)  # type: ignore[attr-defined]
    return dispatcher


class _DigestCache(NullCache):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    @cached_property
    def _store(self) -> Any:
        """Numba's choice of a writable folder: NUMBA_CACHE_DIR, beside the source, or the user's cache."""
        try:
            return CompileResultCacheImpl(self._dispatcher.py_func)
        except RuntimeError:  # None of them is writable, so each process compiles for itself.
            return None

    def _path(self, signature: Any, codegen: Any) -> Path:
        machine = numba.__version__, np.__version__, sys.version, codegen.magic_tuple()
        settings = [getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT")]
        arguments = tuple(sigutils.normalize_signature(signature)[0])
        parts = [repr((machine, settings)), *_ingredients((self._dispatcher, arguments), set())]
        digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:24]
        function = self._dispatcher.py_func
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}.{digest}.nbc"
        return Path(self._store.locator.get_cache_path(), name)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if self._store is None:
            return None
        try:
            stored = self._path(sig, target_context.codegen()).read_bytes()
            payload = pickle.loads(stored)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        # Numba would now import its whole compiler, the largest part of a short command's time.
        # Finished code links only to the runtime and, if it hashes strings, to the hash secret.
        rtsys.initialize(target_context)
        if b"_numba_hashsecret" in stored:
            target_context.refresh()
        return self._store.rebuild(target_context, payload)

    def save_overload(self, sig: Any, cres: Any) -> None:
        if self._store is None or not self._store.check_cachable(cres):
            return
        path = self._path(sig, cres.codegen)
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # A full disk costs the next run time, and this one nothing.
            partial.write_bytes(serialize.dumps(self._store.reduce(cres)))
            partial.replace(path)
        partial.unlink(missing_ok=True)


def _ingredients(value: Any, seen: set[Dispatcher]) -> Iterator[str]:
    """Yield text that changes whenever the machine code made from this value would."""
    if isinstance(value, Dispatcher):
        function = value.py_func
        yield f"{function.__module__}.{function.__qualname__} {sorted(value.targetoptions.items())}"
        if value not in seen:
            seen.add(value)
            scope = function.__globals__
            used = [scope[name] for name in _names(function.__code__) if name in scope]
            enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
            yield from _ingredients((function.__code__, function.__defaults__, *used, *enclosed), seen)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames}"
        yield from _ingredients(value.co_consts, seen)
    elif isinstance(value, tuple | numba.types.BaseTuple):
        layout = getattr(value, "instance_class", type(value))
        yield f"{layout} {getattr(layout, '_fields', '')} {len(value)}"
        for item in value:  # type: ignore[union-attr]
            yield from _ingredients(item, seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(plain := getattr(value, "__wrapped__", value), FunctionType):
        # An intrinsic or an overload, whose code generator may be anywhere in its file.
        yield f"{plain.__qualname__} {Path(inspect.getfile(plain)).read_bytes().hex()}"
    elif inspect.ismodule(value):
        yield value.__name__
    else:
        yield f"{value!r} {getattr(value, '_fields', '')}"


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@cache
def _announce_compilation() -> None:
    logging.getLogger("medmrf").warning("Compiling for this computer. Later runs will start at once.")


class _CompilationListener(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if isinstance(getattr(compilation.data["dispatcher"], "_cache", None), _DigestCache):
            _announce_compilation()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
