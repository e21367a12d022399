"""Local search: large neighbourhoods, simulated annealing and fusion moves.

Problem: min E(x), for any energy, with no bound.
Invariant: each move is an exact minimum over labellings that include the present one, so the energy never
rises. Annealing works on a copy, whose result is fused with the best.
Papers: Lempitsky, Rother, Roth and Blake, PAMI 2010 (fusion); Geman and Geman, PAMI 1984 (annealing).
"""

import math
from dataclasses import dataclass, field

from medmrf.mrf.ragged import least_labels
from medmrf.mrf.solution import Solution
from medmrf.solvers.exact.dead_end_elimination import LiveLabels
from medmrf.solvers.local_search.large_neighbourhoods import NeighbourhoodSearch, SearchSettings
from medmrf.solvers.run import Method, Run
from medmrf.solvers.scheduling import interleave
from medmrf.solvers.stages import Stage


@dataclass(frozen=True)
class LocalSearch(Method):
    """Exact moves on narrow blocks, and annealing. It uses all of a time limit, or stops when it stalls.

    Parameters
    ----------
    settings : SearchSettings
        Finer numbers, for experiments. They may change between releases.
    """

    settings: SearchSettings = field(default=SearchSettings(), repr=False)
    name = "local"

    def minimise(self, run: Run) -> Solution:
        stage = Stage(run)
        if not stage.has_start:
            stage.offer_labels(least_labels(stage.energy.unary, stage.energy.offsets))
        search = NeighbourhoodSearch(LiveLabels(stage), self.settings)
        limits = () if run.seconds_left < math.inf else (self.settings.most_work, search.patience)
        return run.solution(self.name, interleave(stage, search.shares(), 0.0, *limits))
