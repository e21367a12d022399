"""Bringing one case's folder up to date. Doing so twice, or being killed halfway, harms nothing."""

import errno
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import medmrf
from medmrf.batch.results.origins import Origin, contents_of
from medmrf.batch.results.records import Kind, Record, Status, record_of
from medmrf.batch.results.reviews import read_history
from medmrf.batch.running.failures import explain
from medmrf.files.atomic import replacing_file
from medmrf.files.names import case_folder
from medmrf.files.stored.outlines import corrected_sizes
from medmrf.files.writing.gate import Gate, NotOurs
from medmrf.files.writing.provenance import RECORD_FILE, digest_of_values, edited_files, read_record
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched


@dataclass(frozen=True, kw_only=True)
class Job:
    """The work for one case. It is small and can be pickled. Its paths are as the user gave them.

    `source` names the images of its `origin` in the summary, and `cells` and `columns` go there too.
    `reads` are the other files that decide the result. The `recipe` is kept for whoever opens the case later.
    """

    id: str
    source: str = ""
    origin: Origin = field(default_factory=lambda: Origin(()))
    reads: Sequence[Path] = ()
    cells: Mapping[str, Any] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    recipe: Any = None

    def settings(self) -> tuple[object, ...]:
        """Return all else that could change the result. Only its `repr` counts."""
        return ()

    def would_undo(self, folder: Path) -> tuple[str, ...]:
        """Name any corrections in an earlier result, other than edited files, that this job lacks."""
        return ()

    def fewest_for_processes(self) -> int:
        """Return how many such jobs repay starting worker processes, which takes most of a second."""
        return 32

    def memory_bytes(self) -> int:
        """Estimate the memory that the work takes, without doing it."""
        raise NotImplementedError

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        """Fill an empty folder, and return the case's cells in the summary."""
        raise NotImplementedError


Admission = Callable[[Job], AbstractContextManager[object]]
"""Entered around a job's real work, so that it can wait for room."""


@dataclass(frozen=True)
class Run:
    """One start of a batch. Its `name` marks the results that it has already made.

    A job without an ID is a lone one, whose results go into `out` itself.
    """

    out: Path
    kind: Kind
    gate: Gate
    name: str = field(default_factory=lambda: os.urandom(8).hex())

    def folder_of(self, job: Job) -> Path:
        return case_folder(self.out, job.id) if job.id else self.out

    def attempt(self, job: Job, progress: Progress = unwatched, admit: Admission = nullcontext) -> Record:
        """Settle a job, or record why not. Only a full disk is raised: it would fail all the rest."""
        try:
            return self.settle(job, progress, admit)
        except Exception as error:
            if _is_full_disk(error):
                raise
            return failure(job, explain(error))

    def settle(self, job: Job, progress: Progress = unwatched, admit: Admission = nullcontext) -> Record:
        """Do a job, unless its result is there or holds the user's work."""
        if not self.out.is_dir():
            raise InputError(f"{self.out}: this worker cannot see the folder; it must be on a shared disk")
        folder, overwrite = self.folder_of(job), self.gate.overwrite
        earlier = read_record(folder)
        # A cluster repeats a job whose worker died after writing the result.
        if earlier.get("run") == self.name:
            return _record(job, folder, earlier, "done")
        if job.id and not overwrite and "key" not in earlier and any(folder.glob("*")):
            raise InputError(f"{folder}: no batch made this folder; move it, or pass --overwrite")
        now = self._described(job)
        if earlier and not overwrite:
            if earlier.get("key") == now["key"] and all((folder / n).exists() for n in earlier["files"]):
                current = earlier | now | {"values": earlier["values"] | dict(job.cells)}
                if current != earlier:  # The inputs have moved.
                    with replacing_file(folder / RECORD_FILE) as partial:
                        partial.write_text(json.dumps(current))
                return _record(job, folder, current, "reused", edited_files(folder))
            is_corrected = earlier.get("correction") or read_history(self.out, job.id).get("head")
            work = ("the corrections",) if is_corrected else job.would_undo(folder)
            if "key" in earlier and (edited := (*edited_files(folder), *work)):
                return _record(job, folder, earlier, "kept", edited)
        try:
            self.gate.check_folder(folder)
            with admit(job), self.gate.folder(folder, now, is_shared=not job.id) as fresh:
                values = {**job.perform(fresh, progress), **job.cells}
                now |= {"run": self.name, "finished": time.time(), "values": values}
        except NotOurs as refusal:  # The user may save a correction even while the case is being redone.
            if not job.id or "key" not in earlier:
                raise
            return _record(job, folder, earlier, "kept", refusal.names)
        return _record(job, folder, now, "done")

    def _described(self, job: Job) -> dict[str, Any]:
        contents = contents_of([*job.origin.images, *job.reads])
        return {
            "kind": self.kind,
            "id": job.id,
            "key": digest_of_values(contents, job.settings(), medmrf.__version__),
            "source": job.source,
            "origin": job.origin.described(self.out, contents[: len(job.origin.images)]),
            "recipe": job.recipe,
        }


def failure(job: Job, error: str) -> Record:
    return Record(job.id, "failed", job.source, columns=job.columns, error=error, finished=time.time())


def _record(
    job: Job, folder: Path, stored: Mapping[str, Any], status: Status, edited: tuple[str, ...] = ()
) -> Record:
    values = {**stored["values"], **corrected_sizes(folder, edited)}
    found = record_of(job.id, stored, status)
    return replace(
        found, source=job.source, values=values, columns=job.columns, edited=edited, finished=time.time()
    )


def _is_full_disk(error: BaseException | None) -> bool:
    while error is not None and getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
        error = error.__cause__
    return error is not None
