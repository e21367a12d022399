"""Scoring one stored registration against its pair's truth."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.evaluation.pairs import dice_by_label, jacobian_scores, landmark_scores, overlap_scores
from medmrf.evaluation.scores import WHOLE_CASE, CaseScores
from medmrf.files.stored.outlines import read_result
from medmrf.files.stored.transforms import load_transform
from medmrf.files.tables.pair_truth import read_pair_labels, read_pair_points
from medmrf.files.tables.pairs import PairFiles
from medmrf.files.writing.provenance import digest_of
from medmrf.imaging.image import Grid
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Floats


def score_pair(pair: PairFiles, folder: Path) -> CaseScores:
    """Score a stored transform against whatever truth the pair has."""
    transform, result = load_transform(folder), read_result(folder)
    grids = transform.fixed_grid, transform.moving_grid
    whole: dict[str, float] = {}
    values: dict[tuple[str, str], float] = {}
    guided: list[str] = []
    if points := read_pair_points(pair, *grids):
        whole |= landmark_scores(points[0], transform.to_moving(points[0]), points[1])
        guided += ["landmark_error", "landmark_error_max"] * _were_guides(points[0], grids[0], result)
    if labels := read_pair_labels(pair, *grids):
        truth = labels[0].voxels
        before, after = (each.to_fixed(labels[1]).voxels for each in (Transform.identity(*grids), transform))
        whole |= {"dice_before": overlap_scores(truth, before)["dice"], **overlap_scores(truth, after)}
        values = {(f"label_{v}", "dice"): dice for v, dice in dice_by_label(truth, after).items()}
        guided += ["dice", "jaccard"] * ("labels" in result.get("guides", ()) or _were_masks(pair))
    jacobian = jacobian_scores(transform.jacobian().voxels)
    whole |= {"log_jacobian_sd": jacobian["log_sd"], "folded_share": jacobian["folded_share"]}
    values = {(WHOLE_CASE, measure): value for measure, value in whole.items()} | values
    return CaseScores(pair.id, values, "mm" if grids[0].has_spacing else "px", "", tuple(guided))


def _were_guides(points: Floats, grid: Grid, result: Mapping[str, Any]) -> bool:
    """Tell whether any point lies within a voxel of one that guided. Others were held out."""
    if not (guides := result.get("guide_points")):
        return "points" in result.get("guides", ())
    from scipy.spatial import KDTree

    return bool(np.min(KDTree(grid.to_index(guides)).query(grid.to_index(points))[0]) < 1)


def _were_masks(pair: PairFiles) -> bool:
    files = (pair.fixed_mask, pair.fixed_labels), (pair.moving_mask, pair.moving_labels)
    return any(a and b and a.is_file() and digest_of(a) == digest_of(b) for a, b in files)
