"""What the appearance says alone: each voxel and each landmark decided by itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.arrays import Bools, Ints
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.costs import probability
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.stages import Fit, Prediction, StructureFit
from medmrf.shapes.boxes import Box
from medmrf.shapes.pieces import ends_of, expected_dice, only, positive_part, ranked_pieces, tight_box


@dataclass(frozen=True)
class PieceRule:
    """Keeps a structure's usual number of pieces, and those that the image's edge has cut off them."""

    count: int | None = None  # None keeps all
    by_corners: bool = True  # whether voxels that share only a corner are of one piece
    least_cut_share: float = 0.05  # of the largest piece; less at the edge is a speck like any other

    def kept(self, mask: Bools, box: Box, shape: tuple[int, ...]) -> tuple[Bools, Bools | None]:
        """Return the pieces to keep of a mask that fills `box`, and any among them that the edge cut off."""
        if self.count is None or not mask.size:
            return mask, None
        pieces, by_size = ranked_pieces(mask, self.by_corners)
        if len(by_size) <= self.count:
            return mask, None
        kept, sizes, cut = by_size[: self.count], np.bincount(pieces[mask]), set[int]()
        first, last = ends_of(box)
        faces = [pieces.take([0], axis) for axis in np.flatnonzero(first == 0)]
        for face in faces + [pieces.take([-1], axis) for axis in np.flatnonzero(last == shape)]:
            if np.isin(kept, present := np.unique(face[face > 0])).any():
                cut.update(present[sizes[present] >= self.least_cut_share * sizes[by_size[0]]].tolist())
        if cut := cut - set(kept.tolist()):
            largest = tight_box(pieces == by_size[0])
            cut = {piece for piece in cut if _are_near(largest, tight_box(pieces == piece))}
        return only(pieces, np.array([*kept, *cut])), only(pieces, np.array([*cut])) if cut else None


def _are_near(largest: Box, other: Box) -> bool:
    """Tell whether the gap between two boxes is less than twice the first one's length."""
    (first, last), (other_first, other_last) = ends_of(largest), ends_of(other)
    gaps: Ints = np.maximum(first - other_last, other_first - last)
    return bool(gaps.max() < 2 * (last - first).max())


def thresholded(
    log_odds: Image, grid: Grid, rule: PieceRule = PieceRule()
) -> tuple[StructureFit, Bools | None]:
    """Return the voxels of `grid` that are likelier inside than not, and any that its edge cut off."""
    box, values = positive_part(log_odds, grid)
    mask, cut_off = rule.kept(values > 0, box, grid.shape)
    overlap = expected_dice(mask, probability(values))
    return StructureFit(mask=mask, box=box, expected_overlap=overlap, is_absent=not mask.any()), cut_off


def fit_without_prior(prediction: Prediction, landmark_counts: Mapping[str, int]) -> Fit:
    grid, log_odds = prediction.image.grid, prediction.log_odds
    regions = map_in_threads(lambda own: thresholded(own, grid)[0], log_odds.values())
    found = dict(zip(log_odds, regions, strict=True))
    if prediction.landmarks is not None:
        cells, costs = prediction.landmarks.coarse_costs()
        peaks = np.rint(cells.positions_of(costs.argmin(axis=1)))
        windows = LabelGrids(peaks - cells.step, 2 * cells.step + 1)
        best = prediction.landmarks.landmark_costs(windows).reshape(len(costs), -1).argmin(axis=1)
        points = grid.to_index(prediction.frame.to_world(windows.positions_of(best)))
        for name, count in landmark_counts.items():
            own, points = np.split(points, [count])
            found[name] = replace(
                found.get(name, StructureFit()), landmarks=own, landmark_confidence=np.ones(count)
            )
    stage = Stage("appearance", 0.0, 0.0, "each voxel and each landmark by itself")
    return Fit(found, stage, [stage])
