"""How the methods that combine others share their time. Work is counted in nanoseconds."""

from dataclasses import dataclass, field

from medmrf.solvers.dual_ascent.ascent import CoolingSettings
from medmrf.solvers.dual_ascent.cycle_inequalities import SeparationSettings
from medmrf.solvers.exact.buckets import PlanningSettings
from medmrf.solvers.local_search.large_neighbourhoods import SearchSettings


@dataclass(frozen=True)
class PresolveSettings:
    large_entries: float = 2e5  # table entries from which it saves more time than loading its code takes...
    large_nodes: int = 2000  # ...or nodes
    polish_every: int = 4  # cuts cost several iterations, so one labelling in so many gets them
    cut_share: float = 0.3  # of the time left, for one run of cuts, which frustrated costs make slow
    loose_gap: float = 0.02  # other methods take over if the relative gap is above this, and the later...
    loose_gain: float = 0.02  # ...half of the iterations has closed less than this share of it
    unlimited_labels: float = 1e10  # of all messages, about 20 s, when there is no time limit...
    iterations: tuple[int, int] = 10, 2000  # ...within these numbers of iterations


@dataclass(frozen=True)
class PortfolioSettings:
    bound_share: float = 3.0  # of the work, where each search for labellings has 1
    elimination_share: float = 2.0  # likewise
    elimination_bytes: float = 1e9  # what a default may take on any machine
    prompt_work: float = 5e7  # an elimination this short starts without waiting its turn
    most_work: float = 1e10  # in all, when there is no time limit
    heavy_entries: float = 1e6  # from so many table entries on every first turn is long, so annealing...
    head_start: float = 300  # ...starts this much work an entry ahead
    hasty_entries: float = 2e6  # without a time limit, an energy of more table entries is left...
    hasty_gap: float = 1e-4  # ...at this relative gap
    presolve: PresolveSettings = field(default_factory=PresolveSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    cooling: CoolingSettings = field(default_factory=CoolingSettings)
    separation: SeparationSettings = field(default_factory=SeparationSettings)
    planning: PlanningSettings = field(default_factory=PlanningSettings)
