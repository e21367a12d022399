"""Running a batch of jobs on this computer's cores or on a cluster."""

import logging
from collections.abc import Sequence
from contextlib import closing

from medmrf.batch.results.records import Record, check_kind
from medmrf.batch.results.summary import SUMMARY_FILE, follow_edits, write_run
from medmrf.batch.running.jobs import Job, Run
from medmrf.batch.running.local import on_this_computer
from medmrf.files.atomic import recover
from medmrf.files.names import folded, safe_name
from medmrf.files.writing.provenance import read_record
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads

# What stands beside the cases' folders, and so cannot be an ID.
RESERVED_NAMES = (SUMMARY_FILE, "scores.csv", "scores.json", "report.html", "report_cases", "review")

log = logging.getLogger("medmrf")


def run_jobs(
    run: Run, jobs: Sequence[Job], *, scheduler: str | None = None, progress: Progress = unwatched
) -> list[Record]:
    """Bring `out/ID` up to date for each job, and write the summary. Call it within `locked(out)`."""
    run.gate.check_not_input(run.out / SUMMARY_FILE)
    for job in jobs:
        if folded(safe_name(job.id)) in RESERVED_NAMES:
            raise InputError(f"the ID {job.id} is the name of a file that medmrf writes; choose another")
    earlier = _check_origins(run, jobs)
    task = f"{run.kind}ing".capitalize()
    if scheduler is None:
        finishing = on_this_computer(run, jobs, progress)
    else:
        from medmrf.batch.running.cluster import on_cluster

        finishing = on_cluster(run, jobs, scheduler)
    records: dict[str, Record] = {}
    progress(task, 0, len(jobs))
    try:
        with closing(finishing):
            for record in finishing:
                records[record.id] = record
                progress(task, len(records), len(jobs))
    finally:
        # A worker that died has left its half-written folder behind. A cluster's may still be at work.
        if scheduler is None or len(records) == len(jobs):
            recover(run.out)
        if records:
            write_run(run.out, run.kind, (records[job.id] for job in jobs if job.id in records))
    follow_edits(run.out, records.values())
    _tell_changes(run, jobs, earlier)
    return [records[job.id] for job in jobs]


def run_alone(run: Run, job: Job, progress: Progress = unwatched) -> Record:
    """Bring `out` itself up to date, and raise what a batch would record. Call it within `locked(out)`."""
    if "template" in read_record(run.out):
        raise InputError(f"{run.out}: it holds the results of `medmrf template`; choose another folder")
    earlier = _check_origins(run, [job])
    record = run.settle(job, progress)
    _tell_changes(run, [job], earlier)
    return record


def _check_origins(run: Run, jobs: Sequence[Job]) -> list[object]:
    """Refuse to put one case's result in the place of another's. Returns each earlier result's images."""
    check_kind(run.out, run.kind)

    def check(job: Job) -> object:
        stored = read_record(folder := run.folder_of(job))
        if "key" in stored and not run.gate.overwrite and job.origin.is_other_than(stored, run.out):
            other = "give the case another ID" if job.id else "choose another folder"
            raise InputError(
                f"{folder} holds the result of another scan ({stored['source']}) than {job.source}; "
                f"{other}, delete that result, or pass --overwrite"
            )
        return _contents(stored)

    return list(map_in_threads(check, jobs))


def _tell_changes(run: Run, jobs: Sequence[Job], earlier: Sequence[object]) -> None:
    for job, contents in zip(jobs, earlier, strict=True):
        if contents and contents != _contents(read_record(run.folder_of(job))):
            log.warning("%s was replaced, because its image has changed: %s", run.folder_of(job), job.source)


def _contents(stored: dict) -> object:
    return stored.get("origin", {}).get("contents")
