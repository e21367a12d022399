"""Spreading work over cores.

Kernels release the interpreter lock, so plain threads run them in parallel. Unlike Numba's own
thread pools these are safe to enter from several threads, and add nothing to compilation time.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeVar

from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.runtime.quotas import granted_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# Handing work to another thread takes about as long as filtering this many values.
FEWEST_VALUES_TO_SHARE = 400_000
WATCH_SECONDS = 0.2

_limit = threading.local()
_granted_cores = cache(granted_cores)


def thread_count() -> int:
    """Return how many threads the calling thread may use."""
    return getattr(_limit, "count", None) or int(min(visible_cores(), _granted_cores()))


def visible_cores() -> int:
    """Return the cores that other libraries see, which may be more than are granted."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Cap the threads of the work done inside a `with` block, those of BLAS included.

    Without a cap, medmrf uses the cores that the machine, a container and a cluster's scheduler grant.

    Parameters
    ----------
    count : int or None
        The most threads to use. None sets no cap.

    Returns
    -------
    context manager
        Lifts the cap on leaving.
    """
    if count is None:
        yield
        return
    from threadpoolctl import threadpool_limits

    if count < 1:
        raise InputError(f"the number of threads must be at least 1, not {count}")
    outer = getattr(_limit, "count", None)
    _limit.count = count
    try:
        with threadpool_limits(count):
            yield
    finally:
        _limit.count = outer


def work_alone() -> None:
    """Keep the calling thread from starting more: for workers of a pool that already fills the cores."""
    _limit_to(1)


def _limit_to(count: int) -> None:
    _limit.count = count


@cache
def _pool(workers: int, process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(workers, "medmrf", work_alone)


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order."""
    workers = thread_count()
    if workers == 1:
        return map(function, items)
    return _pool(workers, os.getpid()).map(function, items)


def run_tasks(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Return each short task's result. The caller takes its turns too, since waking a thread is slow."""
    results, waiting, workers = [None] * len(tasks), iter(range(len(tasks))), thread_count()

    def work() -> None:
        for number in waiting:
            results[number] = tasks[number]()

    helpers = [_pool(workers, os.getpid()).submit(work) for _ in range(min(workers, len(tasks)) - 1)]
    outer = getattr(_limit, "count", None)
    work_alone()
    try:
        work()
    finally:
        _limit.count = outer
        # A helper that has not begun is not waited for, and none goes on after a failure.
        deque(waiting, maxlen=0)
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


class Task(Future[Result]):
    """A call that one thread makes, and whose result others may wait for."""

    def __init__(self, function: Callable[..., Result], *arguments: Any) -> None:
        super().__init__()
        self._calls = [partial(function, *arguments)]

    def run(self) -> None:
        try:
            self.set_result(self._calls.pop()())  # Its arguments are freed, and the tasks among them.
        except BaseException as error:
            self.set_exception(error)
            raise


def run_in_order(tasks: Iterable[Task], watch: Callable[[], object]) -> None:
    """Begin tasks in their order, so one may wait for an earlier one. The caller only calls `watch`.

    The threads fetch their tasks themselves, since a caller that woke for each would hold them up.
    """
    remaining, turn, is_over = iter(tasks), threading.Lock(), threading.Event()

    def take() -> Task | None:
        with turn:
            return None if is_over.is_set() else next(remaining, None)

    def work(after_each: Callable[[], object]) -> None:
        for task in iter(take, None):
            task.run()
            after_each()

    if (count := thread_count()) == 1:
        return work(watch)
    busy = {_pool(count, os.getpid()).submit(work, lambda: None) for _ in range(count)}
    try:
        while busy:
            ended, busy = wait(busy, WATCH_SECONDS, FIRST_EXCEPTION)
            for worker in ended:
                worker.result()
            watch()
    finally:
        is_over.set()
        wait(busy)


@contextmanager
def meanwhile(task: Callable[[], object]) -> Iterator[None]:
    """Do a task beside the block, so that each fills the cores that the other leaves idle."""
    if thread_count() == 1:
        task()
        yield
        return
    with ThreadPoolExecutor(1, "medmrf-meanwhile", _limit_to, (thread_count(),)) as helper:
        done = helper.submit(task)
        yield
        done.result()


def map_with_progress(
    function: Callable[[Item], Result], items: Sequence[Item], task: str, progress: Progress
) -> Iterator[Result]:
    for done, result in enumerate(map_in_threads(function, items), 1):
        progress(task, done, len(items))
        yield result


def split_range(function: Callable[..., object], count: int, *arguments: object) -> None:
    """Call `function(first, last, *arguments)` on one slice of `range(count)` for each thread.

    The slices depend on the thread count, so each index must write only its own results.
    """
    run_tasks([partial(function, *span, *arguments) for span in even_spans(count, thread_count())])


def even_spans(count: int, most: int) -> list[tuple[int, int]]:
    parts = max(1, min(most, count))
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def share(function: Callable[..., object], count: int, size: int, *arguments: object) -> None:
    """Call `split_range`, unless work on `size` values is too little to hand over."""
    if size < FEWEST_VALUES_TO_SHARE:
        function(0, count, *arguments)
    else:
        split_range(function, count, *arguments)
