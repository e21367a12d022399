"""A cohort's template, from a table of cases to a folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import medmrf
from medmrf.batch.cohorts.rounds import WORK_FOLDER, Rounds, clear_rounds, digest_of_rows, keep
from medmrf.batch.cohorts.template_cases import CENTRING_FILE, TEMPLATE_FILE, CaseJob, clear_case, is_whole
from medmrf.batch.results.records import Record, check_kind
from medmrf.batch.results.rows import files_named
from medmrf.batch.running.failures import explain
from medmrf.batch.running.jobs import Job, Run
from medmrf.batch.running.runs import run_jobs
from medmrf.cohort.groupwise import FEWEST_IMAGES, Groupwise, GroupwiseSettings, register_groupwise
from medmrf.cohort.survey import Summary, check_alike, summarise
from medmrf.cohort.template import Probabilities
from medmrf.files.images.image_files import chosen_by, output_suffix, write_image
from medmrf.files.names import case_folder, folded
from medmrf.files.tables.cases import CaseFiles, read_case_table
from medmrf.files.tables.training_sets import open_for_training
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.locks import locked
from medmrf.files.writing.provenance import digest_of_values, read_record
from medmrf.imaging.case import LazyCase
from medmrf.imaging.image import COLOURS, Image
from medmrf.registration.options import RegistrationOptions
from medmrf.runtime.compiling_ahead import compiling_ahead
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads, map_with_progress

SETTINGS = GroupwiseSettings()
PROBABILITIES = "probabilities"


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
    ids = [row.id for row in usable.values()]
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

    with locked(out), compiling_ahead("register"):
        earlier = read_record(out)
        if "kind" in earlier:
            raise InputError(
                f"{out}: it holds the results of `medmrf {earlier['kind']}`; choose another folder"
            )
        check_kind(out, "register")
        if not overwrite and earlier.get("key") == key and is_whole(out, ids):
            return run_jobs(run, jobs(), progress=progress)
        former = set(earlier.get("cases", ())) - set(ids)
        run.gate.check_folder(out, [name])
        for case_id in *former, *ids:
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
            clear_case(run.gate, case_folder(out, case_id))
        records = run_jobs(run, jobs(found, rounds.fit_files), scheduler=scheduler, progress=progress)
        members = ((cases[n].load(), found.transform(n)) for n in found.members if n in cases)
        record = {"key": key, "template": name, "cases": ids}
        with run.gate.folder(out, record, is_shared=True) as fresh:
            _write_template(fresh / name, found.template, Probabilities(members, found.template.grid))
        clear_rounds(out)
        return records


def _survey(rows: Sequence[CaseFiles], progress: Progress) -> tuple[dict[int, Summary], dict[int, str]]:
    def survey(row: CaseFiles) -> Summary | str:
        try:
            with chosen_by("a series column"):
                return summarise(row.read_image())
        except (InputError, OSError) as error:
            return explain(error)

    found = dict(enumerate(map_with_progress(survey, rows, "Reading cases", progress)))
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
