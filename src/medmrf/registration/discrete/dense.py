"""A level with dense labels: every whole shift within a box, solved by TRW-S. It finds large motion."""

import numpy as np

from medmrf.imaging.similarities.metrics import Metric
from medmrf.mrf.domains import LabelGrids
from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Solution
from medmrf.registration.discrete.cost_volume import Belief, belief_of, cube_of_shifts, shifted_costs
from medmrf.registration.discrete.lattice import springs
from medmrf.registration.fields.spline import Spline
from medmrf.registration.pyramid import Level
from medmrf.runtime.arrays import Ints
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve

# More sweeps lower the energy a little, but not the error.
ITERATIONS = 2
# In cost units. Min-marginals this far above a point's least are e times less likely.
TEMPERATURE = 0.1


def solve_dense(
    level: Level, spline: Spline, metric: Metric, reaches: Ints, power: int, smoothness: float
) -> tuple[Belief, Solution, Energy]:
    """Find each control point's step. `reaches` (nodes, D) gives its box of labels, in voxels either way."""
    radius = int(reaches.max())
    shifts = cube_of_shifts(radius, reaches.shape[1])
    is_label = np.ones((len(reaches), len(shifts)), bool)
    for along, reach in zip(shifts.T, reaches.T, strict=True):
        is_label &= np.abs(along) <= reach[:, None]
    energy = Energy(
        shifted_costs(level, spline, metric, radius)[is_label],
        springs(spline, level.factor, power, smoothness),
        domain=LabelGrids(-reaches, 2 * reaches + 1),
    )
    solution = solve(energy, TRWS(ITERATIONS, gap=1e-4))
    excesses = np.full(is_label.shape, np.inf, np.float32)
    excesses[is_label] = solution.min_marginals() - solution.lower_bound
    return belief_of(excesses, shifts, TEMPERATURE), solution, energy
