"""Max-flow by push-relabel, for flow that has far to go, as between a few seeds in a volume.

Search trees send such flow one long path at a time. Here it travels in waves, which merge on their way.
Invariant: no residual arc goes down more than one step of `distance`, which is zero at the sinks. So a
node at distance `_FAR` reaches no sink, and the flow is greatest once only such nodes have excess.
Paper: Goldberg and Tarjan, JACM 1988, with the global relabelling of Cherkassky and Goldberg, 1997.
"""

import numpy as np

from medmrf.runtime.arrays import Bools, Ints
from medmrf.runtime.kernels import borrowing_kernel, borrowing_step
from medmrf.runtime.simd import prefetch
from medmrf.solvers.graphcut.network import INDEX, Graph, Network, push, residual

_FAR = INDEX(2**32 - 1)


def push_relabel(graph: Graph, network: Network, discharges_a_node: float) -> None:
    """Maximise the flow. All distances are measured anew after so many discharges for each node."""
    count = len(network.height)
    distance, queue = np.empty(count, INDEX), np.empty(1 << count.bit_length(), INDEX)
    feeders, is_stale, is_done = np.empty(len(graph.arcs), INDEX), np.ones(count, bool), False
    while not is_done:
        _relabel_all(graph, network, distance, queue, feeders, is_stale)
        is_done = _discharge(graph, network, distance, queue, is_stale, 1 + int(discharges_a_node * count))


@borrowing_kernel
def _relabel_all(
    graph: Graph, network: Network, distance: Ints, queue: Ints, feeders: Ints, is_stale: Bools
) -> None:
    """Search breadth first from the sinks, against the residual arcs. Only stale nodes' have changed."""
    front = back = 0
    for node in range(len(distance)):
        is_sink = network.height[node] > network.level[node]
        distance[node], queue[INDEX(back)] = 0 if is_sink else _FAR, node
        back += is_sink
        # The arcs are read in their order, so that the search, which jumps about, reads little.
        if is_stale[node]:
            is_stale[node] = False
            for slot in range(graph.first[node], graph.first[node + 1]):
                is_open = residual(network, INDEX(graph.arcs[slot] ^ 1)) > 0
                feeders[slot] = graph.heads[slot] if is_open else node
    while front < back:
        if front + 12 < back:
            prefetch(graph.first, queue[INDEX(front + 12)])
            prefetch(feeders, graph.first[queue[INDEX(front + 6)]])
        node = queue[INDEX(front)]
        front, further = front + 1, INDEX(distance[node] + 1)
        for slot in range(graph.first[node], graph.first[node + 1]):
            other = feeders[slot]
            if distance[other] == _FAR:
                distance[other], queue[INDEX(back)] = further, other
                back += 1


@borrowing_kernel
def _discharge(
    graph: Graph, network: Network, distance: Ints, queue: Ints, is_stale: Bools, most: int
) -> bool:
    """Let each node with excess in turn push it downhill, or rise. Tell whether none is left that can."""
    height, level, ring = network.height, network.level, len(queue) - 1
    front = back = 0
    for source in range(len(distance)):
        queue[INDEX(back)] = source
        back += (height[source] < level[source]) & (distance[source] != _FAR)
    while front < min(back, most):
        node = _next_node(graph, network, distance, queue, front, back)
        front, excess, nearest = front + 1, level[node] - height[node], _FAR
        for slot in range(graph.first[node], graph.first[node + 1]):
            arc, other = graph.arcs[slot], graph.heads[slot]
            amount = min(excess, residual(network, arc))
            if amount > 0 and distance[other] >= distance[node]:
                nearest = min(nearest, distance[other])
            elif amount > 0:
                push(network, arc, amount)
                is_stale[node] = is_stale[other] = True
                queue[INDEX(back & ring)] = other
                back += (height[other] >= level[other]) & (height[other] - amount < level[other])
                height[other] -= amount
                excess -= amount
                if excess <= 0:
                    break
        height[node] = level[node] - excess
        if height[node] < level[node]:
            distance[node], queue[INDEX(back & ring)] = nearest + (nearest != _FAR), node
            back += nearest != _FAR
    return front == back


@borrowing_step
def _next_node(graph: Graph, network: Network, distance: Ints, queue: Ints, front: int, back: int) -> int:
    """Return the node at the front of a ring, and fetch in three stages what those behind it will need."""
    ring = len(queue) - 1
    if front + 12 < back:
        prefetch(graph.first, queue[INDEX((front + 12) & ring)])
        first = graph.first[queue[INDEX((front + 8) & ring)]]
        prefetch(graph.heads, first)
        prefetch(graph.arcs, first)
        soon = queue[INDEX((front + 4) & ring)]
        for slot in range(graph.first[soon], graph.first[soon + 1]):
            prefetch(distance, graph.heads[slot])
            prefetch(network.capacity, graph.arcs[slot])
            prefetch(network.flow, graph.arcs[slot] >> 1)
    return queue[INDEX(front & ring)]
