"""Training from a table to a model file."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from medmrf.batch.folds import cross_validate, split_folds
from medmrf.batch.results.rows import files_named
from medmrf.cohort.unlabelled import train_with_unlabelled
from medmrf.evaluation.scores import Scores
from medmrf.files.annotations.values.drawings import Names
from medmrf.files.images.image_files import format_of, read_grid
from medmrf.files.names import check_ids
from medmrf.files.spreadsheets import is_table
from medmrf.files.stored.archives import read_archive
from medmrf.files.stored.models import CheckpointFile, load_model, save_model
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.tables.cases import read_case_table
from medmrf.files.tables.model_inputs import check_channel_files
from medmrf.files.tables.training_sets import Findings, open_for_training
from medmrf.files.writing.gate import Gate
from medmrf.runtime.compiling_ahead import compiling_ahead
from medmrf.runtime.errors import InputError
from medmrf.runtime.memory import free_bytes
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.appearance.plan import WORKING_BYTES_A_VALUE
from medmrf.segmentation.model import Model
from medmrf.segmentation.options import TrainingOptions


@dataclass(frozen=True)
class MemorySettings:
    """What training takes beside the cases that it prepares."""

    # Bytes for the libraries, the network and its batches.
    base_bytes: int = 1_000_000_000
    # Bytes a voxel of each channel that a case holds once read, beside one for each file of truth.
    stored_bytes: int = 4
    # Share of the free memory up to which the cases stay in it, rather than being read again.
    kept_share: float = 0.2


def train_files(
    table: str | Path | Sequence[str | Path],
    out: str | Path,
    options: TrainingOptions | None = None,
    *,
    names: Names | str | None = None,
    channel: str | None = None,
    use_image_geometry: bool = False,
    folds: int | None = None,
    overwrite: bool = False,
    progress: Progress = unwatched,
    on_findings: Callable[[Findings], object] | None = None,
    on_plan: Callable[[dict[str, str]], object] | None = None,
) -> tuple[Model, Scores | None]:
    """Learn from a table's cases and save the model, as `medmrf train` does.

    Checkpoints lie beside `out` until all is done, so the same call resumes after an interruption.

    Parameters
    ----------
    table : path or sequence of paths
        Case tables, or nnU-Net or Decathlon folders. Of two tables' rows for one image, the later holds.
    out : str or Path
        The model to write.
    options : TrainingOptions, optional
        As for `train`.
    names : mapping or str, optional
        Names for the label maps' values, as a mapping or as in `1=rv,2=myo`.
    channel : str, optional
        The one channel to learn from. By default all are used.
    use_image_geometry : bool
        Lay truth whose header disagrees with its image on that image all the same, voxel for voxel.
    folds : int, optional
        Also cross-validate, with this many folds.
    overwrite : bool
        Replace a file at `out` that is not a model. No input is ever replaced.
    progress : callable
        Gets a task's name, the steps done and the steps in all.
    on_findings : callable, optional
        Gets what was found before learning starts: `cases`, `structures`, `notes` and `memory_bytes`.
    on_plan : callable, optional
        As for `train`.

    Returns
    -------
    model : Model
        What was saved.
    scores : Scores or None
        Those of the folds.
    """
    out, options = Path(out), options or TrainingOptions()
    if is_table(out) or format_of(out) != "DICOM":
        raise InputError(f"{out}: this is the name of a table or an image; end a model's in .medmrf")
    if folds and options.start_from is not None:
        raise InputError(
            "an earlier model may have learnt from any fold's cases, so it cannot be cross-validated"
        )
    paths = [table] if isinstance(table, str | Path) else table
    tables = {
        path: read_case_table(path, names, channel=channel, use_image_geometry=use_image_geometry)
        for path in paths
    }
    rows, table = _joined(tables), " and ".join(map(str, paths))
    inputs = [file for path, own in tables.items() for file in files_named(path, own)]
    gate = Gate(inputs, overwrite=overwrite, recognises=_is_training_output)
    gate.check(out)
    labelled = [case for case in rows if case.has_truth]
    if not labelled:
        raise InputError(f"{table}: no case has landmarks, labels or a mask:NAME to learn from")
    for case in rows:
        check_channel_files(case)
    needed, is_kept = plan_memory(labelled, free_bytes())
    unlabelled = [case for case in rows if not case.has_truth]
    cases, findings = open_for_training(labelled, is_kept, unlabelled, progress)
    parts = [f".fold-{n + 1}-of-{folds}" for n, _ in enumerate(split_folds(cases, folds))] if folds else []
    later = [".outlines"] if unlabelled else []
    checkpoints = [
        CheckpointFile(out.with_name(f"{out.name}{part}.checkpoint")) for part in [*parts, *later, ""]
    ]
    for checkpoint in checkpoints:
        gate.check(Path(checkpoint.path))
    if on_findings:
        on_findings(replace(findings, memory_bytes=needed))
    both = checkpoints[-1], checkpoints[-2] if later else None
    with compiling_ahead(f"train {findings.ndim}D"):
        # The folds come first: they have the fewest cases, so they are the first to find too few.
        scores = (
            cross_validate(cases, folds, options, progress=progress, checkpoints=checkpoints)
            if folds
            else None
        )
        model = train_with_unlabelled(
            cases, cases.unlabelled, options, progress=progress, checkpoints=both, on_plan=on_plan
        )
    with gate.file(out) as partial:
        save_model(model, partial)
    for checkpoint in checkpoints:
        checkpoint.remove()
    return model, scores


def _joined(tables: Mapping[str | Path, Sequence[CaseFiles]]) -> list[CaseFiles]:
    """Return the rows of all tables. A corrected case takes the place of its image's earlier row."""
    joined: list[tuple[CaseFiles, str]] = []
    for path, rows in tables.items():
        images = {(row.image.resolve(), row.series) for row in rows if row.has_truth}
        joined = [(row, where) for row, where in joined if (row.image.resolve(), row.series) not in images]
        joined += [(row, str(path)) for row in rows]
    check_ids((row.id, where) for row, where in joined)
    return [row for row, _ in joined]


def earlier_model(path: Path, out: Path) -> Model:
    """Load the model that a training starts from, which is an input like any other."""
    model = load_model(path)
    Gate([path], overwrite=True).check(out)
    return model


def plan_memory(
    cases: Sequence[CaseFiles], free: int, settings: MemorySettings = MemorySettings()
) -> tuple[int, bool]:
    """Return the bytes that training needs, by the headers, and whether the cases stay in memory."""
    stored, working = 0, (0, "")
    for case in cases:
        with case.named_in_errors():
            voxels = math.prod(read_grid(case.image, series=case.series).shape)
        channels = max(len(case.channels), len(case.channel_names), 1)
        stored += voxels * (channels * settings.stored_bytes + 1 + len(case.masks))
        working = max(working, (voxels * channels * WORKING_BYTES_A_VALUE, case.id))
    is_kept = stored <= settings.kept_share * free
    needed = settings.base_bytes + working[0]
    if needed > free:
        raise InputError(
            f"training needs about {needed / 1e9:.1f} GB of memory, but {free / 1e9:.1f} GB are free; "
            f"crop or shrink the images, of which case {working[1]}'s is the largest"
        )
    return needed + stored * is_kept, is_kept


def _is_training_output(path: Path) -> bool:
    """A model and a checkpoint say what they are."""
    try:
        return str(read_archive(path)[0].get("format")).startswith("medmrf")
    except InputError:
        return False
