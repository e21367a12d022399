"""The exact optimum by variable elimination, for graphs that are narrow enough."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from medmrf.mrf.solution import Solution
from medmrf.runtime.errors import InputError
from medmrf.solvers.portfolio.stages import Stage
from medmrf.solvers.run import Run
from medmrf.solvers.tabular.buckets import cheapest_plan, eliminate
from medmrf.solvers.tabular.tables import least_labels, scopes_of, tabulate

# Nanoseconds to spend on seeking an order, which is also about how long a refusal takes.
PLANNING_PATIENCE = 5e8


@dataclass(frozen=True)
class Exact:
    """Variable elimination. It refuses an energy whose tables would need more than `memory_gb`."""

    memory_gb: float = 2.0
    name: ClassVar[str] = "exact"

    def __post_init__(self) -> None:
        if not 0 < self.memory_gb <= 1e6:
            raise InputError(f"memory_gb must be a positive number of gigabytes, not {self.memory_gb}")

    def minimise(self, run: Run) -> Solution:
        stage = Stage(run)
        energy, scopes = stage.energy, scopes_of(stage.energy)
        plan, _ = cheapest_plan(scopes, energy.label_counts, self.memory_gb * 1e9, PLANNING_PATIENCE)
        if plan is None:
            raise InputError(
                f"the graph is too wide for the method exact: elimination would pass its memory limit of "
                f"{self.memory_gb:g} GB; the methods auto and cycles may still prove the optimum"
            )
        tables = tabulate(energy, scopes, np.arange(len(energy.unary)))
        labels = eliminate(tables, plan, lambda: run.seconds_left <= 0)
        if labels is None:
            stage.offer_labels(least_labels(energy.unary, energy.offsets))
        else:
            stage.offer_bound(stage.offer_labels(labels))
        stage.end_iteration()
        return run.solution(self.name, "time")
