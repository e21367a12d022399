"""Bringing one case's folder up to date. Doing so twice, or being killed halfway, harms nothing."""

import errno
import json
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from medmrf.batch.failures import explain
from medmrf.batch.records import RECORD_FILE, Kind, Record, digest_of, edited_files, files_in, read_record
from medmrf.files.atomic import replacing_folder
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched


class Job(Protocol):
    """The work for one case. It is small and can be pickled, and its paths are absolute."""

    @property
    def id(self) -> str: ...
    @property
    def source(self) -> str: ...
    @property
    def columns(self) -> Mapping[str, str]: ...

    def key(self) -> str:
        """Return text that changes with anything that could change the result."""

    def would_undo(self, folder: Path) -> tuple[str, ...]:
        """Name any corrections in an earlier result, other than edited files, that this job lacks."""

    def memory_bytes(self) -> int:
        """Estimate the memory that the work takes, without doing it."""

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        """Fill an empty folder, and return the case's cells in the summary."""


Admission = Callable[[Job], AbstractContextManager[object]]
"""Entered around a job's real work, so that it can wait for room."""


@dataclass(frozen=True)
class Run:
    """One start of a batch. Its `name` marks the results that it has already made."""

    out: Path
    kind: Kind
    name: str
    overwrite: bool

    def settle(self, job: Job, progress: Progress = unwatched, admit: Admission = nullcontext) -> Record:
        """Do a job unless its result is there. Only a full disk is raised: it would fail all the rest."""
        try:
            return self._settle(job, progress, admit)
        except Exception as error:
            if _is_full_disk(error):
                raise
            return failure(job, explain(error))

    def _settle(self, job: Job, progress: Progress, admit: Admission) -> Record:
        if not self.out.is_dir():
            raise InputError(f"{self.out}: this worker cannot see the folder; it must be on a shared disk")
        folder, key = self.out / job.id, job.key()
        earlier = read_record(folder)
        if not self.overwrite and not earlier and folder.is_dir() and any(folder.iterdir()):
            raise InputError(f"{folder}: no batch made this folder; move it, or pass --overwrite")

        def record(stored: Mapping[str, Any], status: Any, edited: tuple[str, ...] = ()) -> Record:
            return Record(job.id, status, job.source, stored["values"], job.columns, "", edited, time.time())

        # A cluster repeats a job whose worker died after writing the result.
        if earlier.get("run") == self.name:
            return record(earlier, "done")
        if earlier and not self.overwrite:
            edited = edited_files(folder)
            if earlier["key"] == key and all((folder / name).exists() for name in earlier["files"]):
                return record(earlier, "reused", edited)
            if edited := (*edited, *job.would_undo(folder)):
                return record(earlier, "kept", edited)
        try:
            with admit(job):
                return record(self._redo(job, key, folder, progress), "done")
        except _EditedMeanwhile:
            return record(earlier, "kept", edited_files(folder))

    def _redo(self, job: Job, key: str, folder: Path, progress: Progress) -> dict[str, Any]:
        with replacing_folder(folder) as fresh:
            (fresh / RECORD_FILE).touch()
            values = dict(job.perform(fresh, progress))
            files = {name: digest_of(fresh / name) for name in files_in(fresh)}
            stored = {"kind": self.kind, "run": self.name, "key": key, "source": job.source}
            record: dict[str, Any] = stored | {"finished": time.time(), "values": values, "files": files}
            # Opened without creating it, so a folder that a later run cleared away is never passed as whole.
            with (fresh / RECORD_FILE).open("r+") as file:
                file.write(json.dumps(record))
            self._carry_over(folder, fresh)
        return record

    def _carry_over(self, folder: Path, fresh: Path) -> None:
        """Copy the files that the user added to the old result into the new one."""
        if not self.overwrite and edited_files(folder):
            raise _EditedMeanwhile
        written = read_record(folder).get("files", {})
        for name in files_in(folder):
            if name not in written and not (self.overwrite and (fresh / name).exists()):
                (fresh / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(folder / name, fresh / name)


class _EditedMeanwhile(Exception):
    """The user saved a correction while the case was being redone."""


def failure(job: Job, error: str) -> Record:
    return Record(job.id, "failed", job.source, columns=job.columns, error=error, finished=time.time())


def _is_full_disk(error: BaseException | None) -> bool:
    while error is not None and getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
        error = error.__cause__
    return error is not None
