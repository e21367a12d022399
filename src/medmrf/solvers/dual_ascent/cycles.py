"""Cycle repairing: a bound past the local polytope (Komodakis and Paragios, ECCV 2008).

The local polytope lets the tables around a cycle favour labels that no labelling joins. While the
smoothed dual cools, such cycles are sought among all lengths, and each gets a multiplier that raises
the bound. Labellings are rounded from the dual and polished by local search.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

from medmrf.mrf.solution import Solution
from medmrf.runtime.errors import InputError
from medmrf.solvers.local_search.search import local_searches, patience_for
from medmrf.solvers.portfolio.opening import is_large_and_pairwise, open_large
from medmrf.solvers.portfolio.stages import Stage
from medmrf.solvers.run import Run
from medmrf.solvers.tabular.ascent import Ascent, can_afford, label_bounds, require_room
from medmrf.solvers.tabular.blocks import Search
from medmrf.solvers.tabular.survivors import Survivors
from medmrf.solvers.tabular.turns import take_turns

# The bound gets this many times the work of each search for labellings.
BOUND_SHARE = 8.0
# Nanoseconds of work when there is no time limit.
MOST_WORK = 3e10


@dataclass(frozen=True)
class Cycles:
    """Stop when the relative gap is at most `gap`, or when neither bound nor energy gains any more."""

    gap: float = 1e-9
    name: ClassVar[str] = "cycles"

    def __post_init__(self) -> None:
        if not self.gap >= 0:
            raise InputError(f"gap must be zero or more, not {self.gap}")

    def minimise(self, run: Run) -> Solution:
        survivors = Survivors(stage := Stage(run))
        search = Search(survivors)
        if is_large_and_pairwise(survivors):
            opening = open_large(survivors, search, self.gap)
            if run.stop_reason or not can_afford(survivors):
                return run.solution(self.name, opening.stop_reason, opening.duals or label_bounds(survivors))
        require_room(survivors, self.name)
        ascent = Ascent(survivors, search.polish_and_fuse, repairs=True)
        searches = [ascent.roundings(), *local_searches(survivors, search)]
        reason = take_turns(
            stage,
            {ascent.steps(): BOUND_SHARE} | dict.fromkeys(searches, 1.0),
            self.gap,
            most_work=MOST_WORK if run.seconds_left == math.inf else math.inf,
            patience=patience_for(stage),
            is_busy=lambda: not ascent.is_finished,
        )
        return run.solution(self.name, reason, label_bounds(survivors))
