"""A graph as compressed adjacency lists, a flow network on it, and the pushes that need no search."""

from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, borrowing_step

# Unsigned, so that Numba adds no test for a negative index.
INDEX = np.uint32


class Graph(NamedTuple):
    """Edge e is two arcs: 2e leaves its first node, and 2e + 1 its second. `arc ^ 1` is the way back."""

    tails: Ints  # the node that each arc leaves
    first: Ints  # node p owns the slots from first[p] up to first[p + 1]
    arcs: Ints  # the arc in each slot
    heads: Ints  # the node that the arc in each slot enters


def graph_of(ends: Ints, node_count: int) -> Graph:
    """Index checked edges, which are int32 of shape (edges, 2), by their nodes."""
    tails = ends.reshape(-1).view(INDEX)
    first = np.zeros(node_count + 2, INDEX)
    graph = Graph(tails, first[:-1], np.empty_like(tails), np.empty_like(tails))
    _sort_arcs(tails, first, graph.arcs, graph.heads)
    return graph


@borrowing_kernel
def _sort_arcs(tails: Ints, first: Ints, arcs: Ints, heads: Ints) -> None:
    # Counted two places on, so that filling the slots moves each count to where it belongs.
    for tail in tails:
        first[tail + 2] += 1
    for node in range(2, len(first)):
        first[node] += first[node - 1]
    for arc in range(len(tails)):
        slot = first[tails[arc] + 1]
        first[tails[arc] + 1] = slot + 1
        arcs[slot], heads[slot] = arc, tails[arc ^ 1]


class Network(NamedTuple):
    """A node below its level is a source of the difference, and a node above it a sink.

    Flow raises the node that it leaves and lowers the node that it enters.
    """

    capacity: Floats  # the most that may flow along each arc; only arcs out of seen nodes are read
    flow: Floats  # along each edge, from its first node to its second
    height: Floats
    level: Floats


@borrowing_step
def residual(network: Network, arc: int) -> float:
    flow = network.flow[arc >> 1]
    return network.capacity[arc] - (-flow if arc & 1 else flow)


@borrowing_step
def push(network: Network, arc: int, amount: float) -> bool:
    """Send flow along an arc, and tell whether it is now full: exactly so, whatever the rounding."""
    limit, flow = network.capacity[arc], network.flow[arc >> 1]
    flow = -flow if arc & 1 else flow
    flow = limit if amount >= limit - flow else flow + amount
    network.flow[arc >> 1] = -flow if arc & 1 else flow
    return flow >= limit


@borrowing_step
def lower(network: Network, sink: int, amount: float) -> None:
    height, level = network.height[sink], network.level[sink]
    network.height[sink] = level if amount >= height - level else max(height - amount, level)


@borrowing_step
def fit_flow(network: Network, edge: int, p: int, q: int, forward: float, backward: float) -> None:
    """Set the limits of the edge from p to q, and bring its flow within them."""
    network.capacity[2 * edge], network.capacity[2 * edge + 1] = forward, backward
    flow, height, level = network.flow[edge], network.height, network.level
    if -backward <= flow <= forward:
        return
    if -backward <= forward:
        fitted = min(max(flow, -backward), forward)
    else:
        # No cut can price this term. Overstate it for the node that is less likely to move alone.
        fitted = forward if height[p] - level[p] < height[q] - level[q] else -backward
    network.flow[edge] = fitted
    height[p] += fitted - flow
    height[q] -= fitted - flow


@borrowing_step
def drain(graph: Graph, network: Network, node: int) -> float:
    """Fill the sinks beside a source, and return what it has left."""
    height, level = network.height, network.level
    excess = level[node] - height[node]
    for slot in range(graph.first[node], graph.first[node + 1]):
        arc, other = graph.arcs[slot], graph.heads[slot]
        amount = min(excess, residual(network, arc), height[other] - level[other])
        if amount > 0:
            push(network, arc, amount)
            lower(network, other, amount)
            excess -= amount
            if excess <= 0:
                break
    height[node] = level[node] - excess
    return excess


@borrowing_step
def pass_on(graph: Graph, network: Network, node: int, slot: int, least: float) -> bool:
    """Hand what fits of a source's excess to the neighbour in a slot, if that is at least `least`."""
    arc, other = graph.arcs[slot], graph.heads[slot]
    excess = network.level[node] - network.height[node]
    amount = min(excess, residual(network, arc))
    if amount <= 0 or amount < least:
        return False
    push(network, arc, amount)
    network.height[node] = network.level[node] - (excess - amount)
    network.height[other] -= amount
    return True


@borrowing_step
def carry(graph: Graph, network: Network, nodes: Ints, sweep: int) -> int:
    """Pass each node's excess to the nodes ahead and to the sinks behind, and count those that had some.

    Four sweeps go forward, back, forward and back, and prefer different arcs: on a grid, other axes.
    """
    height, level, count = network.height, network.level, 0
    is_backward, last_arc_first = sweep & 1 == 1, sweep & 2 == 2
    for visit in range(len(nodes)):
        node = nodes[INDEX(len(nodes) - 1 - visit if is_backward else visit)]
        excess = level[node] - height[node]
        if excess <= 0:
            continue
        count += 1
        first, last = graph.first[node], graph.first[node + 1]
        for step in range(last - first):
            slot = INDEX(last - 1 - step if last_arc_first else first + step)
            arc, other = graph.arcs[slot], graph.heads[slot]
            fits = residual(network, arc)
            if (other < node) != is_backward:
                fits = min(fits, height[other] - level[other])
            amount = max(np.float32(0), min(excess, fits))
            network.flow[arc >> 1] += -amount if arc & 1 else amount
            height[other] -= amount
            excess -= amount
        height[node] = level[node] - excess
    return count
