"""Maximum flow and minimum cut between a source and a sink.

Problem: the cut of least capacity, which equals the greatest flow.
Invariant: the flow stays within the capacities, and what it leaves over at a node stands for the terminals.
Once no source reaches a sink, the nodes that the sources reach are the smallest side of a minimum cut.
Papers: Boykov and Kolmogorov, PAMI 2004, for short paths, and Goldberg and Tarjan, JACM 1988, for long ones.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from medmrf.mrf.checks import LARGEST_NUMBER, as_costs, as_numbers
from medmrf.mrf.pairwise import checked_ends
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.solvers.graphcut.boykov_kolmogorov import WORK_PER_CALL, grow, new_search, plant_all, source_side
from medmrf.solvers.graphcut.network import INDEX, Graph, Network, graph_of
from medmrf.solvers.graphcut.push_relabel import push_relabel

SAMPLING = 61  # a stride that meets all parts and directions of a grid


@dataclass(frozen=True)
class MaxFlowSettings:
    tree_work: float = 8.0  # looks at each arc before push-relabel takes over, if all nodes are terminals...
    least_tree_work: float = 0.1  # ...and more from a start, so that a small change is mended locally
    most_supply: float = 10.0  # over all edges' capacity; sweeps would then fill edges and empty no source
    discharges_a_node: float = 0.7  # between global relabellings, which then take half of the time


@dataclass(frozen=True, eq=False)
class Cut:
    """A minimum cut. As the `start` of `max_flow`, it lends its flow.

    Attributes
    ----------
    value : float
        Its capacity, which is the maximum flow.
    source_side : ndarray of bool, (nodes,)
        The fewest nodes that a minimum cut leaves with the source.
    """

    value: float
    source_side: Bools = field(repr=False)
    # Along each edge, but not conserved at the nodes: what is left over there stands for the terminals.
    _flow: Floats = field(repr=False)


def max_flow(
    edges: ArrayLike,
    capacities: ArrayLike,
    source: ArrayLike,
    sink: ArrayLike,
    *,
    reverse_capacities: ArrayLike | None = None,
    start: Cut | None = None,
    settings: MaxFlowSettings = MaxFlowSettings(),
) -> Cut:
    """Find the set S of nodes that minimises Σ_{i∉S} source[i] + Σ_{i∈S} sink[i] + Σ_{i∈S, j∉S} c(i → j).

    That is the cheapest cut between two terminals which are not among the nodes. A capacity is zero or
    more, and may be infinite.

    Parameters
    ----------
    edges : array_like of int, (edges, 2)
        The two nodes of each edge.
    capacities : float or array_like, (edges,)
        What each edge carries from its first node to its second.
    source, sink : array_like, (nodes,)
        The capacity of each node's link to that terminal.
    reverse_capacities : float or array_like, (edges,), optional
        What each edge carries back. By default the same.
    start : Cut, optional
        The cut of a network with the same edges, whose flow is reused.
    settings : MaxFlowSettings
        Finer numbers, for experiments. They may change between releases.

    Returns
    -------
    Cut
        The set S, and the capacity of its cut.

    References
    ----------
    Boykov and Kolmogorov, PAMI 2004. Goldberg and Tarjan, JACM 1988.

    Examples
    --------
    >>> cut = medmrf.max_flow([(0, 1)], capacities=[2.0], source=[3.0, 0.0], sink=[0.0, 5.0])
    >>> cut.value, cut.source_side.tolist()
    (2.0, [True, False])
    """
    if (source := as_numbers(source, "source", copy=None)).ndim != 1:
        raise InputError(f"source must have one capacity for each node, not the shape {source.shape}")
    count = len(source)
    ends, source, sink = (
        checked_ends(edges, count, copy=False),
        _capacities(source, count, "source"),
        _capacities(sink, count, "sink"),
    )
    forward = backward = _capacities(capacities, len(ends), "capacities")
    if reverse_capacities is not None:
        backward = _capacities(reverse_capacities, len(ends), "reverse_capacities")
    if start is not None and not (isinstance(start, Cut) and len(start._flow) == len(ends)):
        raise InputError(f"start must be the Cut of a network with the same {len(ends)} edges")

    network = Network(np.empty(2 * len(ends)), np.zeros(len(ends)), sink.copy(), source.copy())
    _interleave(forward, backward, network.capacity)
    if source.max(initial=0.0) == math.inf:
        # A source must have a finite amount to send; more than any finite cut lets through is as good.
        plenty = 2 * sum(part.sum(where=part < math.inf) for part in (source, sink, network.capacity)) or 1.0
        np.minimum(source, plenty, out=network.level)
    if start is not None:
        np.clip(start._flow, -backward, forward, out=network.flow)
        network.height[:] += np.bincount(ends[:, 0], network.flow, count)
        network.height[:] -= np.bincount(ends[:, 1], network.flow, count)
    graph, side = graph_of(ends, count), np.zeros(count, bool)
    side[_maximise(graph, network, start is not None, settings)] = True
    return Cut(_cut_value(graph, network.capacity, source, sink, side), side, network.flow)


def _maximise(graph: Graph, network: Network, is_warm: bool, settings: MaxFlowSettings) -> Ints:
    """Return the source side. Search trees go first, and for longer the more nodes are terminals."""
    count = len(network.height)
    nodes, search = np.arange(count, dtype=INDEX), new_search(count)
    terminals = np.count_nonzero(network.height != network.level) / max(count, 1)
    patience = int(len(graph.arcs) * (settings.least_tree_work * is_warm + settings.tree_work * terminals**2))
    supply, room = (
        np.abs(network.level[::SAMPLING] - network.height[::SAMPLING]),
        network.capacity[::SAMPLING],
    )
    plant_all(graph, network, search, nodes, bool(supply.sum() <= settings.most_supply * room.sum()))
    for left in range(patience, 0, -WORK_PER_CALL):
        if (reached := grow(graph, network, search, min(left, WORK_PER_CALL))) >= 0:
            return search.seen[:reached]
    push_relabel(graph, network, settings.discharges_a_node)
    return source_side(graph, network, new_search(count), nodes)


@borrowing_kernel
def _interleave(forward: Floats, backward: Floats, capacity: Floats) -> None:
    for edge in range(len(forward)):
        capacity[2 * edge], capacity[2 * edge + 1] = forward[edge], backward[edge]


@borrowing_kernel
def _cut_value(graph: Graph, capacity: Floats, source: Floats, sink: Floats, side: Bools) -> float:
    total = 0.0
    for node in range(len(side)):
        total += sink[node] if side[node] else source[node]
        if side[node]:
            for slot in range(graph.first[node], graph.first[node + 1]):
                total += 0.0 if side[graph.heads[slot]] else capacity[graph.arcs[slot]]
    return total


def _capacities(values: ArrayLike, count: int, name: str) -> Floats:
    capacities = as_numbers(values, name, copy=None)
    if capacities.shape not in ((), (count,)):
        raise InputError(f"{name} has shape {capacities.shape}, but {(count,)} is needed")
    # Read as unsigned integers, NaN and negative numbers exceed the limit too, so one pass mostly does.
    is_plain = capacities.view(np.uint64).max(initial=0) <= np.float64(LARGEST_NUMBER).view(np.uint64)
    if not is_plain and as_costs(capacities, name, copy=None).min() < 0:
        raise InputError(f"{name} holds a negative capacity")
    return capacities if capacities.ndim else np.full(count, capacities)
