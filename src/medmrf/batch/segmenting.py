"""Segmenting many images, from files to files."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medmrf.batch.inputs import list_cases, source_of
from medmrf.batch.records import Record, digest_of, key_of, read_json
from medmrf.batch.runs import claimed, run_jobs
from medmrf.files.annotations.dicom_seg import check_dicom_seg, check_highdicom
from medmrf.files.annotations.points import Pins, read_pins
from medmrf.files.images.image_files import read_grid
from medmrf.files.names import folded
from medmrf.files.overlays.drawing import write_outline_pictures
from medmrf.files.stored.outlines import EXPORTS, RESULT_FILE, write_outline, write_result
from medmrf.files.tables.cases import CaseFiles
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched

if TYPE_CHECKING:
    from medmrf.segmentation.model import Model

# A case's memory: the search, and for each voxel the image, its float copies and the masks.
SEARCH_BYTES = 300_000_000
BYTES_A_VOXEL = 24


@dataclass(frozen=True)
class Settings:
    """All that the cases of a batch share."""

    model: Path
    model_digest: str
    exact: bool
    method: str | None
    exports: tuple[str, ...]


@dataclass(frozen=True)
class SegmentJob:
    case: CaseFiles
    settings: Settings
    pins: Pins
    has_pins_file: bool

    @property
    def id(self) -> str:
        return self.case.id

    @property
    def source(self) -> str:
        return source_of(self.case)

    @property
    def columns(self) -> Mapping[str, str]:
        return {"patient": self.case.patient, **self.case.columns} if self.case.patient else self.case.columns

    def key(self) -> str:
        settings = vars(self.settings) | {"model": None}  # A model is the same wherever it lies.
        return key_of([self.case.image], self.case.series, self.case.spacing_mm, settings, self.pins)

    def would_undo(self, folder: Path) -> tuple[str, ...]:
        # A pins file that leaves the case out lets its pins go. A run without one has only forgotten them.
        return ("the pins",) if not self.has_pins_file and read_json(folder / RESULT_FILE).get("pins") else ()

    def memory_bytes(self) -> int:
        return SEARCH_BYTES + BYTES_A_VOXEL * math.prod(
            read_grid(self.case.image, series=self.case.series).shape
        )

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        settings, case = self.settings, self.case
        if "dicom-seg" in settings.exports:
            check_dicom_seg(case.image)
        model = _model(settings.model, settings.model_digest)
        began = time.perf_counter()
        image = case.read_image()
        spelt = {folded(name): name for name in model.structures}
        given = self.pins.for_case(case.id, image.grid)
        pins = {(spelt.get(folded(name), name), index): place for (name, index), place in given.items()}
        try:
            outline = model.segment(image, pins=pins or None, exact=settings.exact, method=settings.method)
        except InputError as error:
            raise InputError(f"{case.image}: {error}") from error
        write_outline(folder, outline, case.image, settings.exports, case.series)
        write_outline_pictures(folder, image, outline)
        return write_result(folder, outline, time.perf_counter() - began, pins)


def segment_files(
    inputs: Sequence[str | Path],
    model: str | Path,
    out: str | Path,
    *,
    pins: str | Path | None = None,
    exact: bool = False,
    method: str | None = None,
    series: str | None = None,
    channel: str | None = None,
    exports: Collection[str] = (),
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Progress = unwatched,
) -> list[Record]:
    """Segment images, DICOM folders and the cases of tables into `out/ID`, and resume where that has begun.

    A case that fails is recorded, and the rest go on. `Model.segment` does one image in memory.
    """
    model, out, paths = Path(model), Path(out), [Path(path) for path in inputs]
    _check_options(method, exports)
    if not any(path.exists() for path in paths):
        raise InputError(f"{paths[0]}: there is no such file or folder" if paths else "there is no input")
    settings = Settings(model.absolute(), digest_of(model), exact, method, tuple(sorted(set(exports))))
    loaded = _model(settings.model, settings.model_digest)
    if exact and loaded.ndim == 3:
        raise InputError(f"{model}: --exact is for 2D models, and this one is 3D")
    pinned = Pins() if pins is None else read_pins(pins)
    with claimed(out):
        cases = list_cases(paths, out, series, channel)
        _check_pins(pinned, pins, cases, out)
        jobs = [SegmentJob(case, settings, pinned.only(case.id), pins is not None) for case in cases]
        return run_jobs(jobs, out, "segment", overwrite=overwrite, scheduler=scheduler, progress=progress)


@lru_cache(maxsize=1)
def _model(path: Path, digest: str) -> "Model":
    """Load a model once in each process."""
    from medmrf.files.stored.models import load_model

    model = load_model(path)
    if digest_of(path) != digest:
        raise InputError(f"{path}: the model has changed since the run began")
    return model


def _check_options(method: str | None, exports: Collection[str]) -> None:
    if method is not None:
        from medmrf.solvers.solve import as_method

        as_method(method)
    if unknown := set(exports) - set(EXPORTS):
        raise InputError(f"there is no export {unknown.pop()}, only {' and '.join(EXPORTS)}")
    if "dicom-seg" in exports:
        check_highdicom()


def _check_pins(pins: Pins, path: str | Path | None, cases: Sequence[CaseFiles], out: Path) -> None:
    if pins.ids == [""]:
        if len(cases) > 1:
            raise InputError(f"{path}: with several cases, the pins need an id column")
        return
    ids = {case.id for case in cases}
    for name in pins.ids:
        if name not in ids and not (out / name).is_dir():
            raise InputError(f"{path}: it pins landmarks of {name}, but there is no such case")
