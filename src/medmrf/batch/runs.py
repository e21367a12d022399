"""Running a batch of jobs on this computer's cores or on a cluster."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from medmrf.batch.jobs import Job, Run
from medmrf.batch.local import on_this_computer
from medmrf.batch.records import SUMMARY_FILE, Kind, Record, check_kind, write_run
from medmrf.files.atomic import check_writable, recover
from medmrf.files.names import folded
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched

# What stands beside the cases' folders, and so cannot be an ID.
RESERVED_NAMES = (SUMMARY_FILE, "scores.csv", "scores.json", "report.html", "report_cases")

log = logging.getLogger("medmrf")


def run_jobs(
    jobs: Sequence[Job],
    out: Path,
    kind: Kind,
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Progress = unwatched,
) -> list[Record]:
    """Bring `out/ID` up to date for each job, and write the summary. Call it within `claimed(out)`."""
    check_kind(out, kind)
    for job in jobs:
        if folded(job.id) in RESERVED_NAMES:
            raise InputError(f"the ID {job.id} is the name of a file that medmrf writes; choose another")
    run = Run(out.resolve(), kind, os.urandom(8).hex(), overwrite)
    task = f"{kind}ing".capitalize()
    if scheduler is None:
        finishing = on_this_computer(run, jobs, progress)
    else:
        from medmrf.batch.cluster import on_cluster

        finishing = on_cluster(run, jobs, scheduler)
    records: dict[str, Record] = {}
    progress(task, 0, len(jobs))
    try:
        with closing(finishing):
            for record in finishing:
                records[record.id] = record
                progress(task, len(records), len(jobs))
        # A worker that died has left its half-written folder behind.
        recover(out)
    finally:
        if records:
            write_run(out, kind, (records[job.id] for job in jobs if job.id in records))
    return [records[job.id] for job in jobs]


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Be the only run that writes into a folder, and clear away what a killed one left there."""
    from filelock import FileLock, Timeout

    check_writable(out, "folder")
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.warning("Waiting for another run that is writing into %s.", out)
        lock.acquire()
    try:
        recover(out)
        yield
    finally:
        lock.release()
