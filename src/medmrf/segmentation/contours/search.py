"""The landmark search in one view: on a coarse grid, then in windows of pixels, then over all of them."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from medmrf.mrf.domains import LabelGrids
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Springs
from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.appearance.protocol import Evidence
from medmrf.segmentation.contours.parts import Parts
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.run import Method
from medmrf.solvers.solve import solve

CLOSED_GAP = 5e-5
DEFAULT_METHOD = TRWS(iterations=200, gap=CLOSED_GAP)
COARSE_METHOD = TRWS(iterations=3, gap=0.01)  # it only places the windows
POSE_SLACK = 0.06  # how wrong the coarse search takes the pose to be, as a share of a spring's length
WINDOW_RADIUS_PX = 7
MOST_WIDENINGS = 8

Pinned: TypeAlias = Mapping[int, Floats]
"""Positions in the view that landmarks must take, by their number among all landmarks."""


class Placing(NamedTuple):
    """`misfit` is the energy a landmark before any shift, and so compares between views."""

    positions: Floats
    misfit: float
    solution: Solution
    energy: Energy
    windows: LabelGrids


def search_coarsely(parts: Parts, evidence: Evidence, pinned: Pinned) -> Placing:
    """Search the whole view, with springs loosened by what rounding and a wrong pose add to their stretch."""
    grids, costs = evidence.coarse_costs()
    slack = grids.step[0] ** 2 / 6 + POSE_SLACK**2 * (parts.rest**2).sum(axis=1, keepdims=True)
    return _minimise(costs.ravel(), grids, parts.springs(slack), pinned, COARSE_METHOD)


def search_windows(
    parts: Parts,
    evidence: Evidence,
    shape: tuple[int, ...],
    centres: Floats,
    pinned: Pinned,
    method: Method = DEFAULT_METHOD,
) -> Placing:
    """Search the pixels around `centres`, and widen each window whose edge the optimum touches."""
    last = np.array(shape) - 1
    centres = np.clip(np.rint(centres), 0, last)
    low, high = np.maximum(centres - WINDOW_RADIUS_PX, 0), np.minimum(centres + WINDOW_RADIUS_PX, last)
    is_free = ~np.isin(np.arange(len(centres)), list(pinned))[:, None]
    for _ in range(MOST_WIDENINGS):
        windows = LabelGrids(low, high - low + 1)
        placing = _minimise(evidence.landmark_costs(windows), windows, parts.springs(), pinned, method)
        found = placing.positions
        if not (is_free & (((found == low) & (low > 0)) | ((found == high) & (high < last)))).any():
            break
        # Neighbours move together, so windows that are nearly touched grow too.
        wanted = np.clip(np.rint(found), 0, last)
        low = np.maximum(np.minimum(low, wanted - WINDOW_RADIUS_PX), 0)
        high = np.minimum(np.maximum(high, wanted + WINDOW_RADIUS_PX), last)
    return placing


def search_everywhere(
    parts: Parts,
    evidence: Evidence,
    shape: tuple[int, ...],
    known: Floats,
    pinned: Pinned,
    method: Method = DEFAULT_METHOD,
) -> Placing:
    """Search every pixel, from a known answer. TRW-S drops only positions whose bound exceeds its energy."""
    everywhere = LabelGrids(np.zeros_like(known), shape)
    return _minimise(evidence.landmark_costs(everywhere), everywhere, parts.springs(), pinned, method, known)


def between_pixels(parts: Parts, evidence: Evidence, positions: Floats, pinned: Pinned) -> Floats:
    """Minimise the springs plus a parabola through each landmark's costs, within half a pixel."""
    count = len(positions)
    costs = evidence.landmark_costs(LabelGrids(np.rint(positions) - 1, 3)).reshape(count, 3, 3)
    incidence = np.zeros((len(parts.edges), count))
    np.put_along_axis(incidence, parts.edges, [-1, 1], axis=1)
    is_free = ~np.isin(np.arange(count), list(pinned))
    refined = positions.copy()
    for axis, (before, here, after) in enumerate((costs[:, :, 1].T, costs[:, 1].T)):
        pulls = 2 * incidence.T * parts.stiffness[:, axis]
        curvature = pulls @ incidence + np.diag(np.maximum(before - 2 * here + after, 1e-3))
        slope = (after - before) / 2 + pulls @ (incidence @ positions[:, axis] - parts.rest[:, axis])
        shift = np.linalg.solve(curvature[is_free][:, is_free], -slope[is_free])
        refined[is_free, axis] += np.clip(shift, -0.5, 0.5)
    return refined


def _minimise(
    costs: Floats,
    windows: LabelGrids,
    springs: Springs,
    pinned: Pinned,
    method: Method,
    start: Floats | None = None,
) -> Placing:
    if pinned:
        costs, windows = _with_pins(costs, windows, pinned)
    counts = windows.label_counts
    least = np.minimum.reduceat(costs, np.cumsum(counts) - counts)
    energy = Energy(costs - np.repeat(least, counts), springs, domain=windows)
    labels: Ints | None = None if start is None else windows.nearest_labels(start)
    solution = solve(energy, method, start=labels)
    misfit = (solution.energy + float(least.sum())) / len(counts)
    return Placing(windows.positions_of(solution.labels), misfit, solution, energy, windows)


def _with_pins(costs: Floats, windows: LabelGrids, pinned: Pinned) -> tuple[Floats, LabelGrids]:
    """Leave each pinned landmark one label, at its pin and free of cost."""
    rows = np.split(costs, np.cumsum(windows.label_counts)[:-1])
    origin, shape = windows.origin.copy(), windows.shape.copy()
    for node, position in pinned.items():
        rows[node], origin[node], shape[node] = np.zeros(1, costs.dtype), position, 1
    return np.concatenate(rows), LabelGrids(origin, shape, windows.step)
