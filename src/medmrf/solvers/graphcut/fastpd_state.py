"""What FastPD keeps with a solution, and how a changed energy takes it over."""

import math
from dataclasses import dataclass, field

import numpy as np

from medmrf.mrf.energy import Energy, are_equal
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import borrowing_kernel, borrowing_step
from medmrf.solvers.graphcut.costs import MoveCosts, choose_locally
from medmrf.solvers.graphcut.fastpd_bounds import sum_minima, write_messages
from medmrf.solvers.graphcut.fastpd_duals import Pair, new_pair, refresh
from medmrf.solvers.graphcut.fastpd_moves import Workspace, new_workspace, restarted
from medmrf.solvers.graphcut.network import INDEX, Graph
from medmrf.solvers.message_passing.passing import Passing, in_node_order

# The most duals, one for each label on each node and edge: 8 GiB in double precision.
MOST_DUALS = 2**30
# Single precision holds halves exactly up to 2**23. These limits on whole-number costs, the second for all
# edges of a node together, leave room for the balances to wander as labels change.
_NARROW_UNARY, _NARROW_PAIRWISE = 2.0**21, 2.0**15
# A sum of differences in double precision is off by less than this share of its terms.
_ROUNDING = 2.0**-44
# Nodes compared at a time: enough costs to fill vectors, and few enough to be equal most of the time.
_COMPARED_NODES = 16


@dataclass(eq=False)
class PrimalDual:
    """The state of one run. Once its solution is returned it is only read, and a restart copies it."""

    energy: Energy
    graph: Graph
    costs: MoveCosts
    pair: Pair
    size: float  # the most that the levels have added up to, without their signs, at any start
    unsettled: Ints | None = None  # the nodes around which a move may be found; None for all
    unary_only: int = 0  # so many of the first of them are unsettled only by their unary costs
    lower_bound: float = -math.inf
    quick_gap: float = 0.0  # what the quick bound left open when it was last taken
    # Restarts borrow it from each other, since touching fresh memory would take a fifth of their time.
    spare_workspace: list[Workspace] = field(default_factory=list)

    @property
    def is_exact(self) -> bool:
        """Whether the levels are finite and free of rounding, as with small whole costs."""
        return self.pair.flows.dtype == np.float32 and math.isfinite(self.size)

    def take_workspace(self) -> Workspace:
        try:
            work = self.spare_workspace.pop()
        except IndexError:
            work = new_workspace(self.pair, (0, self.energy.node_count), (0, self.energy.edge_count))
        return restarted(work, self.pair, self.unsettled, self.unary_only)

    def exact_energy(self) -> float | None:
        return sum_minima(self.pair.levels[None])[0] if self.is_exact else None

    def as_messages(self) -> Passing:
        passing = in_node_order(self.energy)
        write_messages(self.graph, self.costs, self.pair, passing.slots, passing.messages)
        return passing

    def min_marginals(self) -> Floats:
        passing = self.as_messages()
        passing.keep_beliefs()
        return passing.swept_min_marginals()


def check_size(energy: Energy) -> None:
    label_count = int(energy.label_counts.max())
    if label_count * (energy.node_count + energy.edge_count) > MOST_DUALS:
        raise InputError(
            f"fastpd would keep {label_count} duals for each of {energy.node_count} nodes and "
            f"{energy.edge_count} edges, over its limit of {MOST_DUALS} in all; expansion keeps none"
        )


def cold_state(energy: Energy, graph: Graph, costs: MoveCosts, labels: Ints) -> PrimalDual:
    if _edges_fit_single(graph, costs) and _are_small_and_whole(costs.unary, _NARROW_UNARY):
        costs = _narrowed(costs)
    pair = new_pair(graph, costs, labels, int(energy.label_counts.max()))
    return PrimalDual(energy, graph, costs, pair, _size(pair))


def warm_state(previous: PrimalDual, energy: Energy, costs: MoveCosts, labels: Ints) -> PrimalDual:
    """Copy the duals of an energy on the same graph, and mend them where costs or labels differ."""
    graph, is_changed = previous.graph, labels != previous.pair.labels
    least_change, size, stays_narrow = _compare_unary(
        previous.costs.unary, costs.unary, costs.offsets, is_changed
    )
    has_same_edges = _mark_changed_edges(previous, energy, costs, is_changed)
    if stays_narrow and previous.pair.flows.dtype == np.float32:
        if has_same_edges:
            costs = previous.costs._replace(unary=costs.unary)
        elif _edges_fit_single(graph, costs):
            costs = _narrowed(costs)
    changed, unary_only = np.flatnonzero(is_changed).astype(INDEX), 0
    if has_same_edges:
        # Left to the moves, a node would visit many labels on its way, and unsettle the rest each time.
        choose_locally(graph, costs, labels, changed)
        has_stayed = labels[changed] == previous.pair.labels[changed]
        changed, unary_only = np.r_[changed[has_stayed], changed[~has_stayed]], int(has_stayed.sum())
    pair = Pair(labels, *(duals.astype(costs.weight.dtype) for duals in previous.pair[1:]))
    # The nodes with a new label go first, so that they take up all that their edges have changed by.
    is_shift = has_same_edges and pair.flows.dtype == np.float32
    refresh(graph, costs, pair, changed[::-1].copy(), previous.costs.unary if is_shift else None)
    state = PrimalDual(energy, graph, costs, pair, max(previous.size, _size(pair)))
    state.quick_gap = previous.quick_gap
    if pair.flows.dtype == previous.pair.flows.dtype:
        state.spare_workspace = previous.spare_workspace
    if previous.unsettled is not None:
        state.unsettled, state.unary_only = changed, unary_only
    if has_same_edges and math.isfinite(previous.lower_bound + size):
        allowance = _ROUNDING * (abs(previous.lower_bound) + size) if size else 0.0
        state.lower_bound = previous.lower_bound + least_change - allowance
    return state


def _size(pair: Pair) -> float:
    return sum_minima(pair.levels[None])[1]


def _mark_changed_edges(previous: PrimalDual, energy: Energy, costs: MoveCosts, is_changed: Bools) -> bool:
    """Mark the ends of the edges whose costs may differ, and tell whether there were none."""
    old, new = previous.energy.edges, energy.edges
    shapes = [(old.kind, new.kind), (old.start, new.start), (old.parameters, new.parameters)]
    shapes += zip(previous.energy.positions, energy.positions, strict=True)
    if previous.costs.ceiling != costs.ceiling or not all(are_equal(*arrays) for arrays in shapes):
        is_changed[:] = True
        return False
    if are_equal(old.weight, new.weight):
        return True
    is_changed[new.ends[old.weight != new.weight]] = True
    return False


@borrowing_kernel
def _compare_unary(old: Floats, new: Floats, offsets: Ints, is_changed: Bools) -> tuple[float, float, bool]:
    """Mark the nodes whose costs differ.

    Return the least that the unary cost of any labelling changes by, the size of the terms of that sum,
    and whether the new costs fit single precision.
    """
    total, size, is_narrow = 0.0, 0.0, True
    for first in range(0, len(is_changed), _COMPARED_NODES):
        last = min(first + _COMPARED_NODES, len(is_changed))
        if _match(old[offsets[first] : offsets[last]], new[offsets[first] : offsets[last]]):
            continue
        for node in range(first, last):
            before, after = old[offsets[node] : offsets[node + 1]], new[offsets[node] : offsets[node + 1]]
            if not _match(before, after):
                is_changed[node], least = True, np.inf
                for label in range(len(after)):
                    if after[label] < np.inf:
                        least = min(least, after[label] - before[label])
                total, size = total + least, size + abs(least)
                is_narrow &= _are_small_and_whole(after, _NARROW_UNARY)
    return total, size, is_narrow


@borrowing_step
def _match(one: Floats, other: Floats) -> bool:
    differences = 0
    for index in range(len(one)):
        differences += one[index] != other[index]
    return differences == 0


@borrowing_kernel
def _are_small_and_whole(values: Floats, largest: float) -> bool:
    misfits = 0
    for index in range(len(values)):
        value = values[index]
        misfits += (value != np.floor(value)) | ((abs(value) > largest) & (value < np.inf))
    return misfits == 0


def _edges_fit_single(graph: Graph, costs: MoveCosts) -> bool:
    if costs.table is None:
        return False
    largest_weight = _NARROW_PAIRWISE / max(np.abs(costs.table).max(), 1) / np.diff(graph.first).max()
    return _are_small_and_whole(costs.table.ravel(), _NARROW_PAIRWISE) and _are_small_and_whole(
        costs.weight, largest_weight
    )


def _narrowed(costs: MoveCosts) -> MoveCosts:
    return costs._replace(weight=costs.weight.astype(np.float32), table=costs.table.astype(np.float32))
