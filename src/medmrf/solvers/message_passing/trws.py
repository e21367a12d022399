"""Sequential tree-reweighted message passing (Kolmogorov, PAMI 2006).

The graph is covered by chains that run along the order of the nodes. Sweeps forward and backward make the
chains agree on each node's min-marginals, which never lowers their bound. That bound is at most the optimum
of the local polytope, and it equals the energy when the chains share a best labelling.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from medmrf.mrf.solution import Solution, StopReason
from medmrf.runtime.arrays import Floats
from medmrf.solvers.message_passing.cropping import Window, can_be_cropped, cropped
from medmrf.solvers.message_passing.passing import (
    HALVING_LABELS,
    LABELLING_GROWTH,
    Costs,
    Passing,
    Stages,
    check_limits,
    pairwise_costs,
    precision_for,
    spans,
)
from medmrf.solvers.run import Run

# The bound has stalled when this many iterations close less than this share of the gap.
STALL_ITERATIONS, STALL_SHARE = 20, 1e-4
# Nodes from which a sweep is split between two threads, and the greatest share to leave for the seam.
HALVING_NODES, SEAM_SHARE = 500, 0.15


@dataclass(frozen=True)
class TRWS:
    """Stop after `iterations` pairs of sweeps, or when the relative gap is at most `gap`."""

    iterations: int = 1000
    gap: float = 1e-6
    name: ClassVar[str] = "trws"

    def __post_init__(self) -> None:
        check_limits(self.name, self.iterations, self.gap)

    def minimise(self, run: Run) -> Solution:
        if run.energy.factor_count:
            from medmrf.solvers.message_passing.higher_order import ascend

            return ascend(run, self)
        costs = pairwise_costs(run.energy, self.name)
        passing = Passing(costs, sweep_order(costs), precision_for(costs, self.gap))
        if passing.costs.kinds.grids is not None:
            # Beside a distance transform this costs nothing, and it makes min-marginals free.
            passing.keep_beliefs()
        duals = run.start_duals
        if isinstance(duals, MessageDuals) and duals.windows[0].costs.has_layout_of(costs):
            _hand_on(duals.windows[0].passing, passing)
        windows = [Window(costs, passing)]
        reason = self._iterate(run, windows)
        return run.solution(self.name, reason, MessageDuals(windows, is_mid_sweep=reason == "time"))

    def _iterate(self, run: Run, windows: list[Window]) -> StopReason:
        """Sweep the last of the windows, and add a smaller one whenever the gap rules out most labels."""
        bounds: list[float] = []
        labelled_at, cropped_at = 0, math.inf
        for iteration in range(1, self.iterations + 1):
            window = windows[-1]
            if not all(window.passing.sweep(way, lambda: run.seconds_left > 0) for way in (True, False)):
                if not labelled_at:
                    run.offer_labels(window.labels())
                return "time"
            run.offer_bound(min(window.passing.lower_bound, window.ceiling))
            bounds.append(run.lower_bound)
            has_stalled = _has_stalled(bounds, run.best_energy)
            if iteration >= labelled_at * LABELLING_GROWTH or iteration == self.iterations or has_stalled:
                run.offer_labels(window.labels())
                labelled_at = iteration
            if run.end_iteration(self.gap) or has_stalled:
                return "converged"
            room = run.best_energy - run.lower_bound
            if room < cropped_at / 2 and iteration + 2 < self.iterations and can_be_cropped(window):
                cropped_at = room
                # The margin of one more gap keeps the min-marginals around the optimum distinct.
                if smaller := cropped(window, run.best_energy + room, self.gap):
                    windows.append(smaller)
        return "iterations"


def _has_stalled(bounds: list[float], energy: float) -> bool:
    if len(bounds) <= STALL_ITERATIONS:
        return False
    room = energy - bounds[-1] if energy < math.inf else abs(bounds[-1] - bounds[0])
    return bounds[-1] - bounds[-1 - STALL_ITERATIONS] <= STALL_SHARE * room


def sweep_order(costs: Costs) -> Stages:
    """Take the nodes as numbered; a large grid is swept from both ends towards a seam, one half a thread.

    The order does not depend on the number of threads, so neither does the result.
    """
    ends, nodes = costs.edges.ends, np.arange(len(costs.offsets) - 1)
    if len(nodes) >= HALVING_NODES and len(costs.unary) >= HALVING_LABELS:
        seam = int(np.abs(ends[:, 0] - ends[:, 1]).max(initial=1))
        if seam <= SEAM_SHARE * len(nodes):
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
            passing = self.fork(passing)
            passing.sweep(True)
            passing.sweep(False)
        return passing.raised_beliefs(passing.belief_bases())


def _hand_on(old: Passing, new: Passing) -> None:
    # An infinite message rules a label out, which holds only for the costs and the way it was sent.
    messages = np.where(np.abs(old.messages) < np.finfo(new.messages.dtype).max ** 0.75, old.messages, 0)
    if old.messages.dtype == new.messages.dtype:
        new.messages[:] = messages
    else:
        sizes = new.costs.label_counts[new.costs.ends].max(axis=1)
        new.messages[spans(new.slots[:-1], sizes)] = messages[spans(old.slots[:-1], sizes)]
