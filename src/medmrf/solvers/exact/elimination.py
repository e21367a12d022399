"""The exact optimum by variable elimination, for graphs that are narrow enough.

Problem: min E(x), for any energy, in time and memory that grow as labels to the power of the graph's width.
Invariant: replacing a node's tables by their sum, minimised over its label, leaves the optimum as it is.
Paper: Dechter, "Bucket elimination: a unifying framework for reasoning", 1999.
"""

from dataclasses import dataclass, field

import numpy as np

from medmrf.mrf.solution import Solution
from medmrf.runtime.errors import InputError
from medmrf.solvers.exact.buckets import PlanningSettings, cheapest_plan, eliminate
from medmrf.solvers.exact.tables import scopes_of, tabulate
from medmrf.solvers.run import Method, Run
from medmrf.solvers.stages import Stage


@dataclass(frozen=True)
class Exact(Method):
    """The exact optimum, by variable elimination.

    Parameters
    ----------
    memory_gb : float
        An energy whose tables would need more is refused.
    settings : PlanningSettings
        Finer numbers, for experiments. They may change between releases.

    References
    ----------
    Dechter, "Bucket elimination: a unifying framework for reasoning", 1999.
    """

    memory_gb: float = 2.0
    settings: PlanningSettings = field(default=PlanningSettings(), repr=False)
    name = "exact"

    def __post_init__(self) -> None:
        if not 0 < self.memory_gb <= 1e6:
            raise InputError(f"memory_gb must be a positive number of gigabytes, not {self.memory_gb}")

    def minimise(self, run: Run) -> Solution:
        stage = Stage(run)
        energy, scopes = stage.energy, scopes_of(stage.energy)
        plan, _ = cheapest_plan(scopes, energy.label_counts, self.memory_gb * 1e9, self.settings)
        if plan is None:
            raise InputError(
                f"the graph is too wide for the method exact: elimination would pass its memory limit of "
                f"{self.memory_gb:g} GB; the methods auto and cycles may still prove the optimum"
            )
        tables = tabulate(energy, scopes, np.arange(len(energy.unary)))
        labels = eliminate(tables, plan, run.has_time)
        if labels is not None:
            stage.offer_bound(stage.offer_labels(labels))
        stage.end_iteration()
        return run.solution(self.name, "time")
