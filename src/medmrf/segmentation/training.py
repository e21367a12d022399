"""From labelled cases to a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from medmrf.imaging.case import Case
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.checkpoints import Checkpoint
from medmrf.segmentation.model import Model
from medmrf.segmentation.options import TrainingOptions

FEWEST_CASES = 3  # two to have a variance, and one to hold out


def train(
    cases: Sequence[Case],
    options: TrainingOptions | None = None,
    *,
    progress: Progress = unwatched,
    checkpoint: Checkpoint | None = None,
) -> Model:
    """Learn a model from landmarks where the cases have them, and else from their masks.

    The same cases and options give the same model. With a `checkpoint`, an interrupted run goes on
    from its last saved step.
    """
    cases = [case if case.id else replace(case, id=f"number {i}") for i, case in enumerate(cases, 1)]
    _check(cases)
    if cases[0].image.ndim == 2:
        from medmrf.segmentation.picture_training import train_on_pictures

        return train_on_pictures(cases, options or TrainingOptions(), progress, checkpoint)
    from medmrf.segmentation.volume_training import train_on_volumes

    return train_on_volumes(cases, options or TrainingOptions(), progress, checkpoint)


def _check(cases: Sequence[Case]) -> None:
    if len(cases) < FEWEST_CASES:
        raise InputError(f"training needs at least {FEWEST_CASES} cases, but there are {len(cases)}")
    for case in cases:
        voxels = case.image.voxels
        if voxels.ndim != cases[0].image.ndim:
            raise InputError(
                f"case {case.id} is {voxels.ndim}D, but case {cases[0].id} is {cases[0].image.ndim}D"
            )
        if not case.landmarks and not case.masks:
            raise InputError(f"case {case.id} has neither landmarks nor masks")
        if not np.isfinite([voxels.min(), voxels.max()]).all():
            raise InputError(f"case {case.id}: the image holds NaN or infinite values")
        if voxels.min() == voxels.max():
            raise InputError(f"case {case.id}: the image is blank")
