"""A portfolio: choosing and combining methods.

Problem: min E(x), for any energy. A forest goes to dynamic programming, and a narrow graph to variable
elimination. A large pairwise energy is presolved by TRW-S, whose labellings are fused. Then, and for all
others, four things take turns: cycle repairing, rounding, local search, and variable elimination over the
labels that dead-end elimination has left.
Invariant: all of them share one best labelling and one bound, and an optimum stays among the live labels.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.ragged import least_labels
from medmrf.mrf.solution import PlainDuals, Solution, StopReason
from medmrf.runtime.arrays import Floats, Ints
from medmrf.solvers.dual_ascent.ascent import SmoothedAscent, can_afford
from medmrf.solvers.exact.buckets import ELIMINATION_WORK, cheapest_plan, eliminate
from medmrf.solvers.exact.dead_end_elimination import LiveLabels
from medmrf.solvers.exact.tables import tabulate
from medmrf.solvers.local_search.large_neighbourhoods import NeighbourhoodSearch
from medmrf.solvers.portfolio.presolve import needs_presolve, presolve
from medmrf.solvers.portfolio.settings import PortfolioSettings
from medmrf.solvers.run import Method, Run
from medmrf.solvers.scheduling import interleave
from medmrf.solvers.stages import Stage


@dataclass(frozen=True)
class Auto(Method):
    """Choose and combine the other methods. Without a time limit, stop also when gains have ceased.

    Parameters
    ----------
    gap : float
        Stop when (energy − bound) / |energy| is at most this.
    settings : PortfolioSettings
        Finer numbers, for experiments. They may change between releases.
    """

    gap: float = 1e-9
    settings: PortfolioSettings = field(default=PortfolioSettings(), repr=False)
    name = "auto"

    def minimise(self, run: Run) -> Solution:
        live, settings, duals = LiveLabels(stage := Stage(run)), self.settings, None
        search = NeighbourhoodSearch(live, settings.search)
        if needs_presolve(live, settings.presolve):
            is_hasty = run.seconds_left == math.inf and live.entry_count() > settings.hasty_entries
            presolved = presolve(search, max(self.gap, settings.hasty_gap * is_hasty), settings.presolve)
            is_done, duals = run.stop_reason or not run.has_time(), presolved.duals
            reason = presolved.stop_reason if is_done else self._interleave(search)
        else:
            stage.offer_labels(least_labels(stage.energy.unary, stage.energy.offsets))
            reason = self._interleave(search)
        on_request = PlainDuals(partial(_min_marginals_by_messages, run.energy, run.labels))
        return run.solution(self.name, reason, duals or on_request)

    def _interleave(self, search: NeighbourhoodSearch) -> StopReason:
        live, stage, settings = search.live, search.live.stage, self.settings
        if settings.heavy_entries < (entries := live.entry_count()) <= settings.search.most_annealed_entries:
            reason = interleave(stage, {search.annealings(): 1.0}, self.gap, settings.head_start * entries)
            if stage.stop_reason is not None:
                return reason
        ascent = SmoothedAscent(search, settings.cooling, settings.separation)
        shares = {_eliminations(live, settings): settings.elimination_share}
        if has_room := can_afford(live):
            shares |= {ascent.steps(): settings.bound_share, ascent.roundings(): 1.0}
        limits = settings.most_work, search.patience, lambda: has_room and not ascent.is_finished
        is_timed = stage.seconds_left < math.inf
        return interleave(stage, shares | search.shares(), self.gap, *(() if is_timed else limits))


def _eliminations(live: LiveLabels, settings: PortfolioSettings) -> Iterator[float]:
    """Whenever labels have fallen, plan anew; eliminate once the others have worked as long as that takes."""
    stage, saved, planned_for, plan = live.stage, settings.prompt_work, math.inf, None
    while True:
        counts = live.counts()
        size, work = np.log2(counts).sum(), 0.0
        if size < 0.97 * planned_for:
            planned_for, kept = size, live.kept()
            planning = replace(settings.planning, patience=saved)
            plan, work = cheapest_plan(live.scopes, counts, settings.elimination_bytes, planning)
        needed = math.inf if plan is None else ELIMINATION_WORK * plan.work
        allowed = min(max(saved, work), max(1e9 * stage.seconds_left, settings.prompt_work))
        if plan is not None and needed <= allowed:
            tables = tabulate(stage.energy, live.scopes, kept)
            labels = eliminate(tables, plan, stage.has_time)
            if labels is not None:
                stage.offer_labels(tables.energy_labels(labels))
                stage.offer_bound(stage.best_energy)
            yield needed
            return
        yield work
        yield -saved / 2
        saved *= 1.5


def _min_marginals_by_messages(energy: Energy, labels: Ints) -> Floats:
    from medmrf.solvers.message_passing.trees import Tree, is_forest
    from medmrf.solvers.message_passing.trws import TRWS

    return (Tree() if is_forest(energy) else TRWS()).minimise(Run(energy, labels)).min_marginals()
