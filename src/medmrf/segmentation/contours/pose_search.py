"""Predicting in a picture's own pose, which a coarse search with the part model finds."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.contours.boundaries import BoundaryCosts, BoundarySettings
from medmrf.segmentation.contours.parts import Parts
from medmrf.segmentation.contours.poses import Poses, check_aspect, pose_change, turned_and_scaled
from medmrf.segmentation.contours.search import LandmarkSearch, Placement
from medmrf.segmentation.costs import Appearance, Costs, LandmarkCosts, MeanCosts, View, costs_of
from medmrf.segmentation.stages import Prediction
from medmrf.shapes.alignment import scale_of
from medmrf.shapes.boxes import box_around, subgrid


class SingleScale(NamedTuple):
    """The prediction in one pose."""

    frame: Grid
    regions: Floats | None
    landmarks: LandmarkCosts
    coarse: Placement


@dataclass(frozen=True, eq=False)
class PoseSearch:
    """Tries the likeliest pose, and all the others unless it fits as a normal training case does.

    The log-odds are a mean over `augmentations`, each a turn in radians and a scale: test-time augmentation.
    Those with no turn join the landmarks' costs too. With a `patch_shape` these views are cut to it, around
    the landmarks: a network learns where things lie in its training patches, and is better in such a one.
    """

    stored_as: ClassVar[str] = "pose search"
    ndim: ClassVar[int] = 2

    poses: Poses
    parts: Parts
    worst_normal_misfit: float | None = None  # of the coarse search, from held-out cases
    search: LandmarkSearch = LandmarkSearch()
    boundaries: BoundarySettings = BoundarySettings()
    settled_change: float = 0.04  # of pose, as a share of a length, that calls for no further view
    most_views: int = 3  # in settling one pose
    rivals: int = 2  # of the other poses, those that are settled before the best is chosen
    augmentations: tuple[tuple[float, float], ...] = ((0.06, 1.07), (-0.06, 0.93))
    surest_log_odds: float = 12.0  # of one view, so that it cannot drown the others
    patch_shape: tuple[int, ...] = ()
    whole_weight: float = 1.0  # of the whole picture's log-odds, beside each augmentation's
    # Of what a landmark would cost by chance in a view, this is forgiven. All of it would favour enlarged
    # views, since a network ignores most of their many cells.
    chance_share: float = 0.75

    def finest_frame(self, grid: Grid) -> Grid:
        check_aspect(grid)
        return self.poses.finer_frame(min(self.poses.candidates(grid), key=scale_of), grid)

    def predict(
        self, image: Image, normalised: Image, appearance: Appearance, regions: Sequence[str]
    ) -> Prediction:
        grid = normalised.grid

        def costs_in(pose: Floats, focus: Floats, is_cut: bool = False) -> tuple[Grid, Costs]:
            frame = self.poses.frame_of(pose, grid)
            if is_cut:
                first, last = np.percentile(frame.to_index(focus), [0, 100], axis=0)
                shape = np.maximum(self.patch_shape, np.ceil(last - first))
                corner = np.rint((first + last - shape) / 2)
                frame = subgrid(frame, corner, corner + shape)
            view = View(resample(normalised, frame), box_around(frame.to_index(focus), frame.shape))
            return frame, costs_of(appearance, view, len(regions), self.surest_log_odds)

        def look(pose: Floats, focus: Floats = grid.to_world(grid.corners())) -> SingleScale:
            frame, (log_odds, landmarks) = costs_in(pose, focus)
            if landmarks is None:
                assert log_odds is not None
                own = dict(zip(regions, log_odds, strict=True))
                landmarks = BoundaryCosts.of(own, self.parts.curves, self.poses.mean, self.boundaries)
            return SingleScale(frame, log_odds, landmarks, self.search.coarsely(self.parts, landmarks, {}))

        likeliest, *others = self.poses.candidates(image.grid)
        best = self._settled(look, look(likeliest), grid)
        if self.worst_normal_misfit is None or best.coarse.misfit > self.worst_normal_misfit:
            rivals = heapq.nsmallest(self.rivals, map(look, others), key=self._misfit)
            best = min([best, *(self._settled(look, one, grid) for one in rivals)], key=self._misfit)
        frame, total, landmarks, coarse = best
        scaled, sums = [(landmarks, np.eye(3))], [] if total is None else list(self.whole_weight * total)
        weights = np.full(frame.shape, self.whole_weight, np.float32)
        for turn, scale in self.augmentations:
            if total is None and turn:
                continue
            change, focus = turned_and_scaled(turn, scale), frame.to_world(coarse.positions)
            other, costs = costs_in(frame.affine @ change, focus, bool(self.patch_shape))
            if costs.landmarks is not None and not turn:
                scaled.append((costs.landmarks, np.linalg.inv(other.affine) @ frame.affine))
            if total is not None:
                onto_frame = partial(
                    resample, grid=frame, fill=0 if self.patch_shape else None, antialias=False
                )
                seen = Image(np.ones(other.shape, np.float32), other)
                weights += onto_frame(seen).voxels if self.patch_shape else 1
                for own_sum, own in zip(sums, np.asarray(costs.regions), strict=True):
                    own_sum += onto_frame(Image(own, other)).voxels
        log_odds = {name: Image(own / weights, frame) for name, own in zip(regions, sums, strict=bool(sums))}
        landmarks = MeanCosts(scaled) if scaled[1:] else landmarks
        return Prediction(image, log_odds, frame, landmarks, {"coarse landmarks": coarse})

    def _misfit(self, seen: SingleScale) -> float:
        return seen.coarse.misfit - self.chance_share * seen.landmarks.chance_cost

    def _settled(self, look: Callable[..., SingleScale], seen: SingleScale, grid: Grid) -> SingleScale:
        """Look again in the pose that the landmarks suggest, until they suggest the same."""
        for done in range(self.most_views):
            found = seen.frame.to_world(seen.coarse.positions)
            pose = self.poses.fitted_to(found)
            is_settled = done > 0 and pose_change(seen.frame.affine, pose) < self.settled_change
            if is_settled or not self.poses.allowed(pose, grid):
                break
            seen = look(pose, found)
        return seen
