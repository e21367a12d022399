"""Polishing a labelling by local search, which gives no bound."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from medmrf.mrf.solution import Solution
from medmrf.solvers.portfolio.stages import Stage
from medmrf.solvers.run import Run
from medmrf.solvers.tabular.blocks import Search
from medmrf.solvers.tabular.survivors import Survivors
from medmrf.solvers.tabular.tables import least_labels
from medmrf.solvers.tabular.turns import take_turns

# Annealing needs the energy written out as tables, and is left out above this many entries.
MOST_ANNEALED_ENTRIES = 1e7
# Nanoseconds of work when there is no time limit: in all, and without gain for each label, up to a most.
MOST_WORK, PATIENCE_A_LABEL, MOST_PATIENCE = 1e10, 1e6, 1e9


@dataclass(frozen=True)
class LocalSearch:
    """Exact moves on narrow blocks, and annealing. It uses all of a time limit, or stops when it stalls."""

    name: ClassVar[str] = "local"

    def minimise(self, run: Run) -> Solution:
        stage = Stage(run)
        if not stage.has_start:
            stage.offer_labels(least_labels(stage.energy.unary, stage.energy.offsets))
        survivors = Survivors(stage)
        shares = dict.fromkeys(local_searches(survivors, Search(survivors)), 1.0)
        if run.seconds_left < math.inf:
            reason = take_turns(stage, shares, 0.0)
        else:
            reason = take_turns(stage, shares, 0.0, most_work=MOST_WORK, patience=patience_for(stage))
        return run.solution(self.name, reason)


def local_searches(survivors: Survivors, search: Search) -> list[Iterator[float]]:
    can_anneal = survivors.entry_count() <= MOST_ANNEALED_ENTRIES
    return [search.moves(), search.annealings()] if can_anneal else [search.moves()]


def patience_for(stage: Stage) -> float:
    return min(PATIENCE_A_LABEL * len(stage.energy.unary), MOST_PATIENCE)
