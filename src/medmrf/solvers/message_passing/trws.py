"""Sequential tree-reweighted message passing (TRW-S).

Problem: max Σ_T min_x E_T(x), over the ways to share the energy among chains T that run along the order of
the nodes. That bound is at most the optimum of the local polytope, and it equals the energy when the chains
share a best labelling.
Invariant: messages only reparametrise the energy. Sweeps forward and backward make the chains agree on each
node's min-marginals, which never lowers the bound.
Paper: Kolmogorov, PAMI 2006.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from medmrf.mrf.energy import Energy, have_same_graph
from medmrf.mrf.pairwise import GRID_SPRING
from medmrf.mrf.ragged import spans
from medmrf.mrf.solution import Solution, StopReason
from medmrf.runtime.arrays import Floats
from medmrf.solvers.message_passing.cropping import Window, cropped
from medmrf.solvers.message_passing.passing import CALL_WORK, HALVING_LABELS, Passing, Stages, precision_for
from medmrf.solvers.run import Method, Run


@dataclass(frozen=True)
class TRWSSettings:
    stall_iterations: int = 20  # the bound has stalled when so many iterations close less than...
    stall_share: float = 1e-4  # ...this share of the gap
    labelling_growth: float = 1.15  # labels cost a sweep, so wait until the iterations grow by this factor
    halving_nodes: int = 500  # nodes from which two threads repay their start
    seam_share: float = 0.15  # the most nodes to leave to one thread, between the halves
    cropped_labels: float = 20_000  # labels in all, under which a sweep costs less than a crop...
    cropped_labels_a_node: int = 64  # ...and labels a node
    kept_share: float = 0.4  # of the labels: a crop that keeps more does not repay the copying
    call_work: float = CALL_WORK  # additions between two looks at the clock


@dataclass(frozen=True)
class TRWS(Method):
    """Sequential tree-reweighted message passing.

    Parameters
    ----------
    iterations : int
        The most pairs of a forward and a backward sweep.
    gap : float
        Stop when (energy − bound) / |energy| is at most this.
    settings : TRWSSettings
        Finer numbers, for experiments. They may change between releases.

    References
    ----------
    Kolmogorov, PAMI 2006.
    """

    iterations: int = 1000
    gap: float = 1e-6
    settings: TRWSSettings = field(default=TRWSSettings(), repr=False)
    name = "trws"

    def minimise(self, run: Run) -> Solution:
        energy, duals = run.energy, run.start_duals
        if energy.factor_count:
            from medmrf.solvers.dual_ascent.cliques import ascend

            return ascend(run, self.name, self.iterations, self.gap)
        order, dtype = sweep_order(energy, self.settings), precision_for(energy, self.gap)
        passing = Passing(energy, order, dtype, call_work=self.settings.call_work)
        if passing.costs.kinds.grids is not None:
            # Beside a distance transform this costs nothing, and it makes min-marginals free.
            passing.keep_beliefs()
        if isinstance(duals, MessageDuals) and have_same_graph(duals.windows[0].passing.energy, energy):
            _hand_on(duals.windows[0].passing, passing)
        windows = [Window(passing)]
        reason = self._iterate(run, windows)
        return run.solution(self.name, reason, MessageDuals(windows, is_mid_sweep=reason == "time"))

    def _iterate(self, run: Run, windows: list[Window]) -> StopReason:
        """Sweep the last of the windows, and add a smaller one whenever the gap rules out most labels."""
        bounds: list[float] = []
        settings, labelled_at, cropped_at = self.settings, 0, math.inf
        for iteration in range(1, self.iterations + 1):
            window = windows[-1]
            if not all(window.passing.sweep(way, run.has_time) for way in (True, False)):
                if not labelled_at:
                    run.offer_labels(window.labels())
                return "time"
            run.offer_bound(min(window.passing.lower_bound, window.ceiling))
            bounds.append(run.lower_bound)
            has_stalled = _has_stalled(bounds, run.best_energy, settings)
            if iteration >= min(labelled_at * settings.labelling_growth, self.iterations) or has_stalled:
                run.offer_labels(window.labels())
                labelled_at = iteration
            if run.end_iteration(self.gap) or has_stalled:
                return "converged"
            room = run.best_energy - run.lower_bound
            is_due = room < cropped_at / 2 and iteration + 2 < self.iterations
            if is_due and _repays_cropping(window.passing.energy, settings):
                cropped_at = room
                # The margin of one more gap keeps the min-marginals around the optimum distinct.
                if smaller := cropped(window, run.best_energy + room, self.gap, settings.kept_share):
                    windows.append(smaller)
        return "iterations"


def _has_stalled(bounds: list[float], energy: float, settings: TRWSSettings) -> bool:
    if len(bounds) <= settings.stall_iterations:
        return False
    room = energy - bounds[-1] if energy < math.inf else abs(bounds[-1] - bounds[0])
    return bounds[-1] - bounds[-1 - settings.stall_iterations] <= settings.stall_share * room


def _repays_cropping(energy: Energy, settings: TRWSSettings) -> bool:
    fewest = max(settings.cropped_labels, settings.cropped_labels_a_node * len(energy.offsets))
    return len(energy.unary) >= fewest and energy.edge_count > 0 and (energy.edges.kind == GRID_SPRING).all()


def sweep_order(energy: Energy, settings: TRWSSettings) -> Stages:
    """Take the nodes as numbered; a large grid is swept from both ends towards a seam, one half a thread.

    The order does not depend on the number of threads, so neither does the result.
    """
    ends, nodes = energy.edges.ends, np.arange(energy.node_count)
    if len(nodes) >= settings.halving_nodes and len(energy.unary) >= HALVING_LABELS:
        seam = int(np.abs(ends[:, 0] - ends[:, 1]).max(initial=1))
        if seam <= settings.seam_share * len(nodes):
            first = (len(nodes) - seam) // 2
            return [[nodes[:first], nodes[first + seam :][::-1].copy()], [nodes[first : first + seam]]]
    return [[nodes]]


@dataclass(frozen=True)
class MessageDuals:
    """The messages on all labels, and on each smaller window in turn."""

    windows: list[Window]
    is_mid_sweep: bool

    def min_marginals(self) -> Floats:
        bounds = self._min_marginals(self.windows[0].passing)
        for window in self.windows[1:]:
            inside = np.minimum(self._min_marginals(window.passing), window.ceiling)
            bounds[window.kept] = np.maximum(bounds[window.kept], inside)
        return bounds

    def fork(self, passing: Passing) -> Passing:
        """Return a copy of a window's messages that is ready for a forward sweep."""
        twin = passing.fork()
        if self.is_mid_sweep:
            _hand_on(passing, twin)
        return twin

    def _min_marginals(self, passing: Passing) -> Floats:
        if self.is_mid_sweep or not len(passing.beliefs):
            return self.fork(passing).swept_min_marginals()
        return passing.raised_beliefs(passing.belief_bases())


def _hand_on(old: Passing, new: Passing) -> None:
    # An infinite message rules a label out, which holds only for the costs and the way it was sent.
    messages = np.where(np.abs(old.messages) < np.finfo(new.messages.dtype).max ** 0.75, old.messages, 0)
    if old.messages.dtype == new.messages.dtype:
        new.messages[:] = messages
    else:
        sizes = new.costs.label_counts[new.costs.ends].max(axis=1)
        new.messages[spans(new.slots[:-1], sizes)] = messages[spans(old.slots[:-1], sizes)]
