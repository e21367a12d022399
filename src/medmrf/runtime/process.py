"""Settings for a process that is wholly ours: a command, or a batch's worker. The library changes none."""

import atexit
import ctypes
import gc
import sys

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


def tune_process() -> None:
    # Python would otherwise walk all of Numba's objects on the way out, for a fifth of a short run.
    atexit.register(gc.freeze)
    # And many times while they are imported, in collections that find nothing.
    gc.set_threshold(20_000, 10, 100)
    # Each fresh page costs a fault, so glibc is to reuse the arrays that were freed.
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "mallopt"):
        for option, value in MALLOC_OPTIONS.items():
            library.mallopt(option, value)
