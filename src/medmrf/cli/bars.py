"""Progress on standard error: live bars on a terminal, an occasional line in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from medmrf.runtime.progress import Progress

# Often enough to show that a job is alive, seldom enough to keep a night's log readable.
SECONDS_BETWEEN_LINES = 10.0
# Time left follows the speed over this window, which forgets a slow start such as compilation.
SPEED_WINDOW_SECONDS = 60.0


class ProgressLines:
    """Report each task that lasts, with its time left, in plain lines."""

    def __init__(self) -> None:
        self._starts: dict[str, tuple[float, int]] = {}
        self._last_line = time.monotonic()

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        began, done_before = self._starts.setdefault(task, (now, done))
        if done >= total:
            self._starts.pop(task, None)
        elif done > done_before and now - self._last_line >= SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round((now - began) * (total - done) / (done - done_before)))
            print(f"{task}: {done}/{total}, {left} left", file=sys.stderr, flush=True)
            self._last_line = now


@contextmanager
def progress_bars() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield ProgressLines()
        return

    from rich import progress as rich
    from rich.console import Console

    bars = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(),
        rich.TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=SPEED_WINDOW_SECONDS,
    )
    shown: dict[str, rich.TaskID] = {}

    def draw(task: str, done: int, total: int) -> None:
        if task not in shown:
            shown[task] = bars.add_task(task, completed=done, total=total)
        bars.update(shown[task], completed=done, total=total)
        if done >= total:
            bars.remove_task(shown.pop(task))

    with bars:
        yield draw
