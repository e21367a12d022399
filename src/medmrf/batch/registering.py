"""Registering one pair, or the pairs of a table, from files to files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.batch.jobs import Job, Run
from medmrf.batch.one_pair import pair_memory_bytes, register_pair
from medmrf.batch.origins import Origin
from medmrf.batch.records import Record, pair_values
from medmrf.batch.rows import described, files_named, paths_in
from medmrf.batch.runs import run_alone, run_jobs
from medmrf.files.gate import Gate
from medmrf.files.locks import locked
from medmrf.files.stored.transforms import TRANSFORM_FILES, files_of_transform, read_start
from medmrf.files.tables.pairs import PairFiles, read_pair_table
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched

MAPS = ("warped.nii.gz", "warped.png", "jacobian.nii.gz", "uncertainty.nii.gz", "before_after.png")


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
        gate.check_folder(out, [*TRANSFORM_FILES, *MAPS])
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
        return pair_memory_bytes(self.pair, self.options)

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        start = read_start(self.start) if isinstance(self.start, Path) else self.start
        return pair_values(register_pair(self.pair, folder, self.options, start=start, progress=progress))
