"""Loss-augmented inference: the labelling, other than the truth, whose energy less its loss is least."""

from dataclasses import dataclass

import numpy as np

from medmrf.mrf.domains import LabelGrids
from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.appearance.descriptors.svm.settings import SvmSettings
from medmrf.segmentation.contours.parts import Parts
from medmrf.segmentation.contours.search import LandmarkSearch, minimise
from medmrf.segmentation.costs import LandmarkCosts, window_pixels
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve


def loss_of(positions: Floats, truth: Floats, settings: SvmSettings) -> float:
    """Return the 0-1 loss, or the mean contour distance scaled to the energy's units."""
    if settings.loss == "zero-one":
        return float((positions != truth).any())
    return float(_margins(((positions - truth) ** 2).sum(axis=1), settings).sum())


def _margins(squared_distances: Floats, settings: SvmSettings) -> Floats:
    return settings.margin_a_pixel * np.minimum(np.sqrt(squared_distances), settings.farthest_px)


@dataclass(frozen=True, eq=False)
class LessContourLoss:
    """Costs that reward each landmark for its distance from the truth."""

    unary: LandmarkCosts
    truth: Floats
    settings: SvmSettings = SvmSettings()
    chance_cost: float = 0.0

    def coarse_costs(self) -> tuple[LabelGrids, Floats]:
        grids, costs = self.unary.coarse_costs()
        first = grids.origin - self.truth
        down, across = (
            (first[:, axis, None] + grids.step[0, axis] * np.arange(size)).astype(np.float32) ** 2
            for axis, size in enumerate(grids.shape[0])
        )
        return grids, costs - _margins(down[:, :, None] + across[:, None], self.settings).reshape(costs.shape)

    def landmark_costs(self, windows: LabelGrids) -> Floats:
        pixels, nodes = window_pixels(windows)
        down, across = (pixels - self.truth[nodes]).T
        return self.unary.landmark_costs(windows) - _margins(down**2 + across**2, self.settings)


def worst_violator(
    parts: Parts,
    unary: LandmarkCosts,
    shape: tuple[int, ...],
    truth: Floats,
    near: Floats | None,
    settings: SvmSettings,
) -> Floats:
    """Search windows around the positions `near`, or else around the best of the whole view."""
    if settings.loss == "contour":
        unary = LessContourLoss(unary, truth, settings)
    if near is None:
        near = LandmarkSearch().coarsely(parts, unary, {}).positions
    low, high = (np.clip(near + sign * settings.radius_px, 0, np.array(shape) - 1) for sign in (-1, 1))
    windows, method = LabelGrids(low, high - low + 1), TRWS(settings.iterations, gap=1e-3)
    best = minimise(unary.landmark_costs(windows), windows, parts.springs(), {}, method, near)
    if settings.loss == "zero-one" and np.array_equal(best.positions, truth):
        return windows.positions_of(second_best(best.energy, best.solution, settings))
    return best.positions


def second_best(energy: Energy, best: Solution, settings: SvmSettings = SvmSettings()) -> Ints:
    """Forbid one node's best label at a time, until the min-marginals rule out the remaining nodes."""
    taken = energy.offsets[:-1] + best.labels
    bounds = best.min_marginals().copy()
    bounds[taken] = np.inf
    node_bounds = np.minimum.reduceat(bounds, energy.offsets[:-1])
    labels, least = best.labels, np.inf
    for node in np.argsort(node_bounds, kind="stable")[: settings.most_forbidden]:
        if node_bounds[node] >= least:
            break
        unary = energy.unary.copy()
        unary[taken[node]] = np.inf
        other = solve(energy.with_unary(unary), TRWS(settings.iterations, gap=1e-3))
        if other.energy < least:
            labels, least = other.labels, other.energy
    return labels
