"""A flow network whose terminals are folded into its nodes, and the pushes that need no search."""

from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_step
from medmrf.solvers.graphcut.graph import INDEX, Graph


class Network(NamedTuple):
    """A node below its level is a source of the difference, and a node above it a sink.

    Flow raises the node that it leaves and lowers the node that it enters.
    """

    limit: Floats  # the most that may flow along each arc; only arcs out of seen nodes are read
    flow: Floats  # along each edge, from its first node to its second
    height: Floats
    level: Floats


@borrowing_step
def room(network: Network, arc: int) -> float:
    flow = network.flow[arc >> 1]
    return network.limit[arc] - (-flow if arc & 1 else flow)


@borrowing_step
def push(network: Network, arc: int, amount: float) -> bool:
    """Send flow along an arc, and tell whether it is now full: exactly so, whatever the rounding."""
    limit, flow = network.limit[arc], network.flow[arc >> 1]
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
    network.limit[2 * edge], network.limit[2 * edge + 1] = forward, backward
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
        amount = min(excess, room(network, arc), height[other] - level[other])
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
    amount = min(excess, room(network, arc))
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
            fits = room(network, arc)
            if (other < node) != is_backward:
                fits = min(fits, height[other] - level[other])
            amount = max(np.float32(0), min(excess, fits))
            network.flow[arc >> 1] += -amount if arc & 1 else amount
            height[other] -= amount
            excess -= amount
        height[node] = level[node] - excess
    return count
