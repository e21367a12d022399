"""FastPD (Komodakis, Tziritas and Paragios, CVIU 2008): expansion moves that keep their dual variables.

A labelling is paired with a dual solution in which each node's label in use is to be its lowest. For one
label after another, a max-flow raises that label where it is too low, and the nodes where that fails take
it. The flow starts from what the label's last move left, so a late pass has almost nothing to do, and
neither has a restart after a small change of the energy.

With a metric, no expansion move improves the result. Other costs are overstated where a cut cannot price
them, so the energy still never rises.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from medmrf.mrf.pairwise import POINT_SPRING, TABLE
from medmrf.mrf.solution import Solution, StopReason, relative_gap
from medmrf.runtime.arrays import Ints
from medmrf.solvers.graphcut.bounds import FAIR_GAP, bound_from_spreads
from medmrf.solvers.graphcut.costs import Costs, cheapest_labels, choose_locally, costs_of, mend_labels
from medmrf.solvers.graphcut.fusion import check_passes
from medmrf.solvers.graphcut.graph import INDEX, Graph, graph_of
from medmrf.solvers.graphcut.moves import make_moves, new_workspace
from medmrf.solvers.graphcut.search import WORK_PER_CALL
from medmrf.solvers.graphcut.state import (
    PrimalDual,
    check_size,
    cold_state,
    has_same_graph,
    passing_in_order,
    warm_state,
)
from medmrf.solvers.message_passing.passing import LARGE_ENERGY, Passing
from medmrf.solvers.run import Run

# A relative gap below this is rounding.
CLOSED_GAP = 1e-9
# The cheapest labels are too noisy a start if they differ across this share of a sample of the edges.
NOISY_SHARE, SAMPLED_EDGES = 1 / 3, 4096
# With more labels than this, a message that tries every pair costs more than a good start saves.
MOST_PAIRED_LABELS = 256
# Pricing a labelling costs more than a pass that changes under one node in this many.
REPORT_RATIO = 64
# Duals that stood for costs this many times the present ones have lost too many digits to go on with.
STALE_RATIO = 2.0**16


@dataclass(frozen=True)
class FastPD:
    """Stop after `passes` rounds of all labels, or when one changes nothing.

    `bound=False` saves the time of the lower bound, which matters where a message tries every pair of labels.
    """

    passes: int = 100
    bound: bool = True
    name: ClassVar[str] = "fastpd"

    def __post_init__(self) -> None:
        check_passes(self.passes, self.name)

    def minimise(self, run: Run) -> Solution:
        energy, previous = run.energy, run.start_duals
        costs = costs_of(energy, self.name)
        check_size(energy)
        if not (isinstance(previous, PrimalDual) and has_same_graph(previous, energy)):
            previous = None
        graph = previous.graph if previous else graph_of(energy.edges.ends, energy.node_count)
        labels = (run.labels if run.has_start else _first_labels(run, graph, costs)).astype(INDEX)
        if run.lower_bound == math.inf or (run.best_energy == math.inf and not mend_labels(costs, labels)):
            run.offer_bound(math.inf)
            return run.solution(self.name, "infeasible")
        if previous:
            state = warm_state(previous, energy, costs, labels)
            run.offer_bound(state.lower_bound)
        else:
            state = cold_state(energy, graph, costs, labels)
        reason = self._descend(run, state)
        while reason == "converged" and _is_stale(state, run.best_energy):
            state = cold_state(energy, graph, costs, state.pair.labels)
            reason = self._descend(run, state)
        if self.bound:
            _offer_bounds(run, state)
        state.lower_bound = run.lower_bound
        if run.stop_reason is None:
            run.end_iteration(CLOSED_GAP)
        return run.solution(self.name, reason, state)

    def _descend(self, run: Run, state: PrimalDual) -> StopReason:
        """Make passes. The last one is left for the caller to record, once it has the bound."""
        pair, work = state.pair, new_workspace(state.pair, state.unsettled, state.unary_only)
        state.unsettled, reported, is_offered = None, work.logged[0], False
        reason: StopReason = "iterations"
        for number in range(1, self.passes + 1):
            label, logged = 0, work.logged[0]
            while label < len(pair.heights) and run.seconds_left > 0:
                label = make_moves(state.graph, state.costs, pair, work, label)
            if label < len(pair.heights):
                reason = "time"
                break
            if work.logged[0] == logged:
                reason, state.unsettled = "converged", work.nodes[:0].copy()
                break
            if (work.logged[0] - reported) * REPORT_RATIO >= len(pair.labels) and number < self.passes:
                run.offer_labels(pair.labels)
                reported, is_offered = work.logged[0], True
                if run.end_iteration(CLOSED_GAP):
                    return run.stop_reason or reason
        if work.logged[0] > reported or not is_offered:
            run.offer_labels(pair.labels)
        return reason


def _first_labels(run: Run, graph: Graph, costs: Costs) -> Ints:
    """Take the cheapest labels and tidy them or, if they are noisy, the choice of three sweeps of messages.

    From noise, each move would relabel much of the graph only for the next to do so again.
    """
    energy, labels = run.energy, cheapest_labels(costs)
    # A stride that neither two nor three divides meets every direction of a grid.
    ends = energy.edges.ends[:: 6 * (energy.edge_count // (6 * SAMPLED_EDGES)) + 1]
    is_noisy = (labels[ends[:, 0]] != labels[ends[:, 1]]).sum() > NOISY_SHARE * len(ends)
    is_slow = energy.label_counts.max() > MOST_PAIRED_LABELS
    if not is_noisy or (is_slow and np.isin(energy.edges.kind, (TABLE, POINT_SPRING)).any()):
        prices = energy.edge_count * int(energy.label_counts.max())
        for nodes in np.array_split(np.arange(len(labels), dtype=INDEX), 1 + prices // WORK_PER_CALL):
            if run.seconds_left > 0:
                choose_locally(graph, costs, labels, nodes)
        return labels
    passing = passing_in_order(energy)
    return passing.labels() if _sweep(run, passing, False, True, False) else labels


def _is_stale(state: PrimalDual, best_energy: float) -> bool:
    if state.pair.flows.dtype == np.float32 or state.size <= STALE_RATIO * abs(best_energy):
        return False
    # The energy may be small only because its terms cancel.
    energy, labels = state.energy, state.pair.labels
    terms = energy.unary[energy.offsets[:-1] + labels], energy.edge_costs(labels)
    return state.size > STALE_RATIO * sum(np.abs(costs).sum() for costs in terms)


def _offer_bounds(run: Run, state: PrimalDual) -> None:
    """Take the quick bound. Where it fails or time is no concern, sweep with the balances as messages."""
    if run.gap <= state.quick_gap:
        return  # The bound carried over from the last energy is still the better.
    is_small_and_cold = len(run.energy.unary) <= LARGE_ENERGY and run.start_duals is None
    had_bound = run.lower_bound > -math.inf
    quick = bound_from_spreads(state.costs, state.pair, state.size)
    if quick is not None:
        run.offer_bound(quick)
        state.quick_gap = min(relative_gap(run.best_energy, quick), 1.0)
        if (had_bound or run.gap <= FAIR_GAP) and not is_small_and_cold:
            return
    if run.gap > CLOSED_GAP and run.seconds_left > 0:
        _sweep(run, state.as_messages(), True, False)


def _sweep(run: Run, passing: Passing, *are_forward: bool) -> bool:
    """Offer the bound of some sweeps, and tell whether there was time for them."""
    is_done = all(passing.sweep(is_forward, lambda: run.seconds_left > 0) for is_forward in are_forward)
    if is_done:
        run.offer_bound(passing.lower_bound)
    return is_done
