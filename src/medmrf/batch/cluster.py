"""Running jobs on the workers of a Dask scheduler. They share a disk with the caller, and get only paths."""

import logging
from collections.abc import Generator, Sequence

from medmrf.batch.failures import explain
from medmrf.batch.jobs import Job, Run, failure
from medmrf.batch.local import as_finished
from medmrf.batch.records import Record
from medmrf.runtime.errors import InputError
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
        for job, future in as_finished(lambda job: executor.submit(_settle, run, job), jobs, JOBS_AT_ONCE):
            if future.cancelled():
                raise InputError(f"{address}: the scheduler has gone; run the command again to resume")
            if isinstance(future.exception(), KilledWorker):
                yield failure(job, "each worker that tried it died, perhaps for want of memory")
            else:
                yield future.result()


def _settle(run: Run, job: Job) -> Record:
    work_alone()  # Each of a worker's threads has a job of its own.
    return run.settle(job)
