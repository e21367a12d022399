"""Running jobs on this computer: a case for each core, as far as the memory goes."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import islice
from queue import SimpleQueue

from medmrf.batch.results.records import Record
from medmrf.batch.running.jobs import Job, Run
from medmrf.runtime.memory import free_bytes
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import limit_threads, thread_count, work_alone

# The share of the free memory that jobs running side by side may plan to take.
MEMORY_SHARE = 0.7


def on_this_computer(run: Run, jobs: Sequence[Job], progress: Progress) -> Generator[Record, None, None]:
    """Yield each job's record. Whole cases keep the cores busier than the loops within one case do."""
    cores = thread_count()
    workers = min(cores, len(jobs))
    if workers <= 1:
        yield from (run.attempt(job, progress) for job in jobs)
        return
    room = Room(cores, workers, free_bytes())
    with limit_threads(1), ThreadPoolExecutor(workers, "medmrf-case", work_alone) as pool:
        try:
            settling = as_finished(
                lambda job: pool.submit(run.attempt, job, room.stop_if_closed, room.admit), jobs, 2 * workers
            )
            yield from (future.result() for _, future in settling)
        finally:
            room.is_closed = True
            pool.shutdown(cancel_futures=True)


def as_finished(
    submit: Callable[[Job], Future[Record]], jobs: Sequence[Job], at_once: int
) -> Iterator[tuple[Job, Future[Record]]]:
    """Keep at most `at_once` jobs submitted, so that memory does not grow with the batch."""
    finished: SimpleQueue[Future[Record]] = SimpleQueue()
    waiting, running = iter(jobs), dict[Future[Record], Job]()
    while True:
        for job in islice(waiting, at_once - len(running)):
            future = submit(job)
            running[future] = job
            future.add_done_callback(finished.put)
        if not running:
            return
        future = finished.get()
        yield running.pop(future), future


class Room:
    """The memory and the cores that running jobs share."""

    def __init__(self, cores: int, workers: int, free: int) -> None:
        self.is_closed = False
        self._cores, self._workers = cores, workers
        self._budget = self._unclaimed = int(MEMORY_SHARE * free)
        self._changed = threading.Condition()

    def stop_if_closed(self, task: str = "", done: int = 0, total: int = 0) -> None:
        """Serve as a job's progress callback, which is how Ctrl-C reaches it."""
        if self.is_closed:
            raise KeyboardInterrupt

    @contextmanager
    def admit(self, job: Job) -> Iterator[None]:
        """Wait until the job fits. One that needs more than there is runs alone."""
        need = min(job.memory_bytes(), self._budget)
        with self._changed:
            self._changed.wait_for(lambda: need <= self._unclaimed)
            self._unclaimed -= need
        # Where too few jobs run to fill the cores, their loops share one pool of threads.
        fills_cores = self._workers == self._cores and need * self._cores <= self._budget
        try:
            self.stop_if_closed()
            with nullcontext() if fills_cores else limit_threads(self._cores):
                yield
        finally:
            with self._changed:
                self._unclaimed += need
                self._changed.notify_all()
