"""Cycle repairing: a bound past the local polytope.

Problem: the dual of the local polytope, tightened by cycle inequalities. Without them, the tables around a
cycle may favour labels that no labelling joins. While the smoothed dual cools, such cycles are sought among
all lengths, and each gets a multiplier. Labellings are rounded from the dual and polished by local search.
Invariant: no multiplier raises any labelling's energy, so the tables' minima add up to a lower bound.
Paper: Komodakis and Paragios, ECCV 2008.
"""

import math
from dataclasses import dataclass, field

from medmrf.mrf.solution import Solution
from medmrf.solvers.dual_ascent.ascent import SmoothedAscent, can_afford, require_room
from medmrf.solvers.exact.dead_end_elimination import LiveLabels
from medmrf.solvers.local_search.large_neighbourhoods import NeighbourhoodSearch
from medmrf.solvers.portfolio.presolve import needs_presolve, presolve
from medmrf.solvers.portfolio.settings import PortfolioSettings
from medmrf.solvers.run import Method, Run
from medmrf.solvers.scheduling import interleave
from medmrf.solvers.stages import Stage

_FOR_THE_BOUND = PortfolioSettings(bound_share=8.0, most_work=3e10)


@dataclass(frozen=True)
class Cycles(Method):
    """Cycle repairing, whose bound passes the LP optimum. It stops when neither bound nor energy gains.

    Parameters
    ----------
    gap : float
        Stop when (energy − bound) / |energy| is at most this.
    settings : PortfolioSettings
        Finer numbers, for experiments. They may change between releases.

    References
    ----------
    Komodakis and Paragios, ECCV 2008.
    """

    gap: float = 1e-9
    settings: PortfolioSettings = field(default=_FOR_THE_BOUND, repr=False)
    name = "cycles"

    def minimise(self, run: Run) -> Solution:
        live, settings = LiveLabels(stage := Stage(run)), self.settings
        search = NeighbourhoodSearch(live, settings.search)
        if needs_presolve(live, settings.presolve):
            presolved = presolve(search, self.gap, settings.presolve)
            if run.stop_reason or not can_afford(live):
                return run.solution(self.name, presolved.stop_reason, presolved.duals or live.duals())
        require_room(live, self.name)
        ascent = SmoothedAscent(search, settings.cooling, settings.separation)
        shares = {ascent.steps(): settings.bound_share, ascent.roundings(): 1.0} | search.shares()
        most_work = settings.most_work if run.seconds_left == math.inf else math.inf
        reason = interleave(
            stage, shares, self.gap, most_work, search.patience, lambda: not ascent.is_finished
        )
        return run.solution(self.name, reason, live.duals())
