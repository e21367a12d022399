"""Scoring one stored registration against its pair's truth."""

from pathlib import Path

from medmrf.evaluation.pairs import jacobian_scores, landmark_scores, overlap_scores
from medmrf.files.annotations.points import read_points
from medmrf.files.annotations.truth import read_label_maps
from medmrf.files.stored.transforms import load_transform
from medmrf.files.tables.pairs import PairFiles
from medmrf.registration.transform import Transform
from medmrf.runtime.errors import InputError


def score_pair(pair: PairFiles, folder: Path) -> dict[str, float]:
    """Score a stored transform against whatever truth the pair has."""
    transform = load_transform(folder)
    scores: dict[str, float] = {}
    fixed_grid, moving_grid = transform.fixed_grid, transform.moving_grid
    for kind in "points", "labels":
        if (getattr(pair, f"fixed_{kind}") is None) != (getattr(pair, f"moving_{kind}") is None):
            raise InputError(f"scoring needs both fixed_{kind} and moving_{kind}")
    if pair.fixed_points and pair.moving_points:
        fixed = fixed_grid.to_world(read_points(pair.fixed_points, fixed_grid))
        moving = moving_grid.to_world(read_points(pair.moving_points, moving_grid))
        scores |= landmark_scores(fixed, transform.to_moving(fixed), moving)
    if pair.fixed_labels and pair.moving_labels:
        drawn, labels = read_label_maps([(pair.fixed_labels, fixed_grid), (pair.moving_labels, moving_grid)])
        truth = drawn.voxels
        unmoved = Transform.identity(fixed_grid, moving_grid).to_fixed(labels, labels=True)
        scores["dice_before"] = overlap_scores(truth, unmoved.voxels)["dice"]
        scores |= overlap_scores(truth, transform.to_fixed(labels, labels=True).voxels)
    return scores | {"folded_share": jacobian_scores(transform.jacobian().voxels)["folded_share"]}
