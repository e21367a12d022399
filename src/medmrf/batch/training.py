"""Training from a table to a model file."""

from collections.abc import Mapping
from pathlib import Path

from medmrf.batch.folds import cross_validate, split_folds
from medmrf.batch.results.rows import files_named
from medmrf.evaluation.scores import Scores
from medmrf.files.images.image_files import format_of
from medmrf.files.stored.archives import read_archive
from medmrf.files.stored.models import CheckpointFile, save_model
from medmrf.files.tables.cases import load_for_training, read_case_table
from medmrf.files.tables.spreadsheets import is_table
from medmrf.files.writing.gate import Gate
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.model import Model
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.training import train


def train_files(
    table: str | Path,
    out: str | Path,
    options: TrainingOptions | None = None,
    *,
    names: Mapping[int, str] | str | None = None,
    channel: str | None = None,
    folds: int | None = None,
    overwrite: bool = False,
    progress: Progress = unwatched,
) -> tuple[Model, Scores | None]:
    """Learn from a table's labelled cases and save the model; with `folds`, cross-validate as well.

    Checkpoints lie beside `out` until all is done, so the same call resumes after an interruption.
    """
    out, options = Path(out), options or TrainingOptions()
    if is_table(out) or format_of(out) != "DICOM":
        raise InputError(f"{out}: this is the name of a table or an image; end a model's in .medmrf")
    rows = read_case_table(table, names, channel=channel)
    gate = Gate(files_named(table, rows), overwrite=overwrite, recognises=_is_training_output)
    gate.check(out)
    labelled = [case for case in rows if case.has_truth]
    if not labelled:
        raise InputError(f"{table}: no case has landmarks, labels or a mask:NAME to learn from")
    cases = load_for_training(labelled)
    parts = [f".fold-{n + 1}-of-{folds}" for n, _ in enumerate(split_folds(cases, folds))] if folds else []
    checkpoints = [CheckpointFile(out.with_name(f"{out.name}{part}.checkpoint")) for part in [*parts, ""]]
    for checkpoint in checkpoints:
        gate.check(Path(checkpoint.path))
    # The folds come first: they have the fewest cases, so they are the first to find too few.
    scores = (
        cross_validate(cases, folds, options, progress=progress, checkpoints=checkpoints) if folds else None
    )
    model = train(cases, options, progress=progress, checkpoint=checkpoints[-1])
    with gate.file(out) as partial:
        save_model(model, partial)
    for checkpoint in checkpoints:
        checkpoint.remove()
    return model, scores


def _is_training_output(path: Path) -> bool:
    """A model and a checkpoint say what they are."""
    try:
        return str(read_archive(path)[0].get("format")).startswith("medmrf")
    except InputError:
        return False
