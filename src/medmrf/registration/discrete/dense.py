"""A level with dense labels: every whole shift within a box, solved by TRW-S. It finds large motion."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from medmrf.imaging.similarities.metrics import Metric
from medmrf.imaging.similarities.mind import SelfSimilarity
from medmrf.mrf.domains import LabelGrids
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Springs
from medmrf.mrf.solution import Solution
from medmrf.registration.discrete.cost_volume import Belief, belief_of, cube_of_shifts, shifted_costs
from medmrf.registration.discrete.lattice import DiscreteSettings, Search, level_record, springs, stepped
from medmrf.registration.fields.folding import unfolded
from medmrf.registration.fields.spline import Penalty, Spline
from medmrf.registration.levels.pyramid import Level, Pair
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.threads import map_in_threads
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve


def search_dense(
    pair: Pair, spline: Spline, metric: Metric, penalty: Penalty, settings: DiscreteSettings
) -> Search:
    """Move each control point to the mean of its min-marginals in both directions, from coarse to fine."""
    found = _unmoved(spline)
    for factor in pair.fixed.factors()[: settings.dense_levels]:
        found = _search_level(pair, found, factor, metric, penalty, settings)
    return found


def search_wide(
    pair: Pair, spline: Spline, usual: Search, metric: Metric, penalty: Penalty, settings: DiscreteSettings
) -> Search:
    """Search again from `spline` if the `usual` search of two volumes was at odds with itself.

    Between two bodies, the coarsest level blurs small organs away and follows their surroundings. So the
    next level tries all the large shifts itself. Shared anatomy is still judged at the coarsest level.
    """
    fixed = pair.fixed
    is_far = fixed.grid.ndim == 3 and usual.typical_disagreement > settings.wide_disagreement
    # Only packed descriptors price thousands of shifts quickly, and guides leave no need to.
    if not is_far or metric.search is not SelfSimilarity or pair.guides or pair.is_ultrasound:
        return usual
    factor = max(1, fixed.coarsest // 2)
    cell = max(settings.wide_cell, math.ceil(fixed.side / factor / settings.most_wide_points))
    wide = replace(settings, cell=cell, reach=settings.wide_reach, temperature=settings.wide_temperature)
    found = _search_level(pair, _unmoved(spline), factor, metric, penalty, wide)
    found = _search_level(pair, found, factor, metric, penalty, settings)
    return found._replace(first=usual.first)


def _unmoved(spline: Spline) -> Search:
    count, ndim = math.prod(spline.counts), len(spline.counts)
    return Search(spline, np.zeros((count, ndim, ndim)), spline, np.zeros(count))


def _search_level(
    pair: Pair, found: Search, factor: int, metric: Metric, penalty: Penalty, settings: DiscreteSettings
) -> Search:
    grid = pair.fixed.grid
    spline = found.spline.respaced(grid.shape, settings.cell * factor)
    level = Level(pair, factor, spline.affine)
    reaches = np.full((np.prod(spline.counts), grid.ndim), settings.reach)
    if found.records:
        deviations = np.sqrt(np.maximum(found.covariance_at(spline).diagonal(axis1=1, axis2=2), 0)) / factor
        reaches = np.clip(np.rint(settings.reach_deviations * deviations), 1, settings.reach).astype(int)
    pairwise = springs(spline, factor, penalty, settings)
    costs = shifted_costs(level, spline, metric, int(reaches.max()), (1, -1))
    solve_for = partial(_solve, reaches=reaches, pairwise=pairwise, settings=settings)
    (forward, solution, energy), (backward, _, _) = map_in_threads(solve_for, costs)
    records = (*found.records, level_record(solution, energy, float(spline.spacing * grid.spacing[0])))
    # Each direction's answer belongs to a place half a step from where it was found.
    one, other = factor * forward.mean, factor * backward.mean
    one, other = spline.between_nodes(one, -one / 2), spline.between_nodes(other, other / 2)
    spline = unfolded(stepped(spline, (one + other) / 2), level.places)
    covariance = factor**2 * (forward.covariance + backward.covariance) / 2
    first, apart = found.first if found.records else spline, np.linalg.norm(one - other, axis=1)
    return Search(spline, covariance, first, apart, float(apart.mean()) / factor, records)


def _solve(
    costs: Floats, reaches: Ints, pairwise: Springs, settings: DiscreteSettings
) -> tuple[Belief, Solution, Energy]:
    """`reaches` (nodes, D) gives each control point's box of labels, in voxels either way."""
    radius = int(reaches.max())
    shifts = cube_of_shifts(radius, reaches.shape[1])
    is_label = np.ones((len(reaches), len(shifts)), bool)
    for along, reach in zip(shifts.T, reaches.T, strict=True):
        is_label &= np.abs(along) <= reach[:, None]
    energy = Energy(costs[is_label], pairwise, domain=LabelGrids(-reaches, 2 * reaches + 1))
    solution = solve(energy, TRWS(settings.sweeps, gap=1e-4))
    excesses = np.full(is_label.shape, np.inf, np.float32)
    excesses[is_label] = solution.min_marginals() - solution.lower_bound
    return belief_of(excesses, shifts, settings.temperature), solution, energy
