"""A level with dense labels: every whole shift within a box, solved by TRW-S. It finds large motion."""

import numpy as np

from medmrf.imaging.similarities.metrics import Metric
from medmrf.mrf.domains import LabelGrids
from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Solution
from medmrf.registration.discrete.cost_volume import Belief, belief_of, cube_of_shifts, shifted_costs
from medmrf.registration.discrete.lattice import DiscreteSettings, LevelRecord, Search, springs, stepped
from medmrf.registration.fields.folding import unfolded
from medmrf.registration.fields.spline import Penalty, Spline
from medmrf.registration.levels.pyramid import Level, Side
from medmrf.runtime.arrays import Ints
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve


def search_dense(
    fixed: Side, moving: Side, spline: Spline, metric: Metric, penalty: Penalty, settings: DiscreteSettings
) -> Search:
    """Move each control point to the mean of its min-marginals, from coarse to fine."""
    ndim, found = (
        fixed.grid.ndim,
        Search(spline, np.zeros((np.prod(spline.counts), *[fixed.grid.ndim] * 2)), ()),
    )
    for factor in fixed.factors()[: settings.dense_levels]:
        level = Level(fixed, moving, factor, spline.affine)
        spline = found.spline.respaced(fixed.grid.shape, settings.cell * factor)
        reaches = np.full((np.prod(spline.counts), ndim), settings.first_reach)
        if found.records:
            deviations = np.sqrt(np.maximum(found.covariance_at(spline).diagonal(axis1=1, axis2=2), 0))
            reaches = np.clip(
                np.rint(settings.reach_deviations * deviations / factor), *settings.reach_range
            ).astype(int)
        belief, solution, energy = _solve(level, spline, metric, reaches, penalty, settings)
        record = LevelRecord.of(solution, energy, float(spline.spacing * fixed.grid.spacing[0]))
        spline = unfolded(stepped(spline, factor * belief.mean), level.places)
        found = Search(spline, factor**2 * belief.covariance, (*found.records, record))
    return found


def _solve(
    level: Level, spline: Spline, metric: Metric, reaches: Ints, penalty: Penalty, settings: DiscreteSettings
) -> tuple[Belief, Solution, Energy]:
    """`reaches` (nodes, D) gives each control point's box of labels, in voxels either way."""
    radius = int(reaches.max())
    shifts = cube_of_shifts(radius, reaches.shape[1])
    is_label = np.ones((len(reaches), len(shifts)), bool)
    for along, reach in zip(shifts.T, reaches.T, strict=True):
        is_label &= np.abs(along) <= reach[:, None]
    energy = Energy(
        shifted_costs(level, spline, metric, radius)[is_label],
        springs(spline, level.factor, penalty, settings),
        domain=LabelGrids(-reaches, 2 * reaches + 1),
    )
    solution = solve(energy, TRWS(settings.sweeps, gap=1e-4))
    excesses = np.full(is_label.shape, np.inf, np.float32)
    excesses[is_label] = solution.min_marginals() - solution.lower_bound
    return belief_of(excesses, shifts, settings.temperature), solution, energy
