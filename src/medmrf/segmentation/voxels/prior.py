"""A contrast-sensitive Potts model on voxels, for any number of pieces or none (Boykov and Jolly, ICCV 2001).

    E(x) = −Σ_i log-odds_i x_i + weight · Σ_(i,j) exp(−(I_i − I_j)² / 2σ²) [x_i ≠ x_j]

Each structure's energy is submodular, so a graph cut gives its minimum.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from medmrf.imaging.filters import dilated
from medmrf.imaging.image import Image
from medmrf.imaging.resample import resample
from medmrf.mrf.grids import Lattice
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.costs import probability
from medmrf.segmentation.masks.unaided import PieceRule, thresholded
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.stages import Fit, Prediction, Query, StructureFit
from medmrf.shapes.pieces import box_on, cropped, tight_box
from medmrf.solvers.graphcut.maxflow import max_flow


@dataclass(frozen=True)
class VoxelPrior:
    stored_as: ClassVar[str] = "voxels"
    landmark_unaries: ClassVar[int] = 0

    pieces: dict[str, PieceRule]  # by structure
    overruled_log_odds: float = 0.5  # what a voxel gets when the cut changes its side

    @property
    def landmark_counts(self) -> dict[str, int]:
        return {}

    def infer(self, prediction: Prediction, query: Query) -> Fit:
        def decide(name: str) -> tuple[StructureFit, Stage]:
            log_odds, stage = self.smoothed(prediction.log_odds[name], prediction.image, query.weight(name))
            found = thresholded(log_odds, prediction.image.grid, self.pieces[name])[0]
            if found.is_absent and self.pieces[name].count is None:
                # No lesion at all is an answer like any other.
                found = replace(
                    found, is_absent=False, expected_overlap=1 - float(probability(log_odds.voxels.max()))
                )
            return found, replace(stage, name=f"voxels of {name}")

        found, stages = zip(*map_in_threads(decide, self.pieces), strict=True)
        return Fit(dict(zip(self.pieces, found, strict=True)), stages[0], stages)

    def smoothed(self, log_odds: Image, image: Image, weight: float) -> tuple[Image, Stage]:
        """Return log-odds whose signs are the minimum of the energy, and that energy."""
        # A voxel that is surer than all its edges together keeps its side, so only the others are nodes.
        is_unsure = np.abs(log_odds.voxels) < 2 * log_odds.ndim * weight
        covers = "every labelling of the voxels that are not decided by their own log-odds"
        if not is_unsure.any():
            return log_odds, Stage("voxels", 0.0, 0.0, covers)
        box = tight_box(is_unsure, 1)
        part, is_unsure = cropped(log_odds, box), is_unsure[box]
        lattice = Lattice(part.grid.shape, dilated(is_unsure, 1), spacing=part.grid.spacing)
        near = cropped(Image(image.voxels, image.grid, image.channels), box_on(image.grid, part.grid))
        seen = resample(near, part.grid, antialias=False).stacked
        seen = np.moveaxis(seen, 0, -1) / (seen[:, lattice.mask].std(axis=1) + np.float32(1e-12))
        gains = lattice.to_nodes(part.voxels)
        cut = max_flow(
            lattice.edges, weight * lattice.contrast_weights(seen), gains.clip(0), (-gains).clip(0)
        )
        is_changed = is_unsure & (lattice.to_array(cut.source_side, 0) != (part.voxels > 0))
        voxels = log_odds.voxels.copy()
        voxels[box][is_changed] = np.where(part.voxels[is_changed] > 0, -1, 1) * self.overruled_log_odds
        return Image(voxels, log_odds.grid), Stage("voxels", cut.value, cut.value, covers)
