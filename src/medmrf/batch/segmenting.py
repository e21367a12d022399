"""Segmenting many images, from files to files."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from medmrf.batch.inputs import list_cases, origin_of, source_of
from medmrf.batch.pinning import pins_by_case
from medmrf.batch.results.records import Record
from medmrf.batch.results.rows import described
from medmrf.batch.running.jobs import Job, Run
from medmrf.batch.running.runs import run_jobs
from medmrf.files.annotations.dicom_seg import check_dicom_seg, check_highdicom
from medmrf.files.annotations.points import Pins
from medmrf.files.annotations.probabilities import check_probabilities
from medmrf.files.images.image_files import read_grid
from medmrf.files.names import folded
from medmrf.files.overlays.drawing import write_outline_pictures
from medmrf.files.stored.outlines import EXPORTS, RESULT_FILE, write_outline, write_result
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.tables.model_inputs import with_channels
from medmrf.files.writing.burnt_text import without_burnt_text
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.locks import locked
from medmrf.files.writing.provenance import digest_of, read_json
from medmrf.imaging.gaps import with_gaps_filled
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Floats
from medmrf.runtime.compiling_ahead import compiling_ahead
from medmrf.runtime.errors import InputError, blaming
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.outline import Outline

if TYPE_CHECKING:
    from medmrf.segmentation.model import Model

# A case's memory: the search, and for each voxel the image, its float copies and the masks.
SEARCH_BYTES = 300_000_000
BYTES_A_VOXEL = 24
# Enough of a model's digest to tell it from the others of a study.
SHOWN_DIGITS = 8


@dataclass(frozen=True)
class Settings:
    """All that the cases of a batch share."""

    model: Path
    model_digest: str
    exact: bool
    method: str | None
    exports: tuple[str, ...]
    no_prior: bool = False


@dataclass(frozen=True, kw_only=True)
class SegmentJob(Job):
    """`pins` is None where the run says nothing of this case's pins, and empty where it lets them go."""

    case: CaseFiles
    shared: Settings
    pins: Pins | None

    @classmethod
    def of(cls, case: CaseFiles, shared: Settings, pins: Pins | None = None) -> Self:
        cells: dict[str, Any] = {
            "model_file": shared.model.name,
            "model_digest": shared.model_digest[:SHOWN_DIGITS],
        }
        return cls(
            id=case.id,
            source=source_of(case),
            origin=origin_of(case),
            reads=[case.probabilities] if case.probabilities else (),
            cells=cells | ({"no_prior": True} if shared.no_prior else {}),
            columns={"patient": case.patient, **case.columns} if case.patient else case.columns,
            recipe=described({"case": case, "settings": shared}),
            case=case,
            shared=shared,
            pins=pins,
        )

    def settings(self) -> tuple[object, ...]:
        shared = vars(self.shared) | {"model": None}  # A model is the same wherever it lies.
        if not self.shared.no_prior:  # An option that is off must not outdate results from before it existed.
            del shared["no_prior"]
        return (
            self.case.series,
            self.case.spacing_mm,
            shared,
            self.pins or Pins(),
            *self.case.channel_names[1:],
        )

    def would_undo(self, folder: Path) -> tuple[str, ...]:
        return ("the pins",) if self.pins is None and read_json(folder / RESULT_FILE).get("pins") else ()

    def memory_bytes(self) -> int:
        voxels = math.prod(read_grid(self.case.image, series=self.case.series).shape)
        return SEARCH_BYTES + BYTES_A_VOXEL * voxels * max(
            1, len(self.case.channels or self.case.channel_names)
        )

    def known(self) -> tuple[Sequence[str], Sequence[str]]:
        """Return the structures that are found, and the channels that this takes."""
        model = _model(self.shared.model, self.shared.model_digest)
        return model.structures, model.normalisation.channels

    def outlined(self, image: Image, pins: Mapping[tuple[str, int], Floats], progress: Progress) -> Outline:
        shared, model = self.shared, _model(self.shared.model, self.shared.model_digest)
        options: dict[str, Any] = {
            "exact": shared.exact,
            "method": shared.method,
            "no_prior": shared.no_prior,
        }
        if model.needs_probabilities:
            options["probabilities"] = self.case.read_probabilities(
                image.grid, model.regions, model.label_values
            )
        return model.segment(image, pins=pins or None, **options)

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        settings, case = self.shared, self.case
        if "dicom-seg" in settings.exports:
            check_dicom_seg(case.image)
        structures, channels = self.known()
        began = time.perf_counter()
        image = case.read_image(channels=bool(channels))
        spelt = {folded(name): name for name in structures}
        given = self.pins.for_case(case.id, image.grid) if self.pins else {}
        pins = {(spelt.get(folded(name), name), index): place for (name, index), place in given.items()}
        with blaming(case.image):
            image, gaps = with_gaps_filled(image)
            outline = self.outlined(image, pins, progress)
        if gaps:
            reason = f"{gaps:,} NaN or infinite voxel{'s were' if gaps > 1 else ' was'} filled in"
            outline = replace(outline, review_reasons=(*outline.review_reasons, reason))
        write_outline(folder, outline, case.image, settings.exports, case.series)
        write_outline_pictures(folder, without_burnt_text(image, case.image, outline.masks.values()), outline)
        return write_result(folder, outline, time.perf_counter() - began, pins)


def segment_files(
    inputs: Sequence[str | Path],
    model: str | Path,
    out: str | Path,
    *,
    pins: str | Path | Sequence[str | Path] | None = None,
    unpin: Collection[str] = (),
    no_prior: bool = False,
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

    `Model.segment` does one image in memory.

    Parameters
    ----------
    inputs : sequence of paths
        Images, DICOM folders, folders of images, case tables and dataset folders.
    model : path
        A model from `train_files` or `save_model`.
    out : path
        The folder for the results and `summary.csv`.
    pins : path or sequence of paths, optional
        Files of landmarks to hold in place. A case that they leave out keeps its pinned result.
    unpin : collection of str
        The IDs of cases to redo without their pins.
    no_prior : bool
        Give what the appearance says alone, to see what the prior adds.
    exact : bool
        In 2D, search every position.
    method : str, optional
        The solver for the search: `trws`, `admm` or `subgradient`.
    series : str, optional
        The series of a DICOM folder, or the volume of a 4D file.
    channel : str, optional
        The one channel to use, of a table's or a data set's; or, as in `T1,T2`, the names of a 4D file's.
    exports : collection of str
        More formats to write: `slicer`, `dicom-seg`.
    overwrite : bool
        Redo finished cases, and replace what was edited. No input or truth is ever replaced.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then do the cases.
    progress : callable
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    list of Record
        One a case, with `id`, `source`, `needs_review`, `values` (its cells in `summary.csv`) and a `status`:
        `done`, `reused` (it was up to date), `kept` (`edited` says why) or `failed` (see its `error`).
        A case that fails raises nothing.
    """
    model, out, paths = Path(model), Path(out), [Path(path) for path in inputs]
    check_options(paths, method, exports)
    settings = Settings(model, digest_of(model), exact, method, tuple(sorted(set(exports))), no_prior)
    if no_prior and (pins or exact or method):
        raise InputError("--no-prior has no search, so it takes no --pin, --exact or --method")
    loaded = _model(settings.model, settings.model_digest)
    if exact and loaded.ndim == 3:
        raise InputError(f"{model}: --exact is for 2D models, and this one is 3D")
    pin_files = [Path(pins)] if isinstance(pins, str | Path) else list(map(Path, pins or ()))
    with locked(out), compiling_ahead(f"segment {loaded.ndim}D"):
        cases, named = list_cases(paths, out, series, channel, loaded.normalisation.channels)
        cases = [_for_model(case, loaded) for case in cases]
        pinned = pins_by_case(pin_files, unpin, [case.id for case in cases], out)
        jobs = [SegmentJob.of(case, settings, pinned.get(case.id)) for case in cases]
        gate = Gate([model, *pin_files, *named], overwrite=overwrite)
        return run_jobs(Run(out, "segment", gate), jobs, scheduler=scheduler, progress=progress)


def _for_model(case: CaseFiles, model: "Model") -> CaseFiles:
    """Match a case's channels and probabilities to the model's, from their headers alone."""
    case = with_channels(case, model.normalisation.channels)
    if not model.needs_probabilities:
        return replace(case, probabilities=None)
    with case.named_in_errors():
        if case.probabilities is None:
            raise InputError("the model refines another program's output; name it in a probabilities column")
        try:
            grid = read_grid(case.image, series=case.series)
        except InputError:  # It fails alone when its turn comes.
            return case
        check_probabilities(case.probabilities, grid, model.regions, model.label_values)
    return case


@lru_cache(maxsize=1)
def _model(path: Path, digest: str) -> "Model":
    """Load a model once in each process."""
    from medmrf.files.stored.models import load_model

    model = load_model(path)
    if digest_of(path) != digest:
        raise InputError(f"{path}: the model has changed since the run began")
    return model


def check_options(paths: Sequence[Path], method: str | None, exports: Collection[str]) -> None:
    if not any(path.exists() for path in paths):
        raise InputError(f"{paths[0]}: there is no such file or folder" if paths else "there is no input")
    if method is not None:
        from medmrf.solvers.solve import as_method

        as_method(method)
    if unknown := set(exports) - set(EXPORTS):
        raise InputError(f"there is no export {unknown.pop()}, only {' and '.join(EXPORTS)}")
    if "dicom-seg" in exports:
        check_highdicom()
