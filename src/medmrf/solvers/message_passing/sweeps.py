"""The inner loops of sequential message passing.

Each edge holds one message, which points to whichever end is visited next. A visit adds a node's messages
to its costs, takes the minimum out of that belief, and sends a share of the rest along the edges ahead.
Every cost that is left behind is then at least zero, so the minima of one sweep add up to a lower bound.
Beliefs are lowered by more than rounding can raise them, so that holds in single precision too.
"""

import math
from typing import NamedTuple

from medmrf.mrf.message_costs import MessageCosts, Workspace
from medmrf.mrf.messages import send
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.runtime.simd import (
    as_index,
    at,
    broadcast,
    first_within,
    keep_compact,
    load,
    reduce_min,
    simd_abs,
    simd_min,
    store,
    width,
)


class Graph(NamedTuple):
    """Link 2e + s is edge e as its end s sees it. Rows of labels are padded to whole vectors."""

    links: Ints  # node by node: those to earlier nodes, then those to later ones
    bounds: Ints  # (2 * nodes + 1): where each of these runs begins
    slots: Ints  # for each of `links`, where its edge's message begins
    rows: Ints  # (nodes + 1): where each node's costs begin
    shares: Floats  # the part of its belief that a node sends along each edge ahead
    allowance: float  # for the rounding of a message, relative to the size of its terms
    epsilon: float  # the same for one addition


@borrowing_kernel
def lay_out_unary(unary: Floats, offsets: Ints, minima: Floats, rows: Ints, out: Floats) -> None:
    """Write each node's minimum, and its costs less that into a row that is padded with infinity."""
    for node in range(len(minima)):
        costs, row = at(unary, offsets[node]), at(out, rows[node])
        count = offsets[node + 1] - offsets[node]
        whole, lanes = count - count % width(unary), broadcast(unary, math.inf)
        for label in range(0, whole, width(unary)):
            lanes = simd_min(lanes, load(costs, label))
        least = reduce_min(lanes)
        for label in range(whole, count):
            least = min(least, costs[label])
        minima[node] = least = least if least < math.inf else 0.0
        store(out, rows[node + 1] - width(out), math.inf)
        for label in range(count):
            row[label] = costs[label] - least


@borrowing_kernel
def sweep(
    nodes: Ints, is_forward: bool, graph: Graph, costs: MessageCosts, unary: Floats, messages: Floats,
    minima: Floats, beliefs: Floats, room: Workspace,
) -> None:  # fmt: skip
    """Visit nodes, and write the minimum of each. `beliefs` are kept too, unless that array is empty."""
    keep_compact()
    tables, bands, grids, points = costs.kinds
    lanes, links, slots = width(unary), at(graph.links, 0), at(graph.slots, 0)
    source = at(room.values, 2 * room.stride)
    for visit in range(len(nodes)):
        node = at(nodes, visit if is_forward else len(nodes) - 1 - visit)[0]
        runs, row = at(graph.bounds, 2 * node), at(graph.rows, node)
        first, middle, last = runs[0], runs[1], runs[2]
        own, size = at(unary, row[0]), row[1] - row[0]
        belief = at(beliefs, row[0]) if len(beliefs) else at(room.values, 0)
        allowance = graph.allowance + (last - first) * graph.epsilon
        least, label = broadcast(unary, math.inf), 0
        while label < size:
            total = load(own, label)
            terms = simd_abs(total)
            for index in range(first, last):
                message = load(messages, slots[index] + label)
                total, terms = total + message, terms + simd_abs(message)
            # Infinity less infinity is NaN, which `simd_min` turns back into infinity.
            total = simd_min(total - terms * allowance, math.inf)
            store(belief, label, total)
            least = simd_min(least, total)
            label += lanes
        minimum, share = reduce_min(least), at(graph.shares, node)[0]
        at(minima, node)[0] = minimum - allowance * abs(minimum) if minimum < math.inf else math.inf
        for index in range(middle if is_forward else first, last if is_forward else middle):
            slot, label = at(messages, slots[index]), 0
            while label < size:
                part = (load(belief, label) - minimum) * share - load(slot, label)
                store(source, label, simd_min(part, math.inf))
                label += lanes
            send(
                costs, links[index], as_index(-1), source, slot, room, room.hull, tables, bands, grids, points
            )


@borrowing_kernel
def raise_beliefs(beliefs: Floats, rows: Ints, bases: Floats, offsets: Ints, out: Floats) -> None:
    """Write each node's beliefs plus its base, without their padding."""
    for node in range(len(bases)):
        belief, row, base = at(beliefs, rows[node]), at(out, offsets[node]), bases[node]
        for label in range(offsets[node + 1] - offsets[node]):
            row[label] = belief[label] + base


@borrowing_kernel
def choose_labels(
    nodes: Ints,
    graph: Graph,
    costs: MessageCosts,
    unary: Floats,
    messages: Floats,
    labels: Ints,
    room: Workspace,
) -> None:
    """Give each node its best label, given the earlier nodes' labels and the later nodes' messages."""
    keep_compact()
    tables, bands, grids, points = costs.kinds
    lanes, links, slots = width(unary), at(graph.links, 0), at(graph.slots, 0)
    belief, source = at(room.values, 0), at(room.values, 2 * room.stride)
    prices = at(room.values, 3 * room.stride)
    for visit in range(len(nodes)):
        node = at(nodes, visit)[0]
        runs, row = at(graph.bounds, 2 * node), at(graph.rows, node)
        total, size = at(unary, row[0]), row[1] - row[0]
        for index in range(runs[0], runs[2]):
            term = at(messages, slots[index])
            if index < runs[1]:
                link = links[index] ^ 1
                neighbour = at(costs.ends, link)[0]
                label, chosen = 0, as_index(at(labels, neighbour)[0])
                while label < at(costs.label_counts, neighbour)[0]:
                    store(source, label, math.inf)
                    label += lanes
                source[chosen], term = 0.0, prices
                send(costs, link, chosen, source, term, room, room.hull, tables, bands, grids, points)
            label = 0
            while label < size:
                store(belief, label, simd_min(load(total, label) + load(term, label), math.inf))
                label += lanes
            total = belief
        least, label = broadcast(unary, math.inf), 0
        while label < size:
            least = simd_min(least, load(total, label))
            label += lanes
        minimum, label = reduce_min(least), 0
        while first_within(load(total, label), minimum) == lanes:
            label += lanes
        at(labels, node)[0] = label + first_within(load(total, label), minimum)
