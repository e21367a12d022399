"""FastPD: expansion moves that keep their dual variables.

Problem: min Σ θᵢ(xᵢ) + Σ θᵢⱼ(xᵢ, xⱼ). With a metric, no expansion move improves the result. Other costs
are overstated where a cut cannot price them, so the energy still never rises.
Invariant: the heights of the labels in use add up to the energy. For one label after another, a max-flow
raises that label's heights where they are lower, and the nodes where that fails take it. Each flow starts
from what the label's last move left, so a late pass has little to do, and so has a restart.
Paper: Komodakis, Tziritas and Paragios, CVIU 2008.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from medmrf.mrf.energy import have_same_graph
from medmrf.mrf.pairwise import POINT_SPRING, TABLE
from medmrf.mrf.ragged import least_labels
from medmrf.mrf.solution import Solution, StopReason, relative_gap
from medmrf.runtime.arrays import Ints
from medmrf.solvers.graphcut.boykov_kolmogorov import WORK_PER_CALL
from medmrf.solvers.graphcut.costs import MoveCosts, choose_locally, costs_of, mend_labels
from medmrf.solvers.graphcut.fastpd_bounds import bound_from_spreads
from medmrf.solvers.graphcut.fastpd_halves import settle_halves
from medmrf.solvers.graphcut.fastpd_moves import make_moves
from medmrf.solvers.graphcut.fastpd_state import PrimalDual, check_size, cold_state, warm_state
from medmrf.solvers.graphcut.fusion import Mover
from medmrf.solvers.graphcut.network import INDEX, Graph, graph_of
from medmrf.solvers.message_passing.passing import LARGE_ENERGY, Passing, precision_for
from medmrf.solvers.message_passing.trws import TRWSSettings, sweep_order
from medmrf.solvers.run import Method, Run

# A relative gap below this is rounding.
CLOSED_GAP = 1e-9
# Duals that stood for costs this many times the present ones have lost too many digits to go on with.
STALE_RATIO = 2.0**16


@dataclass(frozen=True)
class FastPDSettings:
    warm_up_sweeps: int = 3  # of TRW-S, whose labels replace a noisy start; with 0 this is plain FastPD
    noisy_share: float = 1 / 3  # the cheapest labels are noisy if they differ across this share...
    sampled_edges: int = 4096  # ...of about so many edges
    most_paired_labels: int = 256  # with more, a message that tries every pair costs more than it saves
    halving_nodes: int = 20_000  # from so many on, a start from nothing settles two halves side by side...
    seam_share: float = 0.02  # ...if at most this share of the edges joins them
    rival_ratio: float = (
        2.0  # one label for all is a second start if its excess is under so many of the result's
    )
    report_ratio: int = 64  # pricing a labelling costs more than a pass that changes one node in so many
    fair_gap: float = 0.01  # a bound this near is not worth sweeps, which cost as much as the moves


@dataclass(frozen=True)
class FastPD(Method):
    """Primal-dual graph cuts: expansion moves whose max-flows keep their dual variables.

    Without a `start`, it begins from the cheapest labels or, if those are noisy, from three sweeps of TRW-S.
    Where edges outweigh nodes, it also runs from the best single label, and fuses the two results.

    Parameters
    ----------
    passes : int
        Stop after so many rounds of all labels, or when one changes nothing.
    bound : bool
        False saves the time of the lower bound, which matters where a message tries every pair of labels.
    settings : FastPDSettings
        Finer numbers, for experiments. They may change between releases.

    References
    ----------
    Komodakis, Tziritas and Paragios, CVIU 2008.
    """

    passes: int = 100
    bound: bool = True
    settings: FastPDSettings = field(default=FastPDSettings(), repr=False)
    name = "fastpd"

    def minimise(self, run: Run) -> Solution:
        energy, previous, settings = run.energy, run.start_duals, self.settings
        self.require_pairwise(energy)
        check_size(energy)
        costs = costs_of(energy)
        if not (isinstance(previous, PrimalDual) and have_same_graph(previous.energy, energy)):
            previous = None
        graph = previous.graph if previous else graph_of(energy.edges.ends, energy.node_count)
        labels = (run.labels if run.has_start else _first_labels(run, graph, costs, settings)).astype(INDEX)
        state = previous and warm_state(previous, energy, costs, labels)
        if state and state.is_exact and run.lower_bound < math.inf:
            run.forget_start()
        elif run.lower_bound == math.inf or (run.best_energy == math.inf and not mend_labels(costs, labels)):
            run.offer_bound(math.inf)
            return run.solution(self.name, "infeasible")
        elif previous and run.best_energy == math.inf:
            state = warm_state(previous, energy, costs, labels)
        if state:
            run.offer_bound(state.lower_bound)
        else:
            state = cold_state(energy, graph, costs, labels)
            if not run.has_start and energy.node_count >= settings.halving_nodes and self.passes > 2:
                settle_halves(state, self.passes, settings.seam_share, run.has_time)
        reason = self._descend(run, state)
        if reason == "converged" and not run.has_start and (label := _rival_label(run, settings)) is not None:
            first, labels = state.pair.labels, np.full_like(labels, label)
            mend_labels(costs, labels)
            reason = self._descend(run, state := cold_state(energy, graph, costs, labels))
            if reason == "converged":
                state = warm_state(state, energy, costs, _fused(run, state, first))
                reason = self._descend(run, state)
        while reason == "converged" and _is_stale(state, run.best_energy):
            state = cold_state(energy, graph, costs, state.pair.labels)
            reason = self._descend(run, state)
        if self.bound:
            _offer_bounds(run, state, settings.fair_gap)
        state.lower_bound = run.lower_bound
        if run.stop_reason is None:
            run.end_iteration(CLOSED_GAP)
        return run.solution(self.name, reason, state)

    def _descend(self, run: Run, state: PrimalDual) -> StopReason:
        """Make passes. The last one is left for the caller to record, once it has the bound."""
        pair, work = state.pair, state.take_workspace()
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
            has_moved = (work.logged[0] - reported) * self.settings.report_ratio >= len(pair.labels)
            if has_moved and number < self.passes:
                run.offer_labels(pair.labels, state.exact_energy())
                reported, is_offered = work.logged[0], True
                if run.end_iteration(CLOSED_GAP):
                    return run.stop_reason or reason
        if work.logged[0] > reported or not is_offered:
            run.offer_labels(pair.labels, state.exact_energy())
        if reason == "converged":
            state.spare_workspace[:] = [work]
        return reason


def _first_labels(run: Run, graph: Graph, costs: MoveCosts, settings: FastPDSettings) -> Ints:
    """Take the cheapest labels and tidy them or, if they are noisy, the choice of a few sweeps of TRW-S.

    From noise, each move would relabel much of the graph only for the next to do so again.
    """
    energy, labels = run.energy, least_labels(costs.unary, costs.offsets).view(INDEX)
    # A stride that neither two nor three divides meets every direction of a grid.
    ends = energy.edges.ends[:: 6 * (energy.edge_count // (6 * settings.sampled_edges)) + 1]
    is_noisy = (labels[ends[:, 0]] != labels[ends[:, 1]]).sum() > settings.noisy_share * len(ends)
    is_slow = energy.label_counts.max() > settings.most_paired_labels
    is_slow = is_slow and np.isin(energy.edges.kind, (TABLE, POINT_SPRING)).any()
    if is_slow or not (is_noisy and settings.warm_up_sweeps):
        prices = energy.edge_count * int(energy.label_counts.max())
        for nodes in np.array_split(np.arange(len(labels), dtype=INDEX), 1 + prices // WORK_PER_CALL):
            if run.seconds_left > 0:
                choose_locally(graph, costs, labels, nodes)
        return labels
    passing = Passing(energy, sweep_order(energy, TRWSSettings()), precision_for(energy, gap=0.0))
    ways = [left % 2 == 0 for left in range(settings.warm_up_sweeps, 0, -1)]
    return passing.labels() if _sweep(run, passing, *ways) else labels


def _rival_label(run: Run, settings: FastPDSettings) -> int | None:
    """Return the best label for all nodes, if that is not far worse than the result so far.

    The edges then outweigh the nodes, and which local minimum the moves reach is a matter of luck.
    """
    energy, count = run.energy, int(run.energy.label_counts[0])
    if count <= 2 or (energy.label_counts != count).any():
        return None
    unary = energy.unary.reshape(-1, count)
    sample = unary[:: 6 * (len(unary) // (6 * settings.sampled_edges)) + 1]
    floor, uniform = len(unary) * sample.min(axis=1).mean(), len(unary) * sample.mean(axis=0).min()
    is_near = uniform - floor < settings.rival_ratio * (run.best_energy - floor)
    return int(unary.sum(axis=0).argmin()) if is_near else None


def _fused(run: Run, state: PrimalDual, first: Ints) -> Ints:
    """Return the better of two results, with the parts of the other that improve it."""
    labels = run.labels.astype(INDEX)
    other = state.pair.labels if np.array_equal(labels, first) else first
    nodes = np.flatnonzero(labels != other)
    Mover(state.graph, state.costs, labels).make(nodes, labels[nodes], other[nodes])
    return labels


def _is_stale(state: PrimalDual, best_energy: float) -> bool:
    if state.is_exact or state.size <= STALE_RATIO * abs(best_energy):
        return False
    # The energy may be small only because its terms cancel.
    energy, labels = state.energy, state.pair.labels
    terms = energy.unary[energy.offsets[:-1] + labels], energy.edge_costs(labels)
    return state.size > STALE_RATIO * sum(np.abs(costs).sum() for costs in terms)


def _offer_bounds(run: Run, state: PrimalDual, fair_gap: float) -> None:
    """Take the quick bound. Where it fails or time is no concern, sweep with the balances as messages."""
    if run.gap <= state.quick_gap:
        return  # The bound carried over from the last energy is still the better.
    is_small_and_cold = len(run.energy.unary) <= LARGE_ENERGY and run.start_duals is None
    had_bound = run.lower_bound > -math.inf
    quick = bound_from_spreads(state.costs, state.pair, state.size, fair_gap)
    if quick is not None:
        run.offer_bound(quick)
        state.quick_gap = min(relative_gap(run.best_energy, quick), 1.0)
        if (had_bound or run.gap <= fair_gap) and not is_small_and_cold:
            return
    if run.gap > CLOSED_GAP and run.seconds_left > 0:
        _sweep(run, state.as_messages(), True, False)


def _sweep(run: Run, passing: Passing, *are_forward: bool) -> bool:
    """Offer the bound of some sweeps, and tell whether there was time for them."""
    is_done = all(passing.sweep(is_forward, run.has_time) for is_forward in are_forward)
    if is_done:
        run.offer_bound(passing.lower_bound)
    return is_done
