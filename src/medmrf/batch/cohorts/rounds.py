"""The rounds of a groupwise registration as batches, so that they resume, spread out and stay on disk."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from medmrf.batch.results.origins import contents_of
from medmrf.batch.results.rows import paths_in, with_paths
from medmrf.batch.running.jobs import Job, Run
from medmrf.batch.running.runs import run_jobs
from medmrf.cohort.groupwise import FEWEST_IMAGES, Fit, Round, fit_image
from medmrf.files.atomic import replacing_file
from medmrf.files.stored.schema import decoded, encoded
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import digest_of_values
from medmrf.imaging.image import Grid, Image
from medmrf.registration.memory import memory_bytes
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_in_threads

WORK_FOLDER = ".rounds"
FIT_FILE = "transform.npz"

Kept = TypeVar("Kept")


class Source(Protocol):
    def read_image(self) -> Image: ...


def digest_of_rows(rows: Sequence[CaseFiles]) -> str:
    """Return what changes with all that the cases hold, and not with their paths or other columns."""
    meanings = [with_paths(replace(row, columns={}), lambda _: Path()) for row in rows]
    return digest_of_values(meanings, list(map_in_threads(lambda row: contents_of([*paths_in(row)]), rows)))


def keep(path: Path, value: Image | Transform) -> Path:
    """Store a value exactly and unpacked, as it is read again within seconds."""
    # A grid that came from a file also holds that file's header.
    grids = {name: each for name, each in vars(value).items() if isinstance(each, Grid)}
    plain: dict[str, Any] = {
        name: Grid(g.shape, g.affine, g.has_spacing, g.plane) for name, g in grids.items()
    }
    arrays: dict[str, Any] = {}
    description = json.dumps(encoded(replace(value, **plain), arrays))
    with replacing_file(path) as unfinished, unfinished.open("wb") as file:
        np.savez(file, description=description, **arrays)
    return path


def kept(path: Path, kind: type[Kept]) -> Kept:
    with np.load(path) as archive:
        arrays: Mapping[str, Array] = archive
        return decoded(json.loads(str(archive["description"])), kind, arrays, {})


@dataclass(frozen=True, kw_only=True)
class FitJob(Job):
    """`key` stands for all that the run reads, and so for the template too."""

    key: str
    image: Source
    grids: tuple[Grid, Grid]
    template: Path
    options: RegistrationOptions
    start: Floats | None
    is_realignment: bool

    def settings(self) -> tuple[object, ...]:
        return self.key, self.options, None if self.start is None else self.start.tolist()

    def fewest_for_processes(self) -> int:
        return (6 if self.is_realignment else 1) * super().fewest_for_processes()

    def memory_bytes(self) -> int:
        return memory_bytes(*self.grids, self.options)

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        template, image = kept(self.template, Image), self.image.read_image()
        similarity, reasons, load = fit_image(
            template, image, self.options, self.start, self.is_realignment, progress
        )
        keep(folder / FIT_FILE, load())
        return {"similarity": similarity, "reasons": list(reasons)}


@dataclass
class Rounds:
    """Call it with each round, within `locked(out)`. It notes the `failures`, and where the last fits lie."""

    out: Path
    key: str
    sources: Mapping[int, tuple[Source, Grid]]
    scheduler: str | None
    progress: Progress
    failures: dict[int, str] = field(default_factory=dict)
    fit_files: dict[int, Path] = field(default_factory=dict)

    def __call__(self, now: Round) -> dict[int, Fit]:
        run = Run(self.out / WORK_FOLDER / f"round-{now.number}", "register", Gate())
        run.out.mkdir(parents=True, exist_ok=True)
        shared: dict[str, Any] = {
            "key": self.key,
            "options": now.options,
            "is_realignment": now.is_realignment,
        }
        shared["template"] = keep(run.out / "template.npz", now.template)
        jobs = {}
        for number, start in now.starts.items():
            source, grid = self.sources[number]
            jobs[number] = FitJob(
                id=str(number), image=source, grids=(now.template.grid, grid), start=start, **shared
            )

        def progress(task: str, done: int, total: int) -> None:
            self.progress(now.name, done, total)

        records = run_jobs(run, list(jobs.values()), scheduler=self.scheduler, progress=progress)
        fits = {}
        for (number, job), record in zip(jobs.items(), records, strict=True):
            if record.status == "failed":
                self.failures[number] = record.error
            else:
                self.fit_files[number] = path = run.folder_of(job) / FIT_FILE
                values = record.values
                fits[number] = Fit(
                    values["similarity"], tuple(values["reasons"]), partial(kept, path, Transform)
                )
        if len(fits) < FEWEST_IMAGES:
            raise InputError(f"too few images could be registered: {next(iter(self.failures.values()))}")
        return fits


def clear_rounds(out: Path) -> None:
    shutil.rmtree(out / WORK_FOLDER, ignore_errors=True)
