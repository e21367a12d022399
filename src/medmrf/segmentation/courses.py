"""What training on pictures and on volumes share: holding cases out, and running or resuming the network."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.segmentation.appearance.network.appearance import NetworkAppearance
from medmrf.segmentation.appearance.network.learning import (
    TrainingPlan,
    first_state,
    learn_network,
    plan_training,
)
from medmrf.segmentation.appearance.protocol import Calibrate, Example, Limits
from medmrf.segmentation.checkpoints import Checkpoint
from medmrf.segmentation.options import TrainingOptions

HELD_OUT_SHARE = 0.15
MOST_HELD_OUT = 16  # enough for a median and a deviation


def check_grids(cases: Sequence[Case], check: Callable[[Grid], object]) -> None:
    """Refuse now, and by name, a case that the model would refuse to outline."""
    for case in cases:
        try:
            check(case.image.grid)
        except InputError as error:
            raise InputError(f"case {case.id}: {error}") from error


def hold_out(cases: Sequence[Case], can_calibrate: Bools, seed: int) -> Bools:
    """Choose whole patients to calibrate the review on, or single cases where all are of one patient."""
    patients = np.array([case.patient or f"case {number}" for number, case in enumerate(cases)])
    if len(set(patients)) == 1:
        patients = np.arange(len(cases))
    wanted = min(max(round(HELD_OUT_SHARE * len(cases)), 1), MOST_HELD_OUT)
    is_held_out = np.zeros(len(cases), bool)
    candidates = np.random.default_rng(seed).permutation(np.unique(patients[can_calibrate]))
    sizes = np.array([np.count_nonzero(patients == patient) for patient in candidates])
    # A patient with many of the cases would leave too few to learn from.
    for patient in candidates[sizes <= max(sizes.min(), len(cases) / 3)][: len(set(patients)) - 1]:
        if np.count_nonzero(is_held_out & can_calibrate) < wanted:
            is_held_out |= patients == patient
    return is_held_out


def shared_label_values(cases: Sequence[Case], structures: Sequence[str]) -> dict[str, int]:
    """Return each structure's value, if all structures came from label maps."""
    values: dict[str, int] = {}
    for case in cases:
        for name, value in case.label_values.items():
            if values.setdefault(name, value) != value:
                raise InputError(
                    f"case {case.id}: {name} has the label {value}, but {values[name]} in others"
                )
    return {name: values[name] for name in structures} if set(structures) <= set(values) else {}


def train_network(
    examples: Sequence[Example],
    least_patch_shape: tuple[int, ...],
    spacing: Floats,
    options: TrainingOptions,
    calibrate: Calibrate[NetworkAppearance],
    progress: Progress,
    checkpoint: Checkpoint | None,
) -> tuple[NetworkAppearance, Limits]:
    course = plan_training(examples, least_patch_shape, spacing, options.effort, options.steps, options.seed)
    fingerprint = _fingerprint(examples, course)
    state = None if checkpoint is None else checkpoint.load()
    if state is not None and state.fingerprint != fingerprint:
        raise InputError(
            f"{checkpoint}: this saved state is from other cases or options; delete it to start anew"
        )
    return learn_network(
        examples, course, state or first_state(course, fingerprint), calibrate, checkpoint, progress
    )


def _fingerprint(examples: Sequence[Example], course: TrainingPlan) -> str:
    digest = hashlib.sha256(
        repr((course.architecture, course.patch_shape, course.steps, course.seed)).encode()
    )
    for example in examples:
        for array in (example.image.voxels, example.coverage, example.is_labelled, example.landmarks):
            digest.update(np.ascontiguousarray(array).data)
        digest.update(bytes([example.is_held_out]))
    return digest.hexdigest()
