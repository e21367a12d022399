"""Settings for a process that is wholly ours: a command, or a batch's worker. The library changes none."""

import atexit
import ctypes
import gc
import inspect
import os
import subprocess
import sys
from traceback import walk_stack
from typing import Any

# Libraries read these as they load.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, in bytes, and M_ARENA_MAX.
MALLOC_OPTIONS = {-1: 2**28, -3: 2**25, -8: 1}
# Numba and NiBabel load these for features that we do not use, which takes a quarter of a short run.
PROBED_BY = {"scipy.linalg": "numba.", "pydicom": "nibabel."}


class _ProbeRefusal:
    """Tells a library that what it probes for is missing. Any other import gets the real module."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in PROBED_BY:
            for frame, _line in walk_stack(inspect.currentframe()):
                module = frame.f_globals.get("__name__", "")
                if frame.f_code.co_name == "<module>" and module.startswith(PROBED_BY[name]):
                    raise ImportError(name)


def start_helper(module: str, *arguments: str | int, **streams: Any) -> subprocess.Popen:
    """Run a module's `serve` in a process of one thread. Ctrl-C is for its parent, which then ends it."""
    if getattr(sys, "frozen", False) or not sys.executable:
        raise OSError("this program has no interpreter to start")
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
        f"import {__name__} as process; process.tune_process(); "
        f"import {module} as own; own.serve(*{arguments})"
    )
    environment = dict.fromkeys(THREAD_VARIABLES, "1") | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-P", "-c", program], env=os.environ | environment, **streams)


def tune_process() -> None:
    # OpenBLAS's threads would spin after each product, on the cores that ours need next.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    if _ProbeRefusal not in sys.meta_path:
        sys.meta_path.insert(0, _ProbeRefusal)
    # Python would otherwise walk all of Numba's objects on the way out, for a fifth of a short run.
    atexit.register(gc.freeze)
    # And many times while they are imported, in collections that find nothing.
    gc.set_threshold(20_000, 10, 100)
    # Each fresh page costs a fault, so glibc is to reuse the arrays that were freed.
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "mallopt"):
        for option, value in MALLOC_OPTIONS.items():
            library.mallopt(option, value)
