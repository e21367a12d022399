"""Running jobs on this computer: a case for each core, as far as the memory goes."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import islice
from queue import SimpleQueue

from medmrf.batch.results.records import Record
from medmrf.batch.running.jobs import Job, Run
from medmrf.batch.running.workers import Worker
from medmrf.runtime.memory import free_bytes
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import limit_threads, thread_count, work_alone

# The share of the free memory that jobs running side by side may plan to take.
MEMORY_SHARE = 0.7
JOBS_A_PROCESS = 4
# A process takes this much memory, and all of them at most this share of what is free.
PROCESS_BYTES, PROCESS_SHARE = 2**28, 0.25


def on_this_computer(run: Run, jobs: Sequence[Job], progress: Progress) -> Generator[Record, None, None]:
    """Yield each job's record. Whole cases keep the cores busier than the loops within one case do."""
    cores = thread_count()
    workers = min(cores, len(jobs))
    if workers <= 1:
        yield from (run.attempt(job, progress) for job in jobs)
        return
    free = free_bytes()
    is_large = len(jobs) >= max(jobs[0].fewest_for_processes(), JOBS_A_PROCESS * workers)
    processes = min(workers, int(PROCESS_SHARE * free / PROCESS_BYTES)) * is_large
    room = Room(cores, workers, free - processes * PROCESS_BYTES)
    crew = Crew(run, room, processes)
    with limit_threads(1), closing(crew), ThreadPoolExecutor(workers, "medmrf-case", work_alone) as pool:
        try:
            settling = as_finished(lambda job: pool.submit(crew.attempt, job), jobs, 2 * workers)
            yield from (future.result() for _, future in settling)
        finally:
            room.is_closed = True
            crew.stop()
            pool.shutdown(cancel_futures=True)


class Crew:
    """Lets up to so many threads hand their jobs to a process each."""

    def __init__(self, run: Run, room: "Room", processes: int) -> None:
        self._run, self._room, self._processes = run, room, processes
        self._workers: dict[int, Worker] = {}
        self._lock = threading.Lock()

    def attempt(self, job: Job) -> Record:
        run, room = self._run, self._room
        # A result that is there is soon checked. What fails in a worker is tried here, where the program's
        # own formats and functions are known, and where its error is recorded.
        if self._processes and (run.gate.overwrite or not run.folder_of(job).exists()):
            with suppress(Exception):
                if worker := self._own_worker():
                    with room.admit(job) as fills_cores:
                        if fills_cores and (record := worker.attempt(run, job)):
                            return record
        return run.attempt(job, room.stop_if_closed, room.admit)

    def stop(self) -> None:
        with self._lock:
            self._processes = 0
            for worker in self._workers.values():
                worker.kill()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _own_worker(self) -> Worker | None:
        with self._lock:
            if threading.get_ident() not in self._workers and len(self._workers) < self._processes:
                self._workers[threading.get_ident()] = Worker()
            return self._workers.get(threading.get_ident())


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
    def admit(self, job: Job) -> Iterator[bool]:
        """Wait until the job fits, and tell if one thread will do. One that needs too much runs alone."""
        need = min(job.memory_bytes(), self._budget)
        with self._changed:
            self._changed.wait_for(lambda: need <= self._unclaimed)
            self._unclaimed -= need
        # Where too few jobs run to fill the cores, their loops share one pool of threads.
        fills_cores = self._workers == self._cores and need * self._cores <= self._budget
        try:
            self.stop_if_closed()
            with nullcontext() if fills_cores else limit_threads(self._cores):
                yield fills_cores
        finally:
            with self._changed:
                self._unclaimed += need
                self._changed.notify_all()
