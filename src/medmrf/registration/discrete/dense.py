"""A level with dense labels: every whole shift within a box, solved by TRW-S. It finds large motion."""

from functools import partial

import numpy as np

from medmrf.imaging.similarities.metrics import Metric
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
    grid, count = pair.fixed.grid, np.prod(spline.counts)
    found = Search(spline, np.zeros((count, grid.ndim, grid.ndim)), spline, np.zeros(count))
    for factor in pair.fixed.factors()[: settings.dense_levels]:
        level, spline = (
            Level(pair, factor, spline.affine),
            spline.respaced(grid.shape, settings.cell * factor),
        )
        reaches = np.full((np.prod(spline.counts), grid.ndim), settings.reach)
        if found.records:
            deviations = (
                np.sqrt(np.maximum(found.covariance_at(spline).diagonal(axis1=1, axis2=2), 0)) / factor
            )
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
        found = Search(spline, covariance, first, apart, float(apart.mean()) / factor, records)
    return found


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
