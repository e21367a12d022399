"""An energy, or the part of it that some labels span, written out as plain tables.

This is the form that elimination, annealing and the smoothed dual work on. A node that keeps one
label is fixed: it drops out of every table but its own.
"""

from typing import NamedTuple

import numpy as np

from medmrf.mrf.checks import largest_finite
from medmrf.mrf.domains import Positions
from medmrf.mrf.energy import Energy
from medmrf.mrf.factors import Factors
from medmrf.mrf.pairwise import Edges
from medmrf.mrf.prices import pair_price
from medmrf.mrf.ragged import grouped, starts_of
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel


class Scopes(NamedTuple):
    """Lists of nodes end to end: list k is `nodes[first[k] : first[k + 1]]`."""

    first: Ints
    nodes: Ints


class Tables(NamedTuple):
    """Tables in C order, end to end. A slot is one axis of one table.

    Table v and slot v hold the unary costs of node v, so `start` also gives each node's kept labels.
    """

    costs: Floats
    start: Ints  # (tables + 1): where each table begins in `costs`
    first: Ints  # (tables + 1): each table's first slot
    node: Ints  # (slots)
    table: Ints  # (slots)
    stride: Ints  # (slots)
    node_first: Ints  # (nodes + 1): where each node begins in `node_slots`
    node_slots: Ints  # a node's own slot comes first
    label: Ints  # the energy's number for each kept label

    @property
    def node_count(self) -> int:
        return len(self.node_first) - 1

    @property
    def offsets(self) -> Ints:
        return self.start[: len(self.node_first)]

    def energy_labels(self, labels: Ints) -> Ints:
        """Translate a labelling from kept labels to the energy's."""
        return self.label[self.offsets[:-1] + labels]

    def softened(self) -> "Tables":
        """Replace infinity by a cost that outweighs all others, so that search can count violations."""
        is_finite = self.costs < np.inf
        if is_finite.all():
            return self
        penalty = 1 + 2 * len(self.start) * largest_finite(self.costs)
        return self._replace(costs=np.where(is_finite, self.costs, penalty))


def scopes_of(energy: Energy) -> Scopes:
    """Return the nodes of each edge, then of each factor."""
    arity = np.concatenate([np.full(energy.edge_count, 2), energy.factors.arity])
    nodes = np.concatenate([energy.edges.ends.ravel(), energy.factors.nodes], dtype=np.int64)
    return Scopes(starts_of(arity), nodes)


def entry_count(scopes: Scopes, counts: Ints) -> float:
    """Return how many costs `tabulate` writes, at most, when nodes keep so many labels."""
    return float(
        counts.sum() + np.multiply.reduceat(counts[scopes.nodes], scopes.first[:-1], dtype=float).sum()
    )


def tabulate(energy: Energy, scopes: Scopes, kept: Ints, *, with_constants: bool = True) -> Tables:
    """Write out an energy that has no pattern factors.

    `kept` lists labels as sorted indices into `energy.unary`, at least one of each node. Without
    constants, the terms whose nodes are all fixed are left out.
    """
    offsets = np.searchsorted(kept, energy.offsets)
    label = kept - np.repeat(energy.offsets[:-1], np.diff(offsets))
    start, first = np.empty((2, energy.node_count + len(scopes.first)), np.int64)
    slots = np.empty((3, energy.node_count + len(scopes.nodes)), np.int64)
    count = _lay_out(scopes, offsets, start, first, *slots)
    costs, (node, table, stride) = np.zeros(start[count]), slots[:, : first[count]]
    by_node, node_slots = grouped(node, energy.node_count)
    costs[: len(kept)] = energy.unary[kept]
    terms = energy.edges, energy.positions, energy.factors, energy.offsets
    _fill(costs, offsets, label, scopes, *terms, with_constants)
    return Tables(
        costs, start[: count + 1], first[: count + 1], node, table, stride, by_node, node_slots, label
    )


@borrowing_kernel
def _lay_out(
    scopes: Scopes, offsets: Ints, start: Ints, first: Ints, node: Ints, table: Ints, stride: Ints
) -> int:
    """Fill the indices of `Tables`, and count the tables."""
    nodes = len(offsets) - 1
    for own in range(nodes):
        start[own], first[own], node[own], table[own], stride[own] = offsets[own], own, own, own, 1
    tables, slots = nodes, nodes
    start[tables], first[tables] = offsets[nodes], slots
    for term in range(len(scopes.first) - 1):
        end = slots
        for member in scopes.nodes[scopes.first[term] : scopes.first[term + 1]]:
            if offsets[member + 1] - offsets[member] > 1:
                node[end] = member
                end += 1
        if end - slots > 1:
            size = 1
            for slot in range(end - 1, slots - 1, -1):
                table[slot], stride[slot] = tables, size
                size *= offsets[node[slot] + 1] - offsets[node[slot]]
            tables, slots = tables + 1, end
            start[tables], first[tables] = start[tables - 1] + size, slots
    return tables


@borrowing_kernel
def _fill(
    costs: Floats, offsets: Ints, label: Ints, scopes: Scopes,
    edges: Edges, positions: Positions, factors: Factors, full_offsets: Ints, with_constants: bool,
) -> None:  # fmt: skip
    """Add each term to its own table or, if at most one of its nodes is free, to that node's."""
    first, nodes = scopes.first, scopes.nodes
    edge_count, next_table = len(edges.kind), offsets[len(offsets) - 1]
    for term in range(len(first) - 1):
        size, free, at = 1, 0, offsets[nodes[first[term]]]
        for slot in range(first[term], first[term + 1]):
            count = offsets[nodes[slot] + 1] - offsets[nodes[slot]]
            if count > 1:
                size, free, at = size * count, free + 1, offsets[nodes[slot]]
        if free == 0 and not with_constants:
            continue
        if free > 1:
            at, next_table = next_table, next_table + size
        if term < edge_count:
            one, other = nodes[2 * term], nodes[2 * term + 1]
            for a in range(offsets[one], offsets[one + 1]):
                for b in range(offsets[other], offsets[other + 1]):
                    costs[at] += pair_price(edges, positions, full_offsets, term, label[a], label[b])
                    at += 1
            continue
        factor = term - edge_count
        for entry in range(size):
            rest, source, step = entry, factors.start[factor], 1
            for slot in range(first[term + 1] - 1, first[term] - 1, -1):
                node = nodes[slot]
                count = offsets[node + 1] - offsets[node]
                source += step * label[offsets[node] + rest % count]
                rest, step = rest // count, step * (full_offsets[node + 1] - full_offsets[node])
            costs[at + entry] += factors.weight[factor] * factors.parameters[source]


@borrowing_kernel
def add_minima(costs: Floats, begin: int, end: int, stride: int, count: int, sums: Floats, at: int) -> None:
    """Add to `sums[at + a]` the least cost of a table among the entries that give one slot the label a."""
    for a in range(count):
        least = np.inf
        for row in range(begin + a * stride, end, count * stride):
            for entry in range(row, row + stride):
                least = min(least, costs[entry])
        sums[at + a] += least
