"""The alternating direction method of multipliers for loopy part models.

Problem: min Σ_T E_T(x_T) over chains T, whose copies of a node must lie at one consensus position u. Each
chain minimises E_T(x) + λ·x + ρ|x − u|², u becomes the mean of the copies, and λ follows the disagreement.
Invariant: the λ of a node's copies add up to zero. On discrete labels the augmented Lagrangian bounds
nothing, so the bound comes from minimising the chains once more without the quadratic term. Chains that
agree need not be at the optimum.
Paper: Boussaid and Kokkinos, CVPR 2014.
"""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Solution, StopReason
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.solvers.message_passing.slaves import SlaveDuals, Slaves, require_springs
from medmrf.solvers.run import Method, Run

# The penalty as a share of the springs' median stiffness. With it, the chains of chest models agree in about
# as many iterations as in the paper; with much more, they lock on to their first consensus.
PENALTY_SHARE = 1 / 3


@dataclass(frozen=True)
class ADMM(Method):
    """The consensus of chains, by the alternating direction method of multipliers. It takes only `Springs`.

    Parameters
    ----------
    iterations : int
        The most steps.
    gap : float
        Stop when (energy − bound) / |energy| is at most this.
    penalty : float, optional
        The paper's ρ: the cost of a copy that lies one unit of position from the consensus. The paper's
        value of 1 belongs to the scale of its scores. By default it follows the springs' stiffness.

    References
    ----------
    Boussaid and Kokkinos, CVPR 2014.
    """

    iterations: int = 100
    gap: float = 1e-6
    penalty: float | None = None
    name = "admm"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.penalty is not None and not (isinstance(self.penalty, Real) and 0 < self.penalty < math.inf):
            raise InputError(f"the penalty of admm must be a positive number, not {self.penalty!r}")

    def minimise(self, run: Run) -> Solution:
        require_springs(run.energy, "the method admm")
        self.require_pairwise(run.energy)
        slaves = Slaves(run.energy)
        multipliers = slaves.no_slopes()
        penalty = self.penalty or PENALTY_SHARE * _median_stiffness(run.energy)
        consensus: Floats | None = None
        duals: SlaveDuals | None = None
        reason: StopReason = "iterations"
        for iteration in range(1, self.iterations + 1):
            linear = slaves.position_costs(multipliers)
            bound = slaves.minimise(linear, run.has_time)
            if bound is not None and bound > run.lower_bound:
                run.offer_bound(bound)
                duals = SlaveDuals(slaves, linear)
            if bound is not None and consensus is not None:
                bound = slaves.minimise(slaves.position_costs(multipliers, penalty, consensus), run.has_time)
            if bound is None:
                reason = "time"
                break
            labels = slaves.passing.labels()
            run.offer_labels(slaves.of_first_copies(labels))
            if run.end_iteration(self.gap) or slaves.agree(labels):
                reason = "converged"
                break
            positions = slaves.positions_of(labels)
            disagreement = slaves.centred_by_copy(positions)
            consensus = positions - disagreement
            # The paper's steps diminish but are not summable. They start from ADMM's usual one.
            step = 2 * penalty / math.sqrt(iteration)
            multipliers = slaves.centred_by_copy(multipliers + step * disagreement)
        return run.solution(self.name, reason, duals)


def _median_stiffness(energy: Energy) -> float:
    edges, axes = energy.edges, np.arange(energy.positions.points.shape[1])
    stiffness = edges.weight[:, None] * edges.parameters[edges.start[:, None] + 2 + axes]
    return float(np.median(stiffness[stiffness > 0])) if stiffness.any() else 1.0
