"""An energy's costs in the form that moves read them: finite on edges, and quick where they can be."""

from typing import Any, NamedTuple

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import POTTS, TABLE, TRUNCATED_QUADRATIC, distance_table
from medmrf.mrf.prices import pair_price
from medmrf.mrf.ragged import least_labels
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, borrowing_step
from medmrf.runtime.simd import prefetch
from medmrf.solvers.graphcut.network import INDEX, Graph
from medmrf.solvers.message_passing.passing import largest_cost

# Beyond this many labels a table of all pairs outgrows the cache, and a formula is quicker.
MOST_TABULATED_LABELS = 1024
# A move must gain more than this share of the costs that it touches, or rounding could make it cycle.
_LEAST_GAIN = 2.0**-48


class MoveCosts(NamedTuple):
    """Edges either share `table` or are priced from `general`. The other is None, and is not compiled."""

    unary: Floats
    offsets: Ints
    weight: Floats
    table: Any
    general: Any  # the energy's edges, positions and offsets, and `ceiling`
    ceiling: float  # what a forbidden pair of labels costs


def costs_of(energy: Energy) -> MoveCosts:
    ceiling = _ceiling(energy)
    table = _shared_table(energy) if ceiling == np.inf else None
    general = (energy.edges, energy.positions, energy.offsets, ceiling) if table is None else None
    return MoveCosts(energy.unary, energy.offsets, energy.edges.weight, table, general, ceiling)


def mend_labels(costs: MoveCosts, labels: Ints) -> bool:
    """Replace the labels whose unary cost is infinite, and tell whether every node had another."""
    is_forbidden = costs.unary[costs.offsets[:-1] + labels] == np.inf
    if not is_forbidden.any():
        return True
    labels[is_forbidden] = least_labels(costs.unary, costs.offsets)[is_forbidden]
    return bool(costs.unary[costs.offsets[:-1] + labels].max() < np.inf)


@borrowing_kernel
def choose_locally(graph: Graph, costs: MoveCosts, labels: Ints, nodes: Ints) -> None:
    """Iterated conditional modes: give each of `nodes` in turn its best label beside its neighbours'."""
    for place, node in enumerate(nodes):
        if len(nodes) < len(labels) // 8:  # They are scattered, so what later ones need is asked for now.
            late, soon = nodes[min(place + 8, len(nodes) - 1)], nodes[min(place + 4, len(nodes) - 1)]
            prefetch(graph.first, late)
            prefetch(costs.offsets, late)
            prefetch(graph.arcs, graph.first[soon])
            prefetch(graph.heads, graph.first[soon])
            prefetch(costs.unary, costs.offsets[soon])
        own, least = labels[node], np.inf
        for index in range(costs.offsets[node + 1] - costs.offsets[node]):
            label = INDEX(index)
            total = unary_price(costs, node, label)
            for slot in range(graph.first[node], graph.first[node + 1]):
                total += arc_price(costs, graph.arcs[slot], label, labels[graph.heads[slot]])
            if total < least or (total == least and label == own):
                labels[node], least = label, total


@borrowing_kernel
def lowers_energy(graph: Graph, costs: MoveCosts, nodes: Ints, old: Ints, new: Ints) -> bool:
    """Price a change of labels at `nodes` by the costs themselves, not by the flow that suggested it."""
    gain = size = 0.0
    for node in nodes:
        if old[node] == new[node]:
            continue
        change = unary_price(costs, node, old[node]) - unary_price(costs, node, new[node])
        gain += change
        size += abs(change)
        for slot in range(graph.first[node], graph.first[node + 1]):
            arc, other = graph.arcs[slot], graph.heads[slot]
            if other > node or old[other] == new[other]:
                before = arc_price(costs, arc, old[node], old[other])
                change = before - arc_price(costs, arc, new[node], new[other])
                gain += change
                size += abs(change)
    return gain > _LEAST_GAIN * size


@borrowing_step
def price(costs: MoveCosts, edge: int, a: int, b: int) -> float:
    """Price label `a` of an edge's first node with label `b` of its second.

    A label that a node lacks gets some finite price; its unary cost must rule it out.
    """
    return _price(costs.weight, costs.table, costs.general, edge, INDEX(a), INDEX(b))


@borrowing_step
def half_price(costs: MoveCosts, edge: int, label: int) -> float:
    """Return each end's share of what an edge costs when both have the same label."""
    return price(costs, INDEX(edge), label, label) * np.float32(0.5)


@borrowing_step
def arc_price(costs: MoveCosts, arc: int, here: int, there: int) -> float:
    """Price the label of the node that an arc leaves with that of the node that it enters."""
    return price(costs, INDEX(arc >> 1), there if arc & 1 else here, here if arc & 1 else there)


@borrowing_step
def unary_price(costs: MoveCosts, node: int, label: int) -> float:
    place = costs.offsets[node] + label
    return costs.unary[np.uint64(place)] if place < costs.offsets[node + 1] else np.inf


@borrowing_step
def _price(weight: Floats, table: Any, general: Any, edge: int, a: int, b: int) -> Any:
    if table is not None:
        return weight[edge] * table[a, b]
    if general is not None:
        edges, positions, offsets, ceiling = general
        first, second = INDEX(edges.ends[edge, 0]), INDEX(edges.ends[edge, 1])
        row = min(a, offsets[first + 1] - offsets[first] - 1)
        column = min(b, offsets[second + 1] - offsets[second] - 1)
        cost = pair_price(edges, positions, offsets, edge, row, column)
        return cost if cost < np.inf else ceiling
    return weight[edge]  # Never reached, but Numba cannot know that one of the two is given.


def _shared_table(energy: Energy) -> Floats | None:
    """Return the one table that every edge multiplies by its weight, if there is one."""
    edges, count = energy.edges, int(energy.label_counts.max())
    if count > MOST_TABULATED_LABELS or energy.edge_count == 0:
        return None
    kind = edges.kind[0]
    if edges.start[-1] != 0 or (edges.kind != kind).any():
        return None
    if POTTS <= kind <= TRUNCATED_QUADRATIC:
        return distance_table(kind, count, 1.0 if kind == POTTS else edges.parameters[0])
    if kind == TABLE and (energy.label_counts == count).all():
        return edges.parameters[: count * count].reshape(count, count)
    return None


def _ceiling(energy: Energy) -> float:
    """Return a cost that outweighs all finite ones together, or infinity if no pair is forbidden."""
    if np.isfinite(energy.edges.parameters).all() or not (energy.edges.kind == TABLE).any():
        return np.inf
    total = largest_cost(energy) * (energy.node_count + energy.edge_count)
    # A power of two stays the same when the energy changes a little, so a warm start stays warm.
    return float(2.0 ** np.ceil(np.log2(4 * total or 1)))
