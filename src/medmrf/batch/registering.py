"""Registering one pair, or the pairs of a table, from files to files."""

from collections.abc import Collection
from pathlib import Path

from medmrf.batch.pair_job import PairJob
from medmrf.batch.results.records import Record
from medmrf.batch.results.rows import files_named, paths_in
from medmrf.batch.running.jobs import Run
from medmrf.batch.running.runs import run_alone, run_jobs
from medmrf.files.stored.registrations import REGISTRATION_FILES
from medmrf.files.stored.transforms import read_start
from medmrf.files.tables.pairs import PairFiles, read_pair_table
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.locks import locked
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Floats
from medmrf.runtime.compiling_ahead import compiling_ahead
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched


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
    with locked(out), compiling_ahead("register"):
        gate.check_folder(out, REGISTRATION_FILES)
        return run_alone(Run(out, "register", gate), job, progress)


def register_table(
    table: str | Path,
    out: str | Path,
    options: RegistrationOptions | None = None,
    *,
    guide: str | Collection[str] = (),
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
    guide : {"points", "labels"} or both, optional
        Let each pair's points or label maps steer it. Otherwise they serve only for scoring.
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
    jobs = [PairJob.of(pair, options, start, guide) for pair in pairs]
    for job in jobs:
        job.check_inputs()
    gate = Gate([*files_named(table, pairs), *jobs[0].reads], overwrite=overwrite)
    with locked(Path(out)), compiling_ahead("register"):
        return run_jobs(Run(Path(out), "register", gate), jobs, scheduler=scheduler, progress=progress)
