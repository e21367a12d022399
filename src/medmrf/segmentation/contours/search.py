"""The landmark search in one view: on a coarse grid, then in windows of pixels, then over all of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.mrf.domains import LabelGrids
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Springs
from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.contours.parts import Parts, structure_spans
from medmrf.segmentation.costs import LandmarkCosts
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.run import Method
from medmrf.solvers.solve import solve

Pinned: TypeAlias = Mapping[int, Floats]
"""Positions in the view that landmarks must take, by their number among all landmarks."""


class Placement(NamedTuple):
    """`misfit` is the energy a landmark before any shift, and so compares between views."""

    positions: Floats
    misfit: float
    solution: Solution
    energy: Energy
    windows: LabelGrids


@dataclass(frozen=True)
class LandmarkSearch:
    iterations: int = 200  # of TRW-S, which seldom needs them all
    closed_gap: float = 5e-5  # relative to the energy
    coarse_iterations: int = 3  # the coarse search only places the windows
    coarse_gap: float = 0.01
    pose_slack: float = 0.06  # how wrong it takes the pose to be, as a share of a spring's length
    window_radius_px: int = 7  # about a coarse step
    most_widenings: int = 8

    def coarsely(self, parts: Parts, costs: LandmarkCosts, pinned: Pinned) -> Placement:
        """Search the whole view, with springs loosened to allow for rounding and a wrong pose."""
        grids, unary = costs.coarse_costs()
        method = TRWS(self.coarse_iterations, self.coarse_gap)
        slack = grids.step[0] ** 2 / 6 + self.pose_slack**2 * (parts.rest**2).sum(axis=1, keepdims=True)
        return minimise(unary.ravel(), grids, parts.springs(slack), pinned, method)


@dataclass(frozen=True, eq=False)
class PixelSearch:
    """The search over the pixels of one view."""

    settings: LandmarkSearch
    costs: LandmarkCosts
    shape: tuple[int, ...]
    pinned: Pinned = field(default_factory=dict)
    method: Method | str | None = None

    def in_windows(self, parts: Parts, centres: Floats) -> Placement:
        """Search the pixels around `centres`, and widen each window whose edge the optimum touches."""
        last, radius = np.array(self.shape) - 1, self.settings.window_radius_px
        centres = np.clip(np.rint(centres), 0, last)
        low, high = np.maximum(centres - radius, 0), np.minimum(centres + radius, last)
        is_free = ~np.isin(np.arange(len(centres)), list(self.pinned))[:, None]
        for _ in range(self.settings.most_widenings):
            placement = self._solve(parts, LabelGrids(low, high - low + 1))
            found = placement.positions
            if not (is_free & (((found == low) & (low > 0)) | ((found == high) & (high < last)))).any():
                break
            # Neighbours move together, so windows that are nearly touched grow too.
            wanted = np.clip(np.rint(found), 0, last)
            low = np.maximum(np.minimum(low, wanted - radius), 0)
            high = np.minimum(np.maximum(high, wanted + radius), last)
        return placement

    def everywhere(self, parts: Parts, known: Floats) -> Placement:
        """Search every pixel, from a known answer. TRW-S drops only positions that provably cannot win."""
        return self._solve(parts, LabelGrids(np.zeros_like(known), self.shape), known)

    def _solve(self, parts: Parts, windows: LabelGrids, start: Floats | None = None) -> Placement:
        method = self.method or TRWS(self.settings.iterations, self.settings.closed_gap)
        return minimise(
            self.costs.landmark_costs(windows), windows, parts.springs(), self.pinned, method, start
        )


def pinned_in(frame: Grid, grid: Grid, parts: Parts, pins: Mapping[tuple[str, int], Floats]) -> Pinned:
    """Take the pins of a part model's structures from an image's `grid` to the `frame`."""
    spans = structure_spans(parts.curves)
    own = {spans[name].start + index: place for (name, index), place in pins.items() if name in spans}
    return {node: frame.to_index(grid.to_world(place)) for node, place in own.items()}


def between_pixels(parts: Parts, costs: LandmarkCosts, positions: Floats, pinned: Pinned) -> Floats:
    """Minimise the springs plus a parabola through each landmark's costs, within half a pixel."""
    count, ndim = positions.shape
    around = costs.landmark_costs(LabelGrids(np.rint(positions) - 1, 3)).reshape(count, *[3] * ndim)
    starts, ends = parts.edges.T.astype(np.intp)
    is_free = ~np.isin(np.arange(count), list(pinned))
    refined = positions.copy()
    for axis in range(ndim):
        lines = np.moveaxis(around, axis + 1, 0).reshape(3, count, -1)
        before, here, after = lines[..., lines.shape[2] // 2]
        stiffness = 2 * parts.stiffness[:, axis]
        links = np.bincount(starts * count + ends, stiffness, count**2).reshape(count, count)
        links = links + links.T
        curvature = np.diag(links.sum(axis=1) + np.maximum(before - 2 * here + after, 1e-3)) - links
        pulls = stiffness * (positions[ends, axis] - positions[starts, axis] - parts.rest[:, axis])
        slope = (after - before) / 2 + np.bincount(ends, pulls, count) - np.bincount(starts, pulls, count)
        shift = np.linalg.solve(curvature[is_free][:, is_free], -slope[is_free])
        refined[is_free, axis] += np.clip(shift, -0.5, 0.5)
    return refined


def chance_near(costs: LandmarkCosts, positions: Floats, tolerance_px: float) -> Floats:
    """Return the chance, by appearance alone, that each landmark is within the tolerance of its position."""
    grids, unary = costs.coarse_costs()
    odds = np.exp(np.maximum(unary.min(axis=1, keepdims=True) - unary, -30)).reshape(-1, *grids.shape[0])
    near = odds
    for axis in range(grids.ndim):
        centres = grids.origin[0, axis] + grids.step[0, axis] * np.arange(grids.shape[0, axis])
        beyond = np.abs(centres - positions[:, axis, None]) - tolerance_px
        shares = np.clip(0.5 - beyond / grids.step[0, axis], 0, 1).astype(np.float32)
        near = (shares[:, None] @ near.reshape(*shares.shape, -1))[:, 0]
    return np.minimum(near.ravel() / odds.reshape(len(odds), -1).sum(axis=1), 1).astype(float)


def minimise(
    costs: Floats,
    windows: LabelGrids,
    springs: Springs,
    pinned: Pinned,
    method: Method | str,
    start: Floats | None = None,
) -> Placement:
    if pinned:
        costs, windows = _with_pins(costs, windows, pinned)
    counts = windows.label_counts
    least = np.minimum.reduceat(costs, np.cumsum(counts) - counts)
    energy = Energy(costs - np.repeat(least, counts), springs, domain=windows)
    labels: Ints | None = None if start is None else windows.nearest_labels(start)
    solution = solve(energy, method, start=labels)
    misfit = (solution.energy + float(least.sum())) / len(counts)
    return Placement(windows.positions_of(solution.labels), misfit, solution, energy, windows)


def _with_pins(costs: Floats, windows: LabelGrids, pinned: Pinned) -> tuple[Floats, LabelGrids]:
    """Leave each pinned landmark one label, at its pin and free of cost."""
    rows = np.split(costs, np.cumsum(windows.label_counts)[:-1])
    origin, shape = windows.origin.copy(), windows.shape.copy()
    for node, position in pinned.items():
        rows[node], origin[node], shape[node] = np.zeros(1, costs.dtype), position, 1
    return np.concatenate(rows), LabelGrids(origin, shape, windows.step)
