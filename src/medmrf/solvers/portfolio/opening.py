"""The opening for large pairwise energies: messages and cuts that use the structure of the costs."""

import dataclasses
import math
from contextlib import suppress

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import TABLE
from medmrf.mrf.solution import Duals, Solution
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.solvers.portfolio.stages import Stage
from medmrf.solvers.run import Run
from medmrf.solvers.tabular.blocks import Search
from medmrf.solvers.tabular.survivors import Survivors

# From this many table entries or nodes on, the opening saves more time than loading its code takes.
LARGE_ENTRIES, LARGE_NODES = 2e5, 2000
# Polishing costs several iterations, so it gets one labelling in so many until time runs short.
POLISH_EVERY = 4
# The relaxation is loose, and other methods take over, if the relative gap is above the first figure and
# the later half of the iterations has closed less than the second share of it.
LOOSE_GAP, LOOSE_GAIN = 0.02, 0.02
# One run of cuts gets this share of the time left, because frustrated costs make it slow and of little use.
CUT_SHARE = 0.3
# TRW-S passes this many messages' labels, about 20 seconds' worth, when there is no time limit...
UNLIMITED_LABELS = 1e10
# ...within these numbers of iterations.
FEWEST_ITERATIONS, MOST_ITERATIONS = 10, 2000


class _Polishing(Stage):
    """A stage that improves some of the labellings offered by graph cuts, and fuses them with the best."""

    def __init__(self, parent: Run, search: Search, gap: float) -> None:
        super().__init__(parent, gap=gap)
        self._search, self._offers = search, 0
        self._unpolished: Ints | None = None
        self._bounds: list[float] = []
        # Springs have too many labels to try one by one.
        self._can_cut = self.energy.domain is None

    def offer_labels(self, labels: Ints) -> float:
        self._unpolished, self._offers = labels, self._offers + 1
        is_late = self.seconds_left < self.seconds_spent / 3
        if self._offers % POLISH_EVERY == 1 or is_late:
            self.polish()
        return super().offer_labels(labels)

    def end_iteration(self, gap: float = 0.0) -> bool:
        bounds = self._bounds
        bounds.append(self.lower_bound)
        if (
            not super().end_iteration(gap)
            and len(bounds) > 3
            and self.gap > LOOSE_GAP
            and self.best_energy < math.inf
        ):
            gain = bounds[-1] - bounds[len(bounds) // 2]
            if gain < LOOSE_GAIN * (self.best_energy - self.lower_bound):
                self.stop_reason = "converged"
        return self.stop_reason is not None

    def polish(self) -> None:
        from medmrf.solvers.graphcut.fastpd import FastPD

        labels, self._unpolished = self._unpolished, None
        if labels is None or self.seconds_left <= 0:
            return
        if self._can_cut:
            try:
                labels = (
                    FastPD(1, bound=False)
                    .minimise(Run(self.energy, labels, CUT_SHARE * self.seconds_left))
                    .labels
                )
            except InputError:
                self._can_cut = False
        if self.best_energy < math.inf and self.seconds_left > 0:
            self._search.fuse(labels)
        super().offer_labels(labels)


@dataclasses.dataclass(frozen=True)
class _OwnLabels:
    """Duals without the nodes that stand for patterns."""

    duals: Duals
    label_count: int

    def min_marginals(self) -> Floats:
        return self.duals.min_marginals()[: self.label_count]


def is_large_and_pairwise(survivors: Survivors) -> bool:
    energy = survivors.stage.energy
    return not energy.factor_count and (
        energy.node_count > LARGE_NODES or survivors.entry_count() > LARGE_ENTRIES
    )


def _is_one_cut(energy: Energy) -> bool:
    """Tell whether there are two labels and every table is submodular, so that one cut should be exact."""
    if (energy.label_counts != 2).any():
        return False
    edges = energy.edges
    is_table = edges.kind == TABLE
    same, up, down, other_same = (edges.parameters[edges.start[is_table] + entry] for entry in range(4))
    weights = edges.weight[is_table]
    return bool((weights * (same + other_same) <= weights * (up + down)).all())


def open_large(survivors: Survivors, search: Search, gap: float) -> Solution:
    """Run TRW-S and fuse its labellings. If the run goes on, tell the survivors what the messages prove.

    A forest is solved outright.
    """
    from medmrf.solvers.graphcut.fastpd import FastPD
    from medmrf.solvers.message_passing.trees import Tree, is_forest
    from medmrf.solvers.message_passing.trws import TRWS

    stage = survivors.stage
    energy, iterations = stage.energy, MOST_ITERATIONS
    if stage.seconds_left == math.inf:
        affordable = UNLIMITED_LABELS / (1 + energy.label_counts[energy.edges.ends].sum())
        iterations = int(np.clip(affordable, FEWEST_ITERATIONS, MOST_ITERATIONS))
    if is_forest(energy):
        solution = Tree().minimise(Stage(stage))
    else:
        if _is_one_cut(energy):
            with suppress(InputError):
                solution = FastPD(2).minimise(Stage(stage, gap=gap))
                if stage.stop_reason is not None:
                    return dataclasses.replace(solution, duals=None)
        polishing = _Polishing(stage, search, gap)
        solution = TRWS(iterations, gap).minimise(polishing)
        if stage.stop_reason is None:
            polishing.polish()
            polishing.end_iteration()
    if solution.duals is None:
        return solution
    if stage.stop_reason is None and stage.seconds_left > 0:
        bound = solution.lower_bound
        survivors.learn(np.arange(len(energy.unary)), bound, solution.min_marginals() - bound)
    if energy is stage.parent.energy:
        return solution
    return dataclasses.replace(solution, duals=_OwnLabels(solution.duals, len(stage.parent.energy.unary)))
