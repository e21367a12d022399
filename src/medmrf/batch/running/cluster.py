"""Running jobs on the workers of a Dask scheduler. They share a disk with the caller, and get only paths."""

import logging
import os
from collections.abc import Generator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from pathlib import Path

from medmrf.batch.results.records import Record
from medmrf.batch.results.rows import with_paths
from medmrf.batch.running.failures import explain
from medmrf.batch.running.jobs import Job, Run, failure
from medmrf.batch.running.local import Room, as_finished
from medmrf.runtime.errors import InputError
from medmrf.runtime.memory import free_bytes
from medmrf.runtime.threads import work_alone

# Enough to fill a large cluster, and few enough to cost the scheduler nothing.
JOBS_AT_ONCE = 2048
CONNECT_SECONDS = 10


def on_cluster(run: Run, jobs: Sequence[Job], address: str) -> Generator[Record, None, None]:
    """Yield each job's record. Dask gives the jobs of a worker that dies to another."""
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise InputError("--scheduler needs Dask: install medmrf with its `cluster` extra") from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({explain(error)})") from error
    with client:
        if not client.nthreads():
            logging.getLogger("medmrf").warning("Waiting for workers to join %s.", address)
        executor = client.get_executor(pure=False)

        def submit(job: Job) -> Future[Record]:
            own = replace(run, out=run.out.absolute(), gate=run.gate.near(run.folder_of(job)))
            return executor.submit(_attempt, own, with_paths(job, Path.absolute))

        # Dask blames every job that a dying worker held, so those get another turn, one at a time.
        suspects: list[Job] = []
        for turn, at_once in (jobs, JOBS_AT_ONCE), (suspects, 1):
            for job, future in as_finished(submit, turn, at_once):
                if future.cancelled():
                    raise InputError(f"{address}: the scheduler has gone; run the command again to resume")
                if not isinstance(future.exception(), KilledWorker):
                    yield _as_typed(future.result())
                elif turn is suspects:
                    yield failure(job, "each worker that tried it died, perhaps for want of memory")
                else:
                    suspects.append(job)


def _as_typed(record: Record) -> Record:
    """Workers get absolute paths, but the summary must not name the folder that the user stood in."""
    here = Path.cwd()
    return replace(record, error=record.error.replace(f"{here}{os.sep}", "")) if here.name else record


def _attempt(run: Run, job: Job) -> Record:
    from distributed import get_worker

    work_alone()  # Each of a worker's threads has a job of its own.
    return run.attempt(job, admit=_room(get_worker().memory_manager.memory_limit).admit)


@cache
def _room(limit: int | None) -> Room:
    """The memory that the threads of one worker share."""
    return Room(1, 1, min(free_bytes(), limit or free_bytes()))
