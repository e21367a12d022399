"""What all commands share: the thread cap, progress bars and printing.

`medmrf --help` imports every command module, so these import anything heavy inside a function.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import medmrf
from medmrf.runtime.process import THREAD_VARIABLES
from medmrf.runtime.progress import Progress

EXIT_FAILED_CASES = 1
EXIT_BAD_INPUT = 2


@contextmanager
def working(threads: int | None = None) -> Iterator[Progress]:
    """Cap all threads inside the block, and yield a callback that draws progress on standard error.

    Enter it before importing NumPy, and print results after leaving it.
    """
    from medmrf.cli.bars import progress_bars
    from medmrf.runtime.threads import limit_threads, thread_count, visible_cores

    if threads is None and thread_count() < visible_cores():
        threads = thread_count()
    if threads is not None:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    with limit_threads(threads), progress_bars() as progress:
        yield progress


def call_twin(twin: str, /, threads: int | None, **given: Any) -> Any:
    """Call the function of `medmrf` that does a command's work. Options left out keep its defaults."""
    with working(threads) as progress:
        options = {name: value for name, value in given.items() if value is not None}
        return getattr(medmrf, twin)(**options, progress=progress)


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    print(message, file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    from medmrf.files.jsontext import to_json

    print(to_json(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. No cell is ever cut or wrapped, so the output survives a pipe."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
