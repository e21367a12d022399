"""Loss-augmented inference: the labelling, other than the truth, whose energy less its loss is least."""

from dataclasses import dataclass

import numpy as np

from medmrf.mrf.domains import LabelGrids
from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.appearance.protocol import Evidence, window_pixels
from medmrf.segmentation.contours.parts import Parts
from medmrf.segmentation.contours.search import search_coarsely
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve

# The margin that the contour loss asks of a landmark for each pixel that it is off, in units of energy.
MARGIN_A_PIXEL = 0.5
# A landmark further off counts as this far. Otherwise every violator is a shape crushed into a corner of
# the view, which teaches nothing about the errors that searches make.
FARTHEST_PX = 20.0
# Any labelling gives a valid plane, and many quick searches teach more than a few exact ones.
RADIUS_PX = 4
METHOD = TRWS(iterations=3, gap=1e-3)
MOST_FORBIDDEN = 8  # nodes tried for the second best; on a forest the first gives it


def loss_of(loss: str, positions: Floats, truth: Floats) -> float:
    """Return the 0-1 loss, or the mean contour distance scaled to the energy's units."""
    if loss == "zero-one":
        return float((positions != truth).any())
    return float(_margins(((positions - truth) ** 2).sum(axis=1)).sum())


def _margins(squared_distances: Floats) -> Floats:
    return MARGIN_A_PIXEL * np.minimum(np.sqrt(squared_distances), FARTHEST_PX)


@dataclass(frozen=True, eq=False)
class LessContourLoss:
    """Evidence that rewards each landmark for its distance from the truth."""

    evidence: Evidence
    truth: Floats
    regions: None = None
    chance_cost: float = 0.0

    def coarse_costs(self) -> tuple[LabelGrids, Floats]:
        grids, costs = self.evidence.coarse_costs()
        first = grids.origin - self.truth
        down, across = (
            (first[:, axis, None] + grids.step[0, axis] * np.arange(size)).astype(np.float32) ** 2
            for axis, size in enumerate(grids.shape[0])
        )
        return grids, costs - _margins(down[:, :, None] + across[:, None]).reshape(costs.shape)

    def landmark_costs(self, windows: LabelGrids) -> Floats:
        pixels, nodes = window_pixels(windows)
        down, across = (pixels - self.truth[nodes]).T
        return self.evidence.landmark_costs(windows) - _margins(down**2 + across**2)


def worst_violator(
    parts: Parts, evidence: Evidence, shape: tuple[int, ...], truth: Floats, loss: str, near: Floats | None
) -> Floats:
    """Search windows around the positions `near`, or else around the best of the whole view."""
    if loss == "contour":
        evidence = LessContourLoss(evidence, truth)
    if near is None:
        near = search_coarsely(parts, evidence, {}).positions
    low, high = np.maximum(near - RADIUS_PX, 0), np.minimum(near + RADIUS_PX, np.array(shape) - 1)
    windows = LabelGrids(low, high - low + 1)
    costs = evidence.landmark_costs(windows)
    # The solver's gap is a share of the energy, which therefore starts from zero.
    least = np.minimum.reduceat(costs, np.cumsum(windows.label_counts) - windows.label_counts)
    energy = Energy(costs - np.repeat(least, windows.label_counts), parts.springs(), domain=windows)
    best = solve(energy, METHOD, start=windows.nearest_labels(near))
    positions = windows.positions_of(best.labels)
    if loss == "zero-one" and np.array_equal(positions, truth):
        return windows.positions_of(second_best(energy, best))
    return positions


def second_best(energy: Energy, best: Solution) -> Ints:
    """Forbid one node's best label at a time, until the min-marginals rule out the remaining nodes."""
    taken = energy.offsets[:-1] + best.labels
    bounds = best.min_marginals().copy()
    bounds[taken] = np.inf
    node_bounds = np.minimum.reduceat(bounds, energy.offsets[:-1])
    labels, least = best.labels, np.inf
    for node in np.argsort(node_bounds, kind="stable")[:MOST_FORBIDDEN]:
        if node_bounds[node] >= least:
            break
        unary = energy.unary.copy()
        unary[taken[node]] = np.inf
        other = solve(energy.with_unary(unary), METHOD)
        if other.energy < least:
            labels, least = other.labels, other.energy
    return labels
