"""What an appearance learns from, and what it hands back.

A learner is a function `learn(task) -> (validation, final)`. The first has not seen the held-out samples,
on which the rest of the model is then calibrated. Its module may also have `describe(plan, options)`, which
returns what it will do and what that will cost, each as lines by name.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Array
from medmrf.runtime.progress import Progress
from medmrf.segmentation.appearance.checkpoints import Checkpoint
from medmrf.segmentation.appearance.plan import SamplingPlan
from medmrf.segmentation.appearance.samples import TrainingSample
from medmrf.segmentation.contours.parts import Parts
from medmrf.segmentation.costs import Appearance
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.stages import Prior


class TrainingTask(NamedTuple):
    samples: Sequence[Sequence[TrainingSample]]  # by configuration of the plan, and then by case
    plan: SamplingPlan
    prior: Prior
    options: TrainingOptions
    progress: Progress
    checkpoint: Checkpoint | None


class Learnt(NamedTuple):
    """An appearance, and the springs where they were learnt with it."""

    appearance: Appearance
    parts: Parts | None = None


def patient_groups(patients: Sequence[str]) -> Array:
    """Name the groups that no split may part: patients, or single cases where all are of one patient."""
    groups = np.array([patient or f"case {number}" for number, patient in enumerate(patients)])
    return groups if len(set(groups)) > 1 else np.arange(len(groups))
