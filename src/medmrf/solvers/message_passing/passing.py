"""Messages on a graph whose nodes are visited in a fixed order: the engine of all message passing."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from medmrf.mrf.checks import largest_finite
from medmrf.mrf.energy import Energy
from medmrf.mrf.message_costs import Workspace, message_costs, new_workspace, padded, rounding_allowance
from medmrf.mrf.pairwise import GRID_SPRING, TABLE
from medmrf.mrf.ragged import grouped, starts_of
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.simd import aligned_zeros, epsilon
from medmrf.runtime.threads import map_in_threads
from medmrf.solvers.message_passing.sweeps import Graph, choose_labels, lay_out_unary, raise_beliefs, sweep

# Single precision leaves a relative gap of a few millionths, so a smaller one than this is sought in double,
SINGLE_GAP = 1e-5
# except on energies with more labels than this in all, where speed and memory matter more.
LARGE_ENERGY = 200_000
# The largest cost must lie in this range for sums in single precision to stay clear of its limits.
SINGLE_RANGE = (1e-15, 1e25)
# Additions a kernel call: a few tenths of a second at worst, after which Ctrl-C and the clock are heard.
CALL_WORK = 1e9
# What a message costs besides its labels, in additions.
MESSAGE_WORK = 200
# Labels in all from which two threads repay their start.
HALVING_LABELS = 100_000

Stages = Sequence[Sequence[Ints]]


def always() -> bool:
    return True


def largest_cost(energy: Energy) -> float:
    """Return a limit to the size of any one finite cost."""
    pair = largest_finite(energy.edges.weight) * _largest_unweighted(energy)
    return max(largest_finite(energy.unary), pair)


def in_node_order(energy: Energy, dtype: DTypeLike | None = None) -> "Passing":
    """Return messages that visit the nodes as numbered, by default in a precision that closes any gap."""
    return Passing(energy, [[np.arange(energy.node_count)]], dtype or precision_for(energy, gap=0.0))


def precision_for(energy: Energy, gap: float) -> DTypeLike:
    """Choose the type of the messages, given the relative gap that is sought."""
    if gap < SINGLE_GAP and len(energy.unary) <= LARGE_ENERGY:
        return np.float64
    least, most = SINGLE_RANGE
    fits = least <= largest_cost(energy) <= most and largest_finite(energy.edges.parameters) <= most
    return np.float32 if fits else np.float64


def _largest_unweighted(energy: Energy) -> float:
    kinds, positions = energy.edges.kind, energy.positions
    largest = parameter = largest_finite(energy.edges.parameters)
    if (kinds != TABLE).any():
        largest = max(largest, float(energy.label_counts.max()) ** 2)
    if (kinds >= GRID_SPRING).any():
        parts = positions.origin, positions.step * positions.shape, positions.points
        stretch = 1 + parameter + 2 * sum(largest_finite(part) for part in parts)
        largest = max(largest, positions.points.shape[1] * parameter * stretch * stretch)
    return largest


class Passing:
    """The state of message passing. Between calls, each message points to its edge's earlier end.

    `stages` gives the order of the nodes. The parts of one stage share no edge, and run side by side.
    On a forest with parents first, `is_forest` sends whole beliefs, which is dynamic programming.
    """

    def __init__(
        self,
        energy: Energy,
        stages: Stages,
        dtype: DTypeLike,
        *,
        is_forest: bool = False,
        call_work: float = CALL_WORK,
    ) -> None:
        self.energy, self.stages, counts = energy, stages, energy.label_counts
        self.order = np.concatenate([part for stage in stages for part in stage])
        self.costs, self._edge_constant = message_costs(energy, dtype)
        self.graph, self.slots = _graph(energy, self.order, dtype, is_forest)
        self.messages = aligned_zeros(self.slots[-1], dtype)
        self.unary = aligned_zeros(self.graph.rows[-1], dtype)
        self.beliefs = self.unary[:0]
        self.forward_minima, self.backward_minima = np.zeros((2, len(counts)))
        self._rooms = [new_workspace(self.costs, dtype) for _ in range(max(map(len, stages)))]
        self._nodes_a_call = max(1, int(call_work * len(counts) / (1 + self._work())))
        self.set_unary(energy.unary)

    def set_unary(self, unary: Floats) -> None:
        least = np.empty(self.energy.node_count)
        lay_out_unary(unary, self.energy.offsets, least, self.graph.rows, self.unary)
        self._constant = self._edge_constant + float(least.sum())

    def keep_beliefs(self) -> None:
        """Make the sweeps from now on leave their beliefs behind."""
        self.beliefs = aligned_zeros(len(self.unary), self.unary.dtype)

    def fork(self) -> "Passing":
        """Return a copy that keeps beliefs, and whose sweeps leave this one as it is."""
        twin = copy.copy(self)
        twin.forward_minima, twin.backward_minima = self.forward_minima.copy(), self.backward_minima.copy()
        twin.messages = aligned_zeros(len(self.messages), self.messages.dtype)
        twin.messages[:] = self.messages
        twin._rooms = [new_workspace(self.costs, self.messages.dtype) for _ in self._rooms]
        twin.keep_beliefs()
        return twin

    def swept_min_marginals(self) -> Floats:
        """Sweep each way, and return the bounds on the min-marginals that this leaves."""
        self.sweep(True)
        self.sweep(False)
        return self.raised_beliefs(self.belief_bases())

    def sweep(self, is_forward: bool, may_go_on: Callable[[], bool] = always) -> bool:
        """Visit all nodes, unless told to stop, and tell whether that was done."""
        minima = self.forward_minima if is_forward else self.backward_minima
        state = self.graph, self.costs, self.unary, self.messages, minima, self.beliefs
        return self._visit(lambda nodes, room: sweep(nodes, is_forward, *state, room), is_forward, may_go_on)

    @property
    def lower_bound(self) -> float:
        """The bound of the last backward sweep."""
        return float(self.backward_minima.sum()) + self._constant

    def belief_bases(self) -> Floats:
        """After a sweep each way, a node's base plus its belief bounds its min-marginals from below.

        When the backward sweep reached a node, the forward minima before it and the backward minima
        after it bounded all costs that were not in its belief.
        """
        forward, backward = self.forward_minima[self.order], self.backward_minima[self.order]
        bases = np.full(len(self.order), self._constant)
        bases[self.order[1:]] += np.cumsum(forward[:-1])
        bases[self.order[:-1]] += np.cumsum(backward[:0:-1])[::-1]
        return bases

    def raised_beliefs(self, bases: Floats) -> Floats:
        """Return each label's belief plus its node's base, laid out like the unary costs."""
        raised = np.empty(self.energy.offsets[-1])
        raise_beliefs(self.beliefs, self.graph.rows, bases, self.energy.offsets, raised)
        return raised

    def earlier_ends(self) -> Ints:
        """Return the node that each edge's message points to between sweeps."""
        ranks, (first, second) = np.argsort(self.order), self.costs.ends.T
        return np.where(ranks[first] < ranks[second], first, second)

    def labels(self) -> Ints:
        """Choose labels one after another, each conditioned on those before it."""
        labels = np.zeros(len(self.order), np.int32)
        state = self.graph, self.costs, self.unary, self.messages, labels
        self._visit(lambda nodes, room: choose_labels(nodes, *state, room), True, always)
        return labels

    def _visit(
        self, visit: Callable[[Ints, Workspace], None], is_forward: bool, may_go_on: Callable[[], bool]
    ) -> bool:
        direction, size = 1 if is_forward else -1, self._nodes_a_call
        for stage in self.stages[::direction]:
            for first in range(0, max(map(len, stage)), size)[::direction]:
                if not may_go_on():
                    return False
                jobs = [(part[first : first + size], self._rooms[i]) for i, part in enumerate(stage)]
                if len(jobs) == 1:
                    visit(*jobs[0])
                else:
                    list(map_in_threads(lambda job: visit(*job), jobs))
        return True

    def _work(self) -> float:
        """Estimate the additions of one sweep, from above."""
        kinds, most = self.costs.kinds, int(self.costs.label_counts.max())
        terms = 1
        if kinds.bands is not None:
            terms += 2 * int(kinds.bands.max())
        if kinds.grids is not None:
            terms += int(kinds.grids.shape.max(axis=0).sum())
        if kinds.tables is not None:
            terms += most
        if kinds.points is not None:
            terms += most * (1 + 2 * kinds.points.shape[1])
        return float(self.slots[-1]) * terms + MESSAGE_WORK * len(self.costs.kind)


def _graph(energy: Energy, order: Ints, dtype: DTypeLike, is_forest: bool) -> tuple[Graph, Ints]:
    """Return the graph, and where each edge's message begins."""
    ends, sizes = energy.edges.ends, padded(energy.label_counts, dtype)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    is_first_earlier = ranks[ends[:, 0]] < ranks[ends[:, 1]]
    keys = 2 * ends + np.stack([is_first_earlier, ~is_first_earlier], axis=1)
    bounds, links = grouped(keys.ravel(), 2 * len(order))
    runs = np.diff(bounds)
    shares = np.ones(len(order)) if is_forest else 1 / np.maximum(runs[::2], runs[1::2]).clip(1)
    slots = starts_of(np.maximum(sizes[ends[:, 0]], sizes[ends[:, 1]]))
    rows = starts_of(sizes)
    allowance = rounding_allowance(dtype, energy.positions.points.shape[1])
    return Graph(links, bounds, slots[links >> 1], rows, shares, allowance, epsilon(dtype) / 2), slots
