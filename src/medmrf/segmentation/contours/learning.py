"""Learning the 2D prior from landmarks, or from masks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import apply_affine
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.segmentation.contours.annotations import annotate, has_landmarks
from medmrf.segmentation.contours.parts import Parts, learn_parts
from medmrf.segmentation.contours.pose_search import PoseSearch
from medmrf.segmentation.contours.poses import check_aspect, learn_poses
from medmrf.segmentation.contours.prior import ContourPrior
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.stages import Predictor, Prior


class LearntContours(NamedTuple):
    """The prior, and of each case its landmarks in the world, its pose, and whether it shows any."""

    prior: ContourPrior
    landmarks: Floats
    case_poses: Sequence[Floats]
    is_shown: Bools
    from_landmarks: bool


def learn_contours(cases: Sequence[Case], options: TrainingOptions, progress: Progress) -> LearntContours:
    for case in cases:
        check_aspect(case.image.grid, f"case {case.id}: ")
    curves, indices = annotate(cases, options.open_structures, progress)
    grids = [case.image.grid for case in cases]
    shapes = np.array([grid.to_world(points) for grid, points in zip(grids, indices, strict=True)])
    is_shown = np.array([np.isfinite(shape).any() and np.nanstd(shape, axis=0).any() for shape in shapes])
    if np.count_nonzero(is_shown) < 2:
        raise InputError("fewer than two cases show the structures")
    poses = learn_poses(shapes[is_shown], [grids[number] for number in np.flatnonzero(is_shown)])
    case_poses = [
        poses.fitted_to(shape) if shown else poses.candidates(grid)[0]
        for shape, grid, shown in zip(shapes, grids, is_shown, strict=True)
    ]
    aligned = np.array(list(map(apply_affine, np.linalg.inv(case_poses), shapes)))
    from_landmarks, labels = has_landmarks(cases), {name for case in cases for name in case.label_values}
    are_exclusive = not from_landmarks and all(curve.structure in labels for curve in curves)
    prior = ContourPrior(poses, learn_parts(curves, aligned, options.graph), are_exclusive)
    return LearntContours(prior, shapes, case_poses, is_shown, from_landmarks)


def with_springs(
    predictor: Predictor, prior: Prior, parts: Parts | None, thresholds: Mapping[str, float]
) -> tuple[Predictor, Prior]:
    """Give a part model any springs that were learnt with the appearance, and its normal misfit."""
    if isinstance(predictor, PoseSearch) and isinstance(prior, ContourPrior):
        prior = replace(prior, parts=parts or prior.parts)
        predictor = replace(predictor, parts=prior.parts, worst_normal_misfit=thresholds.get("coarse_misfit"))
    return predictor, prior
