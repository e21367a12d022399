"""Costs of landmarks for an appearance that gives only regions.

A landmark belongs where its region ends in the direction of the mean shape's normal, and near where the
mean shape puts it when that is given the region's centre and spread.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from medmrf.imaging.resample import interpolate
from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.contours.parts import Curve, structure_spans
from medmrf.segmentation.costs import probability, window_pixels
from medmrf.shapes.geometry import vertex_normals
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.pieces import largest_pieces
from medmrf.shapes.raster import fill


@dataclass(frozen=True)
class BoundarySettings:
    coarse_step_px: int = 4
    depths_px: tuple[float, ...] = (1.0, 3.0)  # read on both sides; the deeper spans a coarse step
    contrast_weight: float = 6.0  # what a clear boundary is worth, about as much as a network's peak
    expected_miss: float = 0.3  # of the mean shape's guess, as a share of the structure's radius


@dataclass(frozen=True, eq=False)
class BoundaryCosts:
    chances: Sequence[Floats]  # of each landmark's region
    normals: Floats
    guesses: Floats
    tolerances_px: Floats
    settings: BoundarySettings
    chance_cost: float = 0.0

    @classmethod
    def of(
        cls, log_odds: Mapping[str, Floats], curves: Sequence[Curve], mean: Floats, settings: BoundarySettings
    ) -> Self:
        chances, normals, guesses, tolerances = [], mean.copy(), mean.copy(), np.full(len(mean), np.inf)
        for name, span in structure_spans(curves).items():
            if name not in log_odds:
                raise InputError(f"the appearance gives only regions, and {name} encloses none")
            sizes = [curve.size for curve in curves if curve.structure == name]
            mesh = Mesh.contours(mean[span] - mean[span].min(axis=0), sizes)
            usual = fill(mesh, tuple(np.ceil(mesh.vertices.max(axis=0)).astype(int) + 1))
            own = vertex_normals(mesh)
            leaning = interpolate(usual, mesh.vertices - own, 0) - interpolate(usual, mesh.vertices + own, 0)
            normals[span] = own if leaning.sum() >= 0 else -own
            found, inside = np.argwhere(largest_pieces(log_odds[name] > 0, len(sizes))), np.argwhere(usual)
            if min(len(found), len(inside)):
                stretch = (found.std(axis=0) + 1) / (inside.std(axis=0) + 1)
                guesses[span] = found.mean(axis=0) + (mesh.vertices - inside.mean(axis=0)) * stretch
                tolerances[span] = settings.expected_miss * np.linalg.norm(found.std(axis=0) + 1)
            chances += [probability(log_odds[name])] * sum(sizes)
        return cls(chances, normals, guesses, tolerances, settings)

    def coarse_costs(self) -> tuple[LabelGrids, Floats]:
        step = self.settings.coarse_step_px
        grids = LabelGrids(np.zeros_like(self.guesses), np.add(self.chances[0].shape, step - 1) // step, step)
        return grids, self.landmark_costs(grids).reshape(len(self.guesses), -1)

    def landmark_costs(self, windows: LabelGrids) -> Floats:
        depths, costs = np.array(self.settings.depths_px)[:, None, None], []
        for node, pixels in enumerate(
            np.split(window_pixels(windows)[0], np.cumsum(windows.label_counts)[:-1])
        ):
            within, beyond = interpolate(
                self.chances[node], pixels + np.array([-depths, depths]) * self.normals[node], 0
            )
            miss = ((pixels - self.guesses[node]) ** 2).sum(axis=1) / self.tolerances_px[node] ** 2
            costs.append(np.log1p(miss) - self.settings.contrast_weight * (within - beyond).mean(axis=0))
        return np.concatenate(costs, dtype=np.float32)
