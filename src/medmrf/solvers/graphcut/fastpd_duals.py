"""FastPD's pair of a labelling and dual variables: how it begins, and how it follows a changed energy."""

from typing import Any, NamedTuple

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, borrowing_step
from medmrf.solvers.graphcut.costs import MoveCosts, arc_price, half_price, price, unary_price
from medmrf.solvers.graphcut.network import INDEX, Graph

# Nodes whose unary costs are turned label-major at a time, so that both layouts stay in the cache.
_BLOCK = 256


class Pair(NamedTuple):
    """A labelling x and the duals that vouch for it, label-major so that a move reads two rows.

    On edge e = (p, q) with cost V, label c has the balances V(c, c)/2 + flows[c, e] at p and
    V(c, c)/2 - flows[c, e] at q. A height is a unary cost plus the node's balances. The labels in use
    have the balances `held`, which add up to V(x_p, x_q), so the levels add up to the energy.
    """

    labels: Ints
    flows: Floats  # (labels, edges)
    heights: Floats  # (labels, nodes)
    held: Floats  # for each arc, at the node that it leaves
    levels: Floats  # the height of each node's label in use


def new_pair(graph: Graph, costs: MoveCosts, labels: Ints, label_count: int) -> Pair:
    """Pair a labelling with duals that carry no flow."""
    node_count, edge_count, dtype = len(labels), len(costs.weight), costs.weight.dtype
    pair = Pair(
        labels.astype(INDEX),
        np.zeros((label_count, edge_count), dtype),
        np.empty((label_count, node_count), dtype),
        np.empty(2 * edge_count, dtype),
        np.empty(node_count, dtype),
    )
    _begin(graph, costs, pair, costs.table is None or bool(costs.table.diagonal().any()))
    return pair


@borrowing_step
def balance(costs: MoveCosts, pair: Pair, arc: int, label: int) -> float:
    """Return a label's balance at the node that an arc leaves."""
    flow = pair.flows[label, arc >> 1]
    return half_price(costs, arc >> 1, label) + (-flow if arc & 1 else flow)


@borrowing_kernel
def _begin(graph: Graph, costs: MoveCosts, pair: Pair, equal_labels_cost: bool) -> None:
    labels, heights, levels = pair.labels, pair.heights, pair.levels
    for first in range(0, len(labels), _BLOCK):
        for label in range(len(heights)):
            for node in range(first, min(first + _BLOCK, len(labels))):
                heights[label, INDEX(node)] = unary_price(costs, INDEX(node), label)
    for node in range(len(labels)):
        levels[node] = heights[labels[node], node]
    for edge in range(len(costs.weight)):
        p, q = graph.tails[2 * edge], graph.tails[2 * edge + 1]
        half = price(costs, INDEX(edge), labels[p], labels[q]) / 2
        pair.held[2 * edge] = pair.held[2 * edge + 1] = half
        levels[p] += half
        levels[q] += half
    for label in range(len(heights) if equal_labels_cost else 0):
        for edge in range(len(costs.weight)):
            half = half_price(costs, INDEX(edge), INDEX(label))
            heights[label, graph.tails[2 * edge]] += half
            heights[label, graph.tails[2 * edge + 1]] += half


@borrowing_kernel
def refresh(graph: Graph, costs: MoveCosts, pair: Pair, nodes: Ints, old_unary: Any = None) -> None:
    """Restore the pair's rules at nodes whose label or costs have changed. The flows stay.

    Given the `old_unary` costs, nothing else has changed, and heights follow them without rounding.
    """
    for node in nodes:
        first, last = graph.first[node], graph.first[node + 1]
        own = pair.labels[node]
        level = unary_price(costs, node, own)
        for slot in range(first, last):
            arc = graph.arcs[slot]
            pair.held[arc] = arc_price(costs, arc, own, pair.labels[graph.heads[slot]]) - pair.held[arc ^ 1]
            level += pair.held[arc]
        pair.levels[node] = level
        for label in range(len(pair.heights)):
            height = unary_price(costs, node, label)
            if old_unary is not None and pair.heights[label, node] < np.inf:
                pair.heights[label, node] += height - old_unary[costs.offsets[node] + label]
                continue
            for slot in range(first, last):
                height += balance(costs, pair, graph.arcs[slot], INDEX(label))
            pair.heights[label, node] = height
