"""A clock that stands still while a kernel is compiled or loaded, so that neither uses up a time limit."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_one_pause = threading.Lock()
_state: tuple[float, float | None] = 0.0, None  # the length of all pauses, and when the present one began


def working_time() -> float:
    """Return the time in seconds from an arbitrary origin."""
    lost, since = _state
    return (since or time.perf_counter()) - lost


@contextmanager
def paused() -> Iterator[None]:
    """Stop the clock for all threads. They take turns here, as they do in Numba's compiler."""
    global _state
    with _one_pause:
        lost, since = _state = _state[0], time.perf_counter()
        try:
            yield
        finally:
            _state = lost + time.perf_counter() - since, None
