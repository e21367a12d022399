"""Sharing a first run's compilation between cores.

Numba compiles on one core, and learns of a kernel only when it is called. `usual_kernels.json` lists each
task's kernels in their order, so helper processes can fill the cache from the list's end while the task
works from its start. A list that is out of date costs only time.
"""

import json
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from medmrf.runtime.process import start_helper
from medmrf.runtime.threads import thread_count

USUAL_KERNELS = Path(__file__).with_name("usual_kernels.json")
# Each takes a quarter of a gigabyte, and more would wait for the slowest kernel.
MOST_HELPERS = 3

_tasks_in_hand: list[Any] = []


@contextmanager
def compiling_ahead(task: str) -> Iterator[None]:
    """Start helpers if anything has to be compiled within the block, and end them with it."""
    count = min(thread_count() - 1, MOST_HELPERS)

    @cache
    def start() -> None:
        for first in range(count):
            with suppress(OSError):  # The task compiles whatever they do not.
                helper = helpers.enter_context(
                    start_helper(__name__, task, first, count, stderr=subprocess.DEVNULL)
                )
                helpers.callback(helper.kill)

    with ExitStack() as helpers:
        _tasks_in_hand.append(start)
        helpers.callback(_tasks_in_hand.remove, start)
        yield


def start_helpers() -> None:
    for start in _tasks_in_hand[-1:]:
        start()


def serve(task: str, first: int, step: int) -> None:
    for name, *arguments in json.loads(USUAL_KERNELS.read_bytes())[task][::-1][first::step]:
        resolve_name(name).code_for(tuple(map(numba_type, arguments)))


def numba_type(described: str | list | dict) -> Any:
    """Read a number, an array as in "float32 3 C", a tuple's list, or {class: list} for a named tuple.

    A number's type has Numba's name, or else is "module:NAME", where it depends on the processor.
    """
    from numba import types

    if isinstance(described, str):
        name, *array = cast(Any, described.split())
        number = resolve_name(name) if ":" in name else getattr(types, name)
        return types.Array(number, int(array[0]), array[1], readonly="readonly" in array) if array else number
    ((name, items),) = described.items() if isinstance(described, dict) else [("builtins:tuple", described)]
    return types.BaseTuple.from_types(tuple(map(numba_type, items)), resolve_name(name))
