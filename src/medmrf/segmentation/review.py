"""Judging an outline without the truth. A closed gap proves the model's optimum, not that it is right."""

from collections.abc import Mapping, Sequence

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.segmentation.appearance.protocol import Evidence, Limits
from medmrf.segmentation.views import box_around
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill

# A measure is past its limit when it lies this many deviations above the held-out cases' median.
DEVIATIONS = 4.0
# A few held-out cases may agree by chance, so no deviation is taken to be less than this, nor than
# this share of the median.
LEAST_DEVIATIONS = {"coarse_misfit": 0.1, "misfit": 0.1, "doubt": 0.012}
LEAST_DEVIATION_SHARE = 0.06
# How much the landmarks count in a case's confidence: about as much as the regions, by their usual spread.
LANDMARK_EXPONENT = 0.15
# A structure seems absent when the regions and its outline overlap less than this.
LEAST_OVERLAP = 0.3
# A landmark is right when it is within this share of the whole shape's size.
LANDMARK_TOLERANCE = 0.04
# One look is never surer than this, so that it cannot drown the others.
SUREST_LOG_ODDS = 12.0
NEAR_PX = 30  # regions further than this from an outline are something else, which the shape has ruled out

BLANK = "the image is blank"
REASONS = {
    "misfit": "the landmarks fit the image worse than in any normal training case",
    "doubt": "the boundaries are less clear than in any normal training case",
}


def learn_limits(held_out: Sequence[Mapping[str, float]]) -> Limits:
    limits = {}
    for name in held_out[0]:
        values = np.array([measures[name] for measures in held_out])
        middle = np.median(values)
        least = max(LEAST_DEVIATIONS[name], LEAST_DEVIATION_SHARE * abs(middle))
        deviation = max(1.4826 * np.median(np.abs(values - middle)), least)
        limits[name] = float(middle + DEVIATIONS * deviation)
    return limits


def reasons_past_limits(measures: Mapping[str, float], limits: Limits) -> list[str]:
    return [
        reason for name, reason in REASONS.items() if measures.get(name, -np.inf) > limits.get(name, np.inf)
    ]


def bounded(log_odds: Floats) -> Floats:
    return np.clip(log_odds, -SUREST_LOG_ODDS, SUREST_LOG_ODDS)


def expected_overlap(log_odds: Floats, mesh: Mesh) -> float:
    """Return the Jaccard index that an outline would score if the log-odds near it were true."""
    box = box_around(np.vstack([mesh.vertices - NEAR_PX, mesh.vertices + NEAR_PX]), log_odds.shape)
    chance = 1 / (1 + np.exp(-log_odds[box]))
    mask = fill(mesh.moved_to(mesh.vertices - [side.start for side in box]), chance.shape)
    inside = float(chance[mask].sum())
    return inside / max(np.count_nonzero(mask) + float(chance.sum()) - inside, 1e-9)


def case_confidence(overlaps: Mapping[str, float], of_landmarks: Floats) -> float:
    if not overlaps:
        return float(of_landmarks.mean())
    return float(np.mean(list(overlaps.values())) * of_landmarks.mean() ** LANDMARK_EXPONENT)


def landmark_confidence(evidence: Evidence, positions: Floats, shape_side_px: float) -> Floats:
    """Return the chance, by appearance alone, that each landmark is within the tolerance of its position."""
    grids, costs = evidence.coarse_costs()
    odds = np.exp(np.maximum(costs.min(axis=1, keepdims=True) - costs, -30)).reshape(-1, *grids.shape[0])
    nearness = []
    for axis in range(2):
        centres = grids.origin[0, axis] + grids.step[0, axis] * np.arange(grids.shape[0, axis])
        beyond = np.abs(centres - positions[:, axis, None]) - LANDMARK_TOLERANCE * shape_side_px
        nearness.append(np.clip(0.5 - beyond / grids.step[0, axis], 0, 1).astype(np.float32))
    near = nearness[0][:, None] @ odds @ nearness[1][..., None]
    return np.minimum(near.ravel() / odds.sum(axis=(1, 2)), 1).astype(float)
