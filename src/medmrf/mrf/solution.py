"""What every solver returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError

StopReason = Literal["optimal", "converged", "iterations", "time", "callback", "infeasible"]


class Duals(Protocol):
    """A solver's dual variables: what a warm start needs, and the source of min-marginals."""

    def min_marginals(self) -> Floats:
        """Return, for each label, a lower bound on the energy of the labellings that use it."""


class PlainDuals(NamedTuple):
    """Duals that give min-marginals, and no warm start."""

    min_marginals: Callable[[], Floats]


def relative_gap(energy: float, lower_bound: float) -> float:
    """Return how far above the optimum an energy can be, as a share of that energy."""
    if lower_bound >= energy:
        return 0.0
    if energy == 0 or math.isinf(energy):
        return math.inf
    return (energy - lower_bound) / abs(energy)


@dataclass(frozen=True, eq=False)
class Solution:
    """A labelling x with lower_bound ≤ min E ≤ energy = E(x). Pass it to `solve` as `start` to go on from it.

    Attributes
    ----------
    labels : ndarray, (nodes,)
        Each node's label.
    energy : float
        Its cost.
    lower_bound : float
        No labelling costs less. It is minus infinity where the method gives no bound.
    method : str
        The method's name.
    stop_reason : str
        "optimal", "converged", "iterations", "time", "callback" or "infeasible".
    seconds : float
        The time taken, without the compiling and loading of code.
    energy_curve, bound_curve : ndarray
        The best energy and the best bound after each iteration.
    """

    labels: Ints = field(repr=False)
    energy: float
    lower_bound: float
    method: str
    stop_reason: StopReason
    seconds: float
    energy_curve: Floats = field(repr=False)
    bound_curve: Floats = field(repr=False)
    duals: Duals | None = field(default=None, repr=False)

    @property
    def gap(self) -> float:
        """The distance from the bound to the energy, as a share of the energy."""
        return relative_gap(self.energy, self.lower_bound)

    def min_marginals(self) -> Floats:
        """Return, for each label, a lower bound on the energy of the labellings that use it.

        The result is laid out like `Energy.unary`: all nodes' labels end to end.
        """
        if self.duals is None:
            raise InputError(f"the method {self.method} gives no min-marginals; trws does")
        return self.duals.min_marginals()
