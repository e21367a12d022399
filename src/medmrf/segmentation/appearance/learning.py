"""What an appearance learns from, and what it hands back.

A learner is a function `learn(task) -> (validation, final)`. The first has not seen the held-out samples,
on which the rest of the model is then calibrated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import block_means, resample
from medmrf.runtime.arrays import Array, Bools, Floats
from medmrf.runtime.progress import Progress
from medmrf.segmentation.appearance.planning import SamplingPlan
from medmrf.segmentation.checkpoints import Checkpoint
from medmrf.segmentation.contours.parts import Parts
from medmrf.segmentation.costs import Appearance
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.stages import Prior
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill

SUBPIXELS = 4  # along each axis, in measuring how much of a pixel a contour covers


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """A training case, prepared as `segment` would prepare it."""

    image: Image  # values from 0 to 1
    frame: Grid  # the model's lattice, in this case's pose
    coverage: Array  # (regions, *image shape), uint8: how much of each voxel is inside, out of 255
    is_labelled: Bools  # by region
    landmarks: Floats  # (landmarks, D) in the world; NaN where not labelled
    centre: Floats  # of the structures, in the world
    is_held_out: bool  # kept from the validation model
    # Scalings of the frame that would give this image the size of the largest and the smallest case.
    other_scales: tuple[float, float] = (1.0, 1.0)
    patient: str = ""


class TrainingTask(NamedTuple):
    samples: Sequence[TrainingSample]
    plan: SamplingPlan
    prior: Prior
    options: TrainingOptions
    progress: Progress
    checkpoint: Checkpoint | None


class Learnt(NamedTuple):
    """An appearance, and the springs where they were learnt with it."""

    appearance: Appearance
    parts: Parts | None = None


def training_sample(
    cases: Sequence[Case], number: int, plan: SamplingPlan, is_held_out: Bools
) -> TrainingSample:
    case, (frame, finest, landmarks, centre, scales) = cases[number], plan.framings[number]
    image = plan.normalisation(case.image, finest)
    if image.voxels.size > plan.most_oversampling * np.prod(frame.shape):
        image = resample(image, frame)
    truth, grid = case.landmarks if plan.regions_from_landmarks else case.masks, image.grid
    coverage = np.zeros((len(plan.regions), *grid.shape), np.uint8)
    for covered, name in zip(coverage, plan.regions, strict=True):
        if name in truth and plan.regions_from_landmarks:
            covered[...] = np.rint(255 * _covered(grid.to_index(case.image.grid.to_world(truth[name])), grid))
        elif name in truth:
            covered[...] = np.rint(255 * resample(Image(truth[name], case.image.grid), grid).voxels)
    is_labelled = np.array([name in truth for name in plan.regions], bool)
    return TrainingSample(
        image,
        frame,
        coverage,
        is_labelled,
        landmarks,
        centre,
        bool(is_held_out[number]),
        scales,
        case.patient,
    )


def patient_groups(patients: Sequence[str]) -> Array:
    """Name the groups that no split may part: patients, or single cases where all are of one patient."""
    groups = np.array([patient or f"case {number}" for number, patient in enumerate(patients)])
    return groups if len(set(groups)) > 1 else np.arange(len(groups))


def _covered(contour: Floats, grid: Grid) -> Floats:
    fine = fill(Mesh.polygon((contour + 0.5) * SUBPIXELS - 0.5), tuple(SUBPIXELS * n for n in grid.shape))
    return block_means(Image.from_array(fine), (SUBPIXELS, SUBPIXELS)).voxels
