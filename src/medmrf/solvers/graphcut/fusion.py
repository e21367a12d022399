"""Moves that offer some nodes a choice of two labels, each solved by a max-flow from nothing."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from medmrf.mrf.ragged import least_labels
from medmrf.mrf.solution import Solution, StopReason
from medmrf.runtime.arrays import Ints
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.solvers.graphcut.boykov_kolmogorov import new_search, source_side
from medmrf.solvers.graphcut.costs import (
    MoveCosts,
    arc_price,
    costs_of,
    lowers_energy,
    mend_labels,
    unary_price,
)
from medmrf.solvers.graphcut.network import INDEX, Graph, Network, fit_flow, graph_of
from medmrf.solvers.run import Method, Run

# Nodes in ascending order, the label that each has on the sink's side, and the one label of the source's.
Move = tuple[Ints, Ints | int, int]


def descend(run: Run, method: Method, passes: int, moves: Callable[[Ints], Iterable[Move]]) -> Solution:
    """Go through `moves(labels)` until they change nothing. The labels change as the moves are drawn."""
    method.require_pairwise(run.energy)
    costs = costs_of(run.energy)
    labels = (run.labels if run.has_start else least_labels(costs.unary, costs.offsets)).astype(INDEX)
    if not mend_labels(costs, labels):
        run.offer_bound(math.inf)
        return run.solution(method.name, "infeasible")
    mover = Mover(graph_of(run.energy.edges.ends, len(labels)), costs, labels)
    reason: StopReason = "iterations"
    for _ in range(passes):
        has_changed = False
        for move in moves(labels):
            if run.seconds_left <= 0:
                break
            has_changed |= mover.make(*move)
        run.offer_labels(labels)
        if run.end_iteration() or not has_changed:
            reason = "converged"
            break
    return run.solution(method.name, reason)


class Mover:
    """Makes fusion moves on `labels`, in place."""

    def __init__(self, graph: Graph, costs: MoveCosts, labels: Ints) -> None:
        self._graph, self._costs, self._labels = graph, costs, labels
        # Both equal the labels between moves.
        self._stay, self._go = labels.copy(), labels.copy()
        edge_count, node_count = len(costs.weight), len(labels)
        self._network = Network(*map(np.zeros, (2 * edge_count, edge_count, node_count, node_count)))
        self._search = new_search(node_count)

    def make(self, nodes: Ints, stay: Ints | int, go: Ints | int) -> bool:
        """Make the best move of its kind, and tell whether that lowered the energy."""
        graph, costs, labels, nodes = self._graph, self._costs, self._labels, nodes.astype(INDEX)
        self._stay[nodes], self._go[nodes] = stay, go
        _pose(graph, costs, self._network, nodes, labels, self._stay, self._go)
        going = source_side(graph, self._network, self._search, nodes)
        self._stay[going] = self._go[going]
        is_better = lowers_energy(graph, costs, nodes, labels, self._stay)
        if is_better:
            labels[nodes] = self._stay[nodes]
        self._stay[nodes] = self._go[nodes] = labels[nodes]
        return is_better


@borrowing_kernel
def _pose(
    graph: Graph, costs: MoveCosts, network: Network, nodes: Ints, labels: Ints, stay: Ints, go: Ints
) -> None:
    """Write a move as a network. A node to which either label is forbidden is left out of it."""
    for node in nodes:
        level, height = unary_price(costs, node, stay[node]), unary_price(costs, node, go[node])
        if max(level, height) == np.inf:
            stay[node] = go[node] = labels[node]
            level = height = 0.0
        network.level[node], network.height[node] = level, height
    for node in nodes:
        if stay[node] == go[node]:
            continue
        for slot in range(graph.first[node], graph.first[node + 1]):
            arc, other = graph.arcs[slot], graph.heads[slot]
            staying = arc_price(costs, arc, stay[node], stay[other])
            going = arc_price(costs, arc, go[node], go[other])
            network.flow[arc >> 1] = network.capacity[arc] = 0.0
            if stay[other] == go[other]:
                network.height[node] += going - staying
            else:
                network.height[node] += (going - staying) / 2
                network.capacity[arc] = arc_price(costs, arc, go[node], stay[other]) - (staying + going) / 2
    for node in nodes:
        for slot in range(graph.first[node], graph.first[node + 1]):
            arc, other = graph.arcs[slot], graph.heads[slot]
            if arc & 1 == 0 and stay[node] != go[node] and stay[other] != go[other]:
                fit_flow(
                    network, INDEX(arc >> 1), node, other, network.capacity[arc], network.capacity[arc + 1]
                )
