"""Choosing and combining methods.

A forest goes to dynamic programming, and a narrow graph to elimination. A large pairwise energy goes to
TRW-S, whose labellings are fused. Then, and for all others, four things take turns: cycle repairing,
rounding, local search, and elimination over the labels that the bound has not yet ruled out.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Duals, Solution, StopReason
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.solvers.local_search.search import MOST_ANNEALED_ENTRIES, local_searches, patience_for
from medmrf.solvers.portfolio.opening import is_large_and_pairwise, open_large
from medmrf.solvers.portfolio.stages import Stage
from medmrf.solvers.run import Run
from medmrf.solvers.tabular.ascent import Ascent, can_afford
from medmrf.solvers.tabular.blocks import Search
from medmrf.solvers.tabular.buckets import ELIMINATION_WORK, cheapest_plan, eliminate
from medmrf.solvers.tabular.survivors import Survivors
from medmrf.solvers.tabular.tables import least_labels, tabulate
from medmrf.solvers.tabular.turns import take_turns

# Shares of the work, where each search for labellings has 1.
BOUND_SHARE, ELIMINATION_SHARE = 3.0, 2.0
ELIMINATION_BYTES = 1e9
# Nanoseconds: an elimination that starts without waiting its turn, and all turns if there is no time limit.
PROMPT_WORK, MOST_WORK = 5e7, 1e10
# From this many table entries on, every first turn is long, so annealing starts this many ns an entry ahead.
HEAVY_ENTRIES, HEAD_START = 1e6, 300
# Without a time limit, an energy of more table entries than this is left at this relative gap.
LARGE_ENTRIES, LARGE_GAP = 2e6, 1e-4


@dataclass(frozen=True)
class Auto:
    """Stop when the relative gap is at most `gap`. Without a time limit, stop also when gains have ceased."""

    gap: float = 1e-9
    name: ClassVar[str] = "auto"

    def __post_init__(self) -> None:
        if not self.gap >= 0:
            raise InputError(f"gap must be zero or more, not {self.gap}")

    def minimise(self, run: Run) -> Solution:
        survivors = Survivors(stage := Stage(run))
        search, duals = Search(survivors), None
        reason: StopReason = "converged"
        if is_large_and_pairwise(survivors):
            is_hasty = run.seconds_left == math.inf and survivors.entry_count() > LARGE_ENTRIES
            opening = open_large(survivors, search, max(self.gap, LARGE_GAP) if is_hasty else self.gap)
            reason, duals = opening.stop_reason, opening.duals
            is_done = run.stop_reason is not None or run.seconds_left <= 0
        else:
            stage.offer_labels(least_labels(stage.energy.unary, stage.energy.offsets))
            is_done = False
        if not is_done:
            reason = self._take_turns(survivors, search)
        return run.solution(self.name, reason, duals or _OnRequest(run.energy, run.labels))

    def _take_turns(self, survivors: Survivors, search: Search) -> StopReason:
        stage, ascent = survivors.stage, Ascent(survivors, search.polish_and_fuse, repairs=True)
        if HEAVY_ENTRIES < (entries := survivors.entry_count()) <= MOST_ANNEALED_ENTRIES:
            reason = take_turns(stage, {search.annealings(): 1.0}, self.gap, most_work=HEAD_START * entries)
            if stage.stop_reason is not None:
                return reason
        shares = {_eliminations(survivors): ELIMINATION_SHARE}
        if has_room := can_afford(survivors):
            shares |= {ascent.steps(): BOUND_SHARE, ascent.roundings(): 1.0}
        shares |= dict.fromkeys(local_searches(survivors, search), 1.0)
        if stage.seconds_left < math.inf:
            return take_turns(stage, shares, self.gap)
        return take_turns(
            stage,
            shares,
            self.gap,
            most_work=MOST_WORK,
            patience=patience_for(stage),
            is_busy=lambda: has_room and not ascent.is_finished,
        )


def _eliminations(survivors: Survivors) -> Iterator[float]:
    """Whenever labels have fallen, plan anew; eliminate once the others have worked as long as that takes."""
    stage, saved, planned_for, plan = survivors.stage, PROMPT_WORK, math.inf, None
    while True:
        counts = survivors.counts()
        size, work = np.log2(counts).sum(), 0.0
        if size < 0.97 * planned_for:
            planned_for, kept = size, survivors.kept()
            plan, work = cheapest_plan(survivors.scopes, counts, ELIMINATION_BYTES, saved)
        needed = math.inf if plan is None else ELIMINATION_WORK * plan.work
        allowed = min(max(saved, work), max(1e9 * stage.seconds_left, PROMPT_WORK))
        if plan is not None and needed <= allowed:
            tables = tabulate(stage.energy, survivors.scopes, kept)
            labels = eliminate(tables, plan, lambda: stage.seconds_left <= 0)
            if labels is not None:
                stage.offer_labels(tables.energy_labels(labels))
                stage.offer_bound(stage.best_energy)
            yield needed
            return
        yield work
        yield -saved / 2
        saved *= 1.5


@dataclass(frozen=True)
class _OnRequest(Duals):
    """Min-marginals for an optimum that was found without messages."""

    energy: Energy
    labels: Ints

    def min_marginals(self) -> Floats:
        from medmrf.solvers.message_passing.trees import Tree, is_forest
        from medmrf.solvers.message_passing.trws import TRWS

        method = Tree() if is_forest(self.energy) else TRWS()
        return method.minimise(Run(self.energy, self.labels)).min_marginals()
