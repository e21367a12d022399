"""Learning the 2D prior from landmarks, or from masks."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.contours.parts import Curve, learn_parts
from medmrf.segmentation.contours.poses import learn_poses
from medmrf.segmentation.contours.prior import ContourPrior


class LearntContours(NamedTuple):
    """The prior, and of each case its landmarks in the world, its pose, and whether it shows any."""

    prior: ContourPrior
    landmarks: Floats
    case_poses: Sequence[Floats]
    is_shown: Bools
    from_landmarks: Collection[str] = ()  # the regions that were given as landmarks, and not as masks


def learn_contours(
    curves: Sequence[Curve], shapes: Floats, grids: Sequence[Grid], graph: str, are_exclusive: bool
) -> LearntContours:
    """Learn from the curves' landmarks in the world."""
    if shapes.shape[1] < 2:
        raise InputError("a picture's pose needs two landmarks or more, but the cases give one")
    is_shown = np.array([np.isfinite(shape).any() and np.nanstd(shape, axis=0).any() for shape in shapes])
    if np.count_nonzero(is_shown) < 2:
        raise InputError("fewer than two cases show the structures")
    poses = learn_poses(shapes[is_shown], [grids[number] for number in np.flatnonzero(is_shown).tolist()])
    case_poses = [
        poses.fitted_to(shape) if shown else poses.candidates(grid)[0]
        for shape, grid, shown in zip(shapes, grids, is_shown, strict=True)
    ]
    aligned = np.array(list(map(apply_affine, np.linalg.inv(case_poses), shapes)))
    prior = ContourPrior(poses, learn_parts(curves, aligned, graph), are_exclusive)
    return LearntContours(prior, shapes, case_poses, is_shown)
