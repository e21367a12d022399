"""Cross-validation: how well a model learnt from some cases will do on new patients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from medmrf.evaluation.outlines import Vocabulary, collect, score_case
from medmrf.evaluation.scores import CaseScores, Scores
from medmrf.imaging.case import Case, LazyCases
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.checkpoints import Checkpoint
from medmrf.segmentation.model import Model
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.training import train


def split_folds(cases: Sequence[Case], folds: int, seed: int = 0) -> list[list[int]]:
    """Deal the cases' numbers into folds of nearly equal size, keeping each patient's cases together."""
    patients: dict[str | int, list[int]] = {}
    for number, patient in enumerate(LazyCases.of(cases).patients):
        patients.setdefault(patient or number, []).append(number)
    if not 2 <= folds <= len(patients):
        raise InputError(f"folds must be from 2 to the number of patients, {len(patients)}, not {folds}")
    groups = list(patients.values())
    shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    dealt: list[list[int]] = [[] for _ in range(folds)]
    for group in sorted(shuffled, key=len, reverse=True):
        min(dealt, key=len).extend(group)
    return [sorted(fold) for fold in dealt]


def cross_validate(
    cases: Sequence[Case],
    folds: int = 5,
    options: TrainingOptions | None = None,
    *,
    progress: Progress = unwatched,
    checkpoints: Sequence[Checkpoint] = (),
) -> Scores:
    """Score each case with a model that saw none of its patient's cases.

    Parameters
    ----------
    cases : sequence of Case
        The labelled images. Those with one `patient` stay in one fold.
    folds : int
        How many models to train.
    options : TrainingOptions, optional
        As for `train`.
    progress : callable
        Gets a task's name, the steps done and the steps in all.
    checkpoints : sequence of CheckpointFile
        One a fold, to let an interrupted run go on.

    Returns
    -------
    Scores
    """
    options = options or TrainingOptions()
    if not isinstance(cases, LazyCases):
        cases = LazyCases.of([case if case.id else replace(case, id=str(n)) for n, case in enumerate(cases)])
    results: dict[int, tuple[CaseScores, list[str]]] = {}
    for fold, left_out in enumerate(split_folds(cases, folds, options.seed)):
        model = train(
            cases.subset(number for number in range(len(cases)) if number not in left_out),
            options,
            progress=_prefixed(progress, f"Fold {fold + 1} of {folds}"),
            checkpoint=checkpoints[fold] if checkpoints else None,
        )
        scored = map_in_threads(partial(_score, model, cases), left_out)
        results |= zip(left_out, scored, strict=True)
    return collect((results[number] for number in sorted(results)), Vocabulary())


def _score(model: Model, cases: Sequence[Case], number: int) -> tuple[CaseScores, list[str]]:
    case = cases[number]
    try:
        outline = model.segment(
            case.image, probabilities=case.probabilities if model.needs_probabilities else None
        )
    except InputError as error:
        return score_case(None, case, Vocabulary(), str(error))
    return score_case(outline, case, Vocabulary.of([outline]))


def _prefixed(progress: Progress, prefix: str) -> Progress:
    return lambda task, done, total: progress(f"{prefix}: {task}", done, total)
