"""The presolve of large pairwise energies: messages and cuts that use the structure of the costs."""

import dataclasses
import math
from contextlib import suppress
from functools import partial

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import TABLE
from medmrf.mrf.solution import Duals, PlainDuals, Solution
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.solvers.exact.dead_end_elimination import LiveLabels
from medmrf.solvers.local_search.large_neighbourhoods import NeighbourhoodSearch
from medmrf.solvers.portfolio.settings import PresolveSettings
from medmrf.solvers.run import Run
from medmrf.solvers.stages import Stage


class _Polishing(Stage):
    """A stage that improves some of the labellings offered by graph cuts, and fuses them with the best."""

    def __init__(self, search: NeighbourhoodSearch, gap: float, settings: PresolveSettings) -> None:
        super().__init__(search.live.stage, gap=gap)
        self._search, self._settings, self._offers = search, settings, 0
        self._unpolished: Ints | None = None
        self._bounds: list[float] = []
        # Springs have too many labels to try one by one.
        self._can_cut = self.energy.domain is None

    def offer_labels(self, labels: Ints, value: float | None = None) -> float:
        self._unpolished, self._offers = labels, self._offers + 1
        is_late = self.seconds_left < self.seconds_spent / 3
        if self._offers % self._settings.polish_every == 1 or is_late:
            self.polish()
        return super().offer_labels(labels, value)

    def end_iteration(self, gap: float = 0.0) -> bool:
        bounds, settings = self._bounds, self._settings
        bounds.append(self.lower_bound)
        if not super().end_iteration(gap) and len(bounds) > 3 and self.gap > settings.loose_gap:
            gain = bounds[-1] - bounds[len(bounds) // 2]
            if (
                gain < settings.loose_gain * (self.best_energy - self.lower_bound)
                and self.best_energy < math.inf
            ):
                self.stop_reason = "converged"
        return self.stop_reason is not None

    def polish(self) -> None:
        from medmrf.solvers.graphcut.fastpd import FastPD

        labels, self._unpolished = self._unpolished, None
        if labels is None or self.seconds_left <= 0:
            return
        if self._can_cut:
            try:
                cuts = Run(self.energy, labels, self._settings.cut_share * self.seconds_left)
                labels = FastPD(1, bound=False).minimise(cuts).labels
            except InputError:
                self._can_cut = False
        if self.best_energy < math.inf and self.seconds_left > 0:
            self._search.fuse(labels)
        super().offer_labels(labels)


def _first_min_marginals(duals: Duals, label_count: int) -> Floats:
    return duals.min_marginals()[:label_count]


def needs_presolve(live: LiveLabels, settings: PresolveSettings) -> bool:
    energy = live.stage.energy
    is_large = energy.node_count > settings.large_nodes or live.entry_count() > settings.large_entries
    return is_large and not energy.factor_count


def _is_one_cut(energy: Energy) -> bool:
    """Tell whether there are two labels and every table is submodular, so that one cut should be exact."""
    if (energy.label_counts != 2).any():
        return False
    edges = energy.edges
    is_table = edges.kind == TABLE
    same, up, down, other_same = (edges.parameters[edges.start[is_table] + entry] for entry in range(4))
    weights = edges.weight[is_table]
    return bool((weights * (same + other_same) <= weights * (up + down)).all())


def presolve(search: NeighbourhoodSearch, gap: float, settings: PresolveSettings) -> Solution:
    """Run TRW-S and fuse its labellings. If the run goes on, drop the labels that the messages rule out.

    A forest is solved outright.
    """
    from medmrf.solvers.graphcut.fastpd import FastPD
    from medmrf.solvers.message_passing.trees import Tree, is_forest
    from medmrf.solvers.message_passing.trws import TRWS

    live, stage = search.live, search.live.stage
    energy, iterations = stage.energy, max(settings.iterations)
    if stage.seconds_left == math.inf:
        affordable = settings.unlimited_labels / (1 + energy.label_counts[energy.edges.ends].sum())
        iterations = int(np.clip(affordable, *settings.iterations))
    if is_forest(energy):
        solution = Tree().minimise(Stage(stage))
    else:
        if _is_one_cut(energy):
            with suppress(InputError):
                solution = FastPD(2).minimise(Stage(stage, gap=gap))
                if stage.stop_reason is not None:
                    return dataclasses.replace(solution, duals=None)
        polishing = _Polishing(search, gap, settings)
        solution = TRWS(iterations, gap).minimise(polishing)
        if stage.stop_reason is None:
            polishing.polish()
            polishing.end_iteration()
    if solution.duals is None:
        return solution
    if stage.stop_reason is None and stage.seconds_left > 0:
        bound = solution.lower_bound
        live.learn(np.arange(len(energy.unary)), bound, solution.min_marginals() - bound)
    if energy is stage.parent.energy:
        return solution
    without_patterns = partial(_first_min_marginals, solution.duals, len(stage.parent.energy.unary))
    return dataclasses.replace(solution, duals=PlainDuals(without_patterns))
