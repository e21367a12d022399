"""The part model for points that bound nothing, with its springs in the world's millimetres.

The springs choose between distant peaks at their full stiffness. Near the chosen peaks they count only by
the structure's weight, so a confident point stays where the appearance puts it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from medmrf.imaging.case import Case
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.contours.annotations import annotate
from medmrf.segmentation.contours.parts import Parts, learn_parts, structure_spans
from medmrf.segmentation.contours.search import (
    LandmarkSearch,
    PixelSearch,
    between_pixels,
    chance_near,
    pinned_in,
)
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.stages import Fit, Prediction, Query, StructureFit


@dataclass(frozen=True, eq=False)
class PointPrior:
    stored_as: ClassVar[str] = "points"

    parts: Parts
    search: LandmarkSearch = LandmarkSearch()
    tolerance_voxels: float = 6.0  # of the model: within this, a landmark counts as right

    @property
    def landmark_counts(self) -> dict[str, int]:
        return {curve.structure: curve.size for curve in self.parts.curves}

    @property
    def landmark_unaries(self) -> int:
        return sum(self.landmark_counts.values())

    def infer(self, prediction: Prediction, query: Query) -> Fit:
        grid, frame, costs = prediction.image.grid, prediction.frame, prediction.landmarks
        assert costs is not None
        to_frame, pinned = (
            np.linalg.inv(frame.affine)[:-1, :-1].T,
            pinned_in(frame, grid, self.parts, query.pins),
        )
        parts = replace(
            self.parts,
            rest=self.parts.rest @ to_frame,
            stiffness=1 / (1 / self.parts.stiffness @ to_frame**2),
        )
        coarse, parts = self.search.coarsely(parts, costs, pinned), parts.weighted(query.weights)
        search = PixelSearch(self.search, costs, frame.shape, pinned, query.method)
        fine = search.in_windows(parts, coarse.positions)
        points = between_pixels(parts, costs, fine.positions, pinned)
        confidence = chance_near(costs, points, self.tolerance_voxels)
        confidence[list(pinned)] = 1
        found = {
            name: StructureFit(grid.to_index(frame.to_world(points[span])), confidence[span])
            for name, span in structure_spans(parts.curves).items()
        }
        stages = [
            Stage.of(
                "coarse landmarks", coarse.solution, "a coarse grid over the image, with loosened springs"
            ),
            Stage.of("landmarks", fine.solution, "windows of the model's voxels around each landmark"),
        ]
        return Fit(found, stages[-1], stages, {"misfit": coarse.misfit})


def learn_points(cases: Sequence[Case], names: Sequence[str]) -> tuple[PointPrior, Floats]:
    """Return the prior, and the cases' points in the world (cases, points, D), NaN where unknown."""
    curves, shapes = annotate(cases, names, names)
    return PointPrior(learn_parts(curves, shapes)), shapes
