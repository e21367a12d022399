"""Masks on the image's own grid, from priors or from the appearance alone."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.segmentation.costs import probability
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.stages import Fit, Prediction, StructureFit


def whole_masks(found: Mapping[str, StructureFit], grid: Grid) -> dict[str, Bools]:
    masks = {name: np.zeros(grid.shape, bool) for name, one in found.items() if one.mask is not None}
    for name, mask in masks.items():
        mask[found[name].box] = found[name].mask
    return masks


def ranked_pieces(mask: Bools) -> tuple[Ints, Ints]:
    """Return each voxel's piece, where only faces touch, and the pieces from largest to smallest."""
    from scipy import ndimage

    pieces, count = ndimage.label(mask)
    return pieces, np.argsort(-np.bincount(pieces[mask], minlength=count + 1)[1:], kind="stable") + 1


def largest_pieces(mask: Bools, count: int = 1) -> Bools:
    pieces, by_size = ranked_pieces(mask)
    return np.isin(pieces, by_size[:count]) if len(by_size) > count else mask


def expected_dice(mask: Bools, chances: Floats) -> float:
    """Return the Dice that a mask would score if each voxel's chance of being inside were right."""
    return float(2 * chances[mask].sum() / max(chances.sum() + np.count_nonzero(mask), 1))


def fit_without_prior(prediction: Prediction, landmark_counts: Mapping[str, int], are_exclusive: bool) -> Fit:
    """Give each voxel to the likeliest structure that is likelier than not, and each landmark its peak."""
    grid, peaks = prediction.image.grid, {}
    if prediction.landmarks is not None:
        cells, costs = prediction.landmarks.coarse_costs()
        windows = LabelGrids(
            np.rint(cells.positions_of(costs.argmin(axis=1))) - cells.step, 2 * cells.step + 1
        )
        best = prediction.landmarks.landmark_costs(windows).reshape(len(costs), -1).argmin(axis=1)
        points = grid.to_index(prediction.frame.to_world(windows.positions_of(best)))
        peaks = dict(
            zip(landmark_counts, np.split(points, np.cumsum([*landmark_counts.values()])), strict=False)
        )
    found = {name: StructureFit(points, np.ones(len(points))) for name, points in peaks.items()}

    def seen(log_odds: Image) -> Floats:
        return resample(log_odds, grid, fill=-np.inf, antialias=False).voxels

    highest = reduce(np.maximum, map(seen, prediction.log_odds.values()), np.zeros(grid.shape, np.float32))
    for name, log_odds in prediction.log_odds.items():
        own = seen(log_odds)
        mask = (own > 0) & (own >= highest if are_exclusive else True)
        overlap = expected_dice(mask, probability(own))
        found[name] = replace(found.get(name, StructureFit()), mask=mask, expected_overlap=overlap)
    stage = Stage("appearance", 0.0, 0.0, "each voxel and each landmark by itself")
    return Fit(found, stage, [stage])
