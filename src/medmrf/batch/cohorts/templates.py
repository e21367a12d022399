"""A cohort's template, from a table of cases to a folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import medmrf
from medmrf.batch.cohorts.rounds import WORK_FOLDER, Rounds, clear_rounds, digest_of_rows, keep, kept
from medmrf.batch.inputs import origin_of, source_of
from medmrf.batch.results.records import Record, check_kind, pair_values
from medmrf.batch.results.rows import described, files_named
from medmrf.batch.running.failures import explain
from medmrf.batch.running.jobs import Job, Run
from medmrf.batch.running.runs import run_jobs
from medmrf.cohort.groupwise import FEWEST_IMAGES, Groupwise, GroupwiseSettings, centred, register_groupwise
from medmrf.cohort.survey import Summary, check_alike, summarise
from medmrf.cohort.template import Probabilities, log_jacobian
from medmrf.files.images.image_files import chosen_by, output_suffix, write_image
from medmrf.files.names import case_folder, folded
from medmrf.files.stored.registrations import write_registration
from medmrf.files.tables.cases import CaseFiles, read_case_table
from medmrf.files.tables.pairs import PairFiles
from medmrf.files.tables.training_sets import open_for_training
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.locks import locked
from medmrf.files.writing.provenance import RECORD_FILE, digest_of_values, read_record
from medmrf.imaging.case import LazyCase
from medmrf.imaging.image import COLOURS, Image
from medmrf.registration.levels.grids import field_grid
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.transform import Transform
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads

SETTINGS = GroupwiseSettings()
PROBABILITIES = "probabilities"
TEMPLATE_FILE, CENTRING_FILE = "template.npz", "centring.npz"
# Writing a case holds three fields and a few maps: this many times the template's bytes.
WRITING_OVER_TEMPLATE = 20


def template_files(
    table: str | Path,
    out: str | Path,
    options: RegistrationOptions = RegistrationOptions(),
    *,
    names: Mapping[int, str] | str | None = None,
    use_image_geometry: bool = False,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Progress = unwatched,
) -> list[Record]:
    """Build the template of a table's cases in `out`, and resume where that has begun.

    Parameters
    ----------
    table : path
        A table of cases, or a dataset folder. Masks and label maps give probability maps.
    out : path
        Gets the template, and for each case ``out/ID`` as from `register_table`, with the template fixed.
    options : RegistrationOptions, optional
        How to register.
    names : mapping or str, optional
        Names for the label maps' values, as in ``1=rv,2=myo``.
    use_image_geometry : bool
        Lay truth whose header disagrees with its image on that image all the same, voxel for voxel.
    overwrite : bool
        Build it again, and replace what was edited. No input is ever replaced.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then do the registrations.
    progress : callable, optional
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    list of Record
        One a case, as from `segment_files`. ``values["in_mean"]`` is false for an outlier. A case that
        fails raises nothing.
    """
    rows, out = read_case_table(table, names, use_image_geometry=use_image_geometry), Path(out)
    summaries, failures = _survey(rows, progress)
    usable = {number: rows[number] for number in summaries}
    labelled = [number for number, row in usable.items() if row.labels or row.masks]
    cases = dict(zip(labelled, _truth([usable[number] for number in labelled], progress), strict=True))
    key = digest_of_values(digest_of_rows(list(usable.values())), options, SETTINGS, medmrf.__version__)
    name = f"template{_suffix(usable, summaries)}"
    if taken := [row.id for row in rows if folded(row.id) in (name, PROBABILITIES)]:
        raise InputError(f"the ID {taken[0]} is the name of a file that medmrf writes; choose another")
    run = Run(out, "register", Gate(files_named(table, rows), overwrite=overwrite))

    def jobs(found: Groupwise | None = None, fit_files: Mapping[int, Path] = {}) -> list[Job]:
        left_out = found.left_out if found else {}
        return [
            CaseJob.of(row, out / name, key, options, fit_files.get(n), left_out.get(n), failures.get(n))
            for n, row in enumerate(rows)
        ]

    with locked(out):
        earlier = read_record(out)
        if "kind" in earlier:
            raise InputError(
                f"{out}: it holds the results of `medmrf {earlier['kind']}`; choose another folder"
            )
        check_kind(out, "register")
        if (
            not overwrite
            and earlier.get("key") == key
            and _is_whole(out, [row.id for row in usable.values()])
        ):
            return run_jobs(run, jobs(), progress=progress)
        former = set(earlier.get("cases", ())) - {row.id for row in usable.values()}
        run.gate.check_folder(out, [name])
        for case_id in *former, *(row.id for row in usable.values()):
            run.gate.check_folder(case_folder(out, case_id))

        rounds = Rounds(
            out, key, {n: (row, summaries[n].grid) for n, row in usable.items()}, scheduler, progress
        )
        found = register_groupwise(lambda n: rows[n].read_image(), summaries, rounds, options, SETTINGS)
        failures |= rounds.failures
        keep(out / WORK_FOLDER / TEMPLATE_FILE, found.template)
        keep(out / WORK_FOLDER / CENTRING_FILE, found.centring)
        # A transform to the earlier template would now lead to the wrong places.
        for case_id in former | {rows[number].id for number in rounds.failures}:
            _clear(run.gate, case_folder(out, case_id))
        records = run_jobs(run, jobs(found, rounds.fit_files), scheduler=scheduler, progress=progress)
        members = ((cases[n].load(), found.transform(n)) for n in found.members if n in cases)
        record = {"key": key, "template": name, "cases": [row.id for row in usable.values()]}
        with run.gate.folder(out, record, is_shared=True) as fresh:
            _write_template(fresh / name, found.template, Probabilities(members, found.template.grid))
        clear_rounds(out)
        return records


@dataclass(frozen=True, kw_only=True)
class CaseJob(Job):
    """Writes a case's folder from its last fit. Without one, it is up to date or the case has failed."""

    case: CaseFiles
    key: str
    options: RegistrationOptions
    fit_file: Path | None
    left_out: str | None
    error: str | None

    @classmethod
    def of(
        cls,
        case: CaseFiles,
        template: Path,
        key: str,
        options: RegistrationOptions,
        fit_file: Path | None,
        left_out: str | None,
        error: str | None,
    ) -> "CaseJob":
        pair = PairFiles(
            case.id, template, case.image, moving_series=case.series, moving_channels=case.channels
        )
        return cls(
            id=case.id,
            source=source_of(case),
            origin=origin_of(case),
            columns=case.columns,
            recipe=described({"pair": pair, "options": options, "start": None}),
            case=case,
            key=key,
            options=options,
            fit_file=fit_file,
            left_out=left_out,
            error=error,
        )

    def settings(self) -> tuple[object, ...]:
        return (self.key,)

    def memory_bytes(self) -> int:
        if self.fit_file is None:
            return 0
        template_bytes = (self.fit_file.parents[2] / TEMPLATE_FILE).stat().st_size
        return WRITING_OVER_TEMPLATE * template_bytes

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        if self.error or self.fit_file is None:
            raise InputError(self.error or "its image changed during the run")
        work = self.fit_file.parents[2]
        template, centring = kept(work / TEMPLATE_FILE, Image), kept(work / CENTRING_FILE, Transform)
        grid = field_grid(template.grid, self.options.field_spacing_mm)
        image = self.case.read_image()
        fitted = replace(kept(self.fit_file, Transform), moving_grid=image.grid)
        transform = centred(centring, fitted, self.left_out, grid)
        # The template shows its cases' burnt-in text where they do.
        suffix, sources = output_suffix(self.case.image, image.ndim), [self.case.image] * 2
        result = write_registration(folder, transform, template, image, suffix, sources)
        write_image(folder / "log_jacobian.nii.gz", log_jacobian(transform))
        return {**pair_values(result), "in_mean": self.left_out is None}


def _survey(rows: Sequence[CaseFiles], progress: Progress) -> tuple[dict[int, Summary], dict[int, str]]:
    def survey(row: CaseFiles) -> Summary | str:
        try:
            with chosen_by("a series column"):
                return summarise(row.read_image())
        except (InputError, OSError) as error:
            return explain(error)

    found = {}
    for number, outcome in enumerate(map_in_threads(survey, rows)):
        found[number] = outcome
        progress("Reading cases", len(found), len(rows))
    summaries = {number: each for number, each in found.items() if isinstance(each, Summary)}
    failures = {number: each for number, each in found.items() if isinstance(each, str)}
    if len(summaries) < FEWEST_IMAGES:
        cause = "".join(f"; {rows[number].id}: {error}" for number, error in list(failures.items())[:1])
        raise InputError(
            f"a template needs {FEWEST_IMAGES} readable cases or more, not {len(summaries)}{cause}"
        )
    check_alike(list(summaries.values()), [f"case {rows[number].id}" for number in summaries])
    return summaries, failures


def _truth(rows: Sequence[CaseFiles], progress: Progress) -> Sequence[LazyCase]:
    return open_for_training(rows, is_kept=False, progress=progress)[0].entries if rows else []


def _suffix(rows: Mapping[int, CaseFiles], summaries: Mapping[int, Summary]) -> str:
    """A PNG holds no spacing, no channels but colour, and only whole numbers of 8 or 16 bits."""
    is_drawable = all(
        output_suffix(rows[number].image, summary.grid.ndim) == ".png"
        and not summary.grid.has_spacing
        and (len(summary.channels) < 2 or summary.channels == COLOURS)
        and summary.dtype in (np.uint8, np.uint16)
        for number, summary in summaries.items()
    )
    return ".png" if is_drawable else ".nii.gz"


def _write_template(path: Path, template: Image, probabilities: Mapping[str, Image]) -> None:
    if path.suffix == ".png":
        voxels = np.rint(template.voxels).clip(0, 255 if template.is_colour else 65535)
        template = template.with_voxels(voxels.astype(np.uint8 if voxels.max() < 256 else np.uint16))
    write_image(path, template)
    if probabilities:
        (folder := path.with_name(PROBABILITIES)).mkdir()
        list(
            map_in_threads(
                lambda name: write_image(folder / f"{name}.nii.gz", probabilities[name]), probabilities
            )
        )


def _is_whole(out: Path, ids: Sequence[str]) -> bool:
    for folder in out, *(case_folder(out, case_id) for case_id in ids):
        files = read_record(folder).get("files")
        if not files or not all((folder / name).exists() for name in files):
            return False
    return True


def _clear(gate: Gate, folder: Path) -> None:
    """Remove a case's result, and leave any files of the user's."""
    if read_record(folder):
        with gate.folder(folder):
            pass
        (folder / RECORD_FILE).unlink()
        for emptied in *folder.glob("*/"), folder:
            with suppress(OSError):
                emptied.rmdir()
