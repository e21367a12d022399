"""Registering one pair, or the pairs of a table, from files to files."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.batch.results.origins import Origin
from medmrf.batch.results.records import Record, pair_values
from medmrf.batch.results.rows import described, files_named, paths_in
from medmrf.batch.running.jobs import Job, Run
from medmrf.batch.running.runs import run_alone, run_jobs
from medmrf.files.annotations.truth import read_mask
from medmrf.files.images.image_files import chosen_by, is_picture, output_suffix, read_grid, read_image
from medmrf.files.stored.registrations import REGISTRATION_FILES, write_registration
from medmrf.files.stored.transforms import files_of_transform, read_start
from medmrf.files.tables.pairs import PairFiles, read_pair_table
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.locks import locked
from medmrf.imaging.image import Grid, Image
from medmrf.registration.inputs import check_grids
from medmrf.registration.memory import check_memory, memory_bytes
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.register import register
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads

SIDES = ("fixed", "moving")


def register_files(
    fixed: str | Path,
    moving: str | Path,
    out: str | Path,
    options: RegistrationOptions | None = None,
    *,
    fixed_mask: str | Path | None = None,
    moving_mask: str | Path | None = None,
    fixed_series: str | None = None,
    moving_series: str | None = None,
    start: str | Path | Floats | None = None,
    overwrite: bool = False,
    progress: Progress = unwatched,
) -> Record:
    """Register one pair of files, as `medmrf register FIXED MOVING` does.

    Parameters
    ----------
    fixed, moving : path
        The image that stays, and the image to move onto it.
    out : path
        The folder for the results. Other files in it stay.
    options : RegistrationOptions, optional
        How to register.
    fixed_mask, moving_mask : path, optional
        Match only inside these masks.
    fixed_series, moving_series : str, optional
        The series of a DICOM folder, or the volume of a 4D file.
    start : path or ndarray, optional
        Earlier results, a linear transform's file, or a matrix from the fixed world to the moving one.
    overwrite : bool
        Register again, and replace edited files, files that medmrf did not write, and another pair's results.
    progress : callable
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    Record
        As from `register_table`. Its `status` is `done`, or `reused` if `out` was up to date.
    """
    out = Path(out)
    masks = (None if mask is None else Path(mask) for mask in (fixed_mask, moving_mask))
    series = {"fixed_series": fixed_series, "moving_series": moving_series}
    pair = PairFiles("", Path(fixed), Path(moving), *masks, **series)  # type: ignore[arg-type]
    job = PairJob.of(pair, options, start)
    gate = Gate([*paths_in(pair), *job.reads], overwrite=overwrite)
    with locked(out):
        gate.check_folder(out, REGISTRATION_FILES)
        return run_alone(Run(out, "register", gate), job, progress)


def register_table(
    table: str | Path,
    out: str | Path,
    options: RegistrationOptions | None = None,
    *,
    start: str | Path | Floats | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Progress = unwatched,
) -> list[Record]:
    """Register each pair of a table into `out/ID`, and resume where that has begun.

    Parameters
    ----------
    table : path
        The table of pairs.
    out : path
        The folder for the results and `summary.csv`.
    options : RegistrationOptions, optional
        How to register.
    start : path or ndarray, optional
        A linear transform's file, or a matrix from the fixed world to the moving one, for all pairs.
    overwrite : bool
        Redo finished pairs, and replace what was edited. No input is ever replaced.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then do the pairs.
    progress : callable
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    list of Record
        One a pair, as from `segment_files`. A pair that fails raises nothing.
    """
    if isinstance(start, str | Path) and isinstance(read_start(start), Transform):
        raise InputError(f"{start}: a table of pairs can start only from an affine, such as its affine.tfm")
    pairs = read_pair_table(table)
    jobs = [PairJob.of(pair, options, start) for pair in pairs]
    gate = Gate([*files_named(table, pairs), *jobs[0].reads], overwrite=overwrite)
    with locked(Path(out)):
        return run_jobs(Run(Path(out), "register", gate), jobs, scheduler=scheduler, progress=progress)


@dataclass(frozen=True, kw_only=True)
class PairJob(Job):
    pair: PairFiles
    options: RegistrationOptions
    start: Path | Floats | None

    @classmethod
    def of(
        cls, pair: PairFiles, options: RegistrationOptions | None, start: str | Path | Floats | None = None
    ) -> "PairJob":
        options, start = options or RegistrationOptions(), Path(start) if isinstance(start, str) else start
        masks = filter(None, (pair.fixed_mask, pair.moving_mask))
        return cls(
            id=pair.id,
            source=f"{pair.moving} to {pair.fixed}",
            origin=Origin((pair.fixed, pair.moving), (pair.fixed_series, pair.moving_series)),
            reads=[*masks, *(files_of_transform(start) if isinstance(start, Path) else ())],
            columns=pair.columns,
            recipe=described({"pair": pair, "options": options, "start": start}),
            pair=pair,
            options=options,
            start=start,
        )

    def settings(self) -> tuple[object, ...]:
        pair = self.pair
        given = [path is not None for path in (pair.fixed, pair.moving, pair.fixed_mask, pair.moving_mask)]
        matrix = None if isinstance(self.start, Path | None) else np.asarray(self.start).tolist()
        return given, pair.fixed_series, pair.moving_series, self.options, matrix

    def memory_bytes(self) -> int:
        return memory_bytes(*self._checked_grids(), self.options)

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        pair, began = self.pair, time.perf_counter()
        grids = self._checked_grids()
        start = read_start(self.start, grids) if isinstance(self.start, Path) else self.start
        with _naming(pair):
            check_memory(*grids, self.options)
            fixed, moving = map_in_threads(partial(_read_side, _read_scan, pair), SIDES)
            masks: dict[str, Any] = {
                f"{side}_mask": read_mask(path, image.grid)
                for side, image in zip(SIDES, (fixed, moving), strict=True)
                if (path := getattr(pair, f"{side}_mask"))
            }
            transform = register(
                fixed.grey(), moving.grey(), self.options, **masks, start=start, progress=progress
            )
        progress("writing", 0, 1)
        suffix = output_suffix(pair.fixed, fixed.ndim)
        result = write_registration(folder, transform, fixed, moving, suffix, (pair.fixed, pair.moving))
        progress("writing", 1, 1)
        # The seconds stay out of result.json, so that every run writes the same.
        return pair_values(result | {"seconds": time.perf_counter() - began})

    def _checked_grids(self) -> tuple[Grid, Grid]:
        pair = self.pair
        fixed, moving = (_read_side(read_grid, pair, side) for side in SIDES)
        with _naming(pair):
            check_grids(fixed, moving, self.options)
        return fixed, moving


def _read_side(read: Callable[..., Any], pair: PairFiles, side: str) -> Any:
    with chosen_by(f"a {side}_series column" if pair.id else f"--{side}-series"):
        return read(getattr(pair, side), series=getattr(pair, f"{side}_series"))


def _read_scan(path: Path, series: str | None) -> Image:
    image = read_image(path, series=series, channels=is_picture(path))
    return Image(image.voxels, image.grid, image.channels, image.modalities)


@contextmanager
def _naming(pair: PairFiles) -> Iterator[None]:
    """Name the pair in an error that names none of its files."""
    try:
        yield
    except InputError as error:
        if any(str(path) in str(error) for path in paths_in(pair)):
            raise
        raise InputError(f"{pair.moving} to {pair.fixed}: {error}") from error
