"""FastPD's inner iteration: one label's duals are repaired by a max-flow, and the cut takes that label.

After the move for label c, no node is lower at c than at its own label, and no edge's balances for c
exceed its costs. Only a change of label can undo that, and only at the node that changed and its
neighbours. So the changes are logged, and each move looks at what was logged since its label's last turn.
"""

import math
from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, borrowing_step
from medmrf.runtime.simd import prefetch
from medmrf.solvers.graphcut.boykov_kolmogorov import (
    SEEN,
    UNSEEN,
    WORK,
    WORK_PER_CALL,
    SearchTrees,
    advance,
    harvest,
    is_active,
    new_search,
    plant,
    plant_all,
)
from medmrf.solvers.graphcut.costs import MoveCosts, arc_price, half_price, lowers_energy, price, unary_price
from medmrf.solvers.graphcut.fastpd_duals import Pair, balance
from medmrf.solvers.graphcut.network import INDEX, Graph, Network, drain, fit_flow, pass_on

# Once one node in this many has changed, going through all edges in order is quicker than the log.
_SCAN_ALL_RATIO = 6
# Excess travels in a line for at most so many steps, and only among nodes of up to so many edges.
_MOST_STEPS, _GRID_DEGREE = 100, 8
_AHEAD = 4  # entries of the log


class Workspace(NamedTuple):
    search: SearchTrees
    capacity: Floats
    nodes: Ints  # all that the moves may change
    edges: tuple[int, int]  # and the range of their edges
    proposal: Ints  # equal to the labels between moves
    log: Ints  # a ring of the nodes that changed last
    logged: Ints  # one number: how many changes there have been
    read: Ints  # how many of them each label's last move knew of
    unary_only: int  # so many of the first changes left the edges as they were


def new_workspace(pair: Pair, span: tuple[int, int], edges: tuple[int, int]) -> Workspace:
    """Make room for moves on a span of nodes."""
    label_count, node_count = pair.heights.shape
    return Workspace(
        search=new_search(node_count),
        capacity=np.zeros_like(pair.held),  # It stays zero on edges outside the range.
        nodes=np.arange(*span, dtype=INDEX),
        edges=edges,
        proposal=np.empty_like(pair.labels),
        log=np.empty(1 << node_count.bit_length(), INDEX),
        logged=np.zeros(1, np.int64),
        read=np.zeros(label_count, np.int64),
        unary_only=0,
    )


def restarted(work: Workspace, pair: Pair, unsettled: Ints | None, unary_only: int) -> Workspace:
    """Prepare for a pair that is at rest except around `unsettled`. None is anywhere."""
    first = work.nodes if unsettled is None else unsettled
    work.proposal[:], work.log[: len(first)], work.logged[0], work.read[:] = pair.labels, first, len(first), 0
    return work._replace(unary_only=unary_only)


@borrowing_kernel
def make_moves(graph: Graph, costs: MoveCosts, pair: Pair, work: Workspace, first_label: int) -> int:
    """Go through the labels from `first_label` on for a while, and return the one to go on with."""
    search = work.search
    search.counts[WORK] = 0
    for index in range(first_label, len(pair.heights)):
        label = INDEX(index)
        network = Network(work.capacity, pair.flows[label], pair.heights[label], pair.levels)
        scans_all = (work.logged[0] - work.read[label]) * _SCAN_ALL_RATIO >= len(work.nodes)
        if is_active(search):
            pass  # The last call ran out of work in the middle of this move.
        elif scans_all:
            for edge in range(work.edges[0], work.edges[1]):
                _limit_edge(graph, costs, pair, network, INDEX(edge), label)
            plant_all(graph, network, search, work.nodes, True)
            search.counts[WORK] += work.edges[1] - work.edges[0]
        else:
            _plant_from_log(graph, costs, pair, network, label, work)
        priced = search.counts[SEEN]
        while is_active(search):
            if search.counts[WORK] >= WORK_PER_CALL:
                return index
            advance(graph, network, search)
            while not scans_all and priced < search.counts[SEEN]:
                _set_limits(graph, costs, pair, work.capacity, search.seen[INDEX(priced)], label)
                priced += 1
        work.read[label] = work.logged[0]
        if _relabel(graph, costs, pair, label, search.seen[: harvest(search)], work):
            work.read[label] = work.logged[0]
        if search.counts[WORK] >= WORK_PER_CALL:
            return index + 1
    return len(pair.heights)


@borrowing_step
def _plant_from_log(
    graph: Graph, costs: MoveCosts, pair: Pair, network: Network, label: int, work: Workspace
) -> None:
    search, ring = work.search, len(work.log) - 1
    for entry in range(max(work.read[label], work.unary_only), work.logged[0]):
        node = work.log[INDEX(entry & ring)]
        if entry + _AHEAD < work.logged[0]:
            _fetch_around(graph, costs, pair, network, work.log[INDEX((entry + _AHEAD) & ring)])
        for slot in range(graph.first[node], graph.first[node + 1]):
            _limit_edge(graph, costs, pair, network, INDEX(graph.arcs[slot] >> 1), label)
            search.counts[WORK] += 2
    for entry in range(work.read[label], work.logged[0]):
        changed = work.log[INDEX(entry & ring)]
        if entry + _AHEAD < work.logged[0]:
            soon = work.log[INDEX((entry + _AHEAD) & ring)]
            if entry + _AHEAD >= work.unary_only or network.height[soon] < network.level[soon]:
                _fetch_around(graph, costs, pair, network, soon)
        last = graph.first[changed + 1]
        for slot in range(last if entry < work.unary_only else graph.first[changed], last + 1):
            node = graph.heads[slot] if slot < last else changed
            if network.height[node] < network.level[node] and search.role[node] == UNSEEN:
                _disperse(graph, costs, pair, network, label, search, node)


@borrowing_step
def _fetch_around(graph: Graph, costs: MoveCosts, pair: Pair, network: Network, node: int) -> None:
    """Ask for what a scattered node's edges and neighbours hold, so that the waits overlap."""
    for slot in range(graph.first[node], graph.first[node + 1]):
        arc, other = graph.arcs[slot], graph.heads[slot]
        prefetch(network.flow, arc >> 1)
        prefetch(network.height, other)
        prefetch(network.level, other)
        prefetch(network.capacity, arc)
        prefetch(pair.held, arc)
        prefetch(pair.labels, other)
        prefetch(graph.tails, arc)
        prefetch(costs.weight, arc >> 1)


@borrowing_step
def _disperse(
    graph: Graph, costs: MoveCosts, pair: Pair, network: Network, label: int, search: SearchTrees, source: int
) -> None:
    """Send a lone source's excess along straight lines, and plant what finds no sink.

    Earlier flows have used up the sinks nearby, and a line reaches a far one much sooner than a tree does.
    """
    _set_limits(graph, costs, pair, network.capacity, source, label)
    drain(graph, network, source)
    most_steps = min(_MOST_STEPS, int(math.sqrt(len(pair.labels))) // 2)
    for direction in range(_degree(graph, source) if _degree(graph, source) <= _GRID_DEGREE else 0):
        slot, behind = INDEX(graph.first[source] + direction), source
        is_moving = search.role[source] == UNSEEN and pass_on(graph, network, source, slot, 0.0)
        for step in range(most_steps + 1 if is_moving else 0):
            node = graph.heads[slot]
            if network.height[node] >= network.level[node] or search.role[node] != UNSEEN:
                break
            _set_limits(graph, costs, pair, network.capacity, node, label)
            search.counts[WORK] += _degree(graph, node)
            onward = _pass_onward(graph, network, node, behind, slot) if step < most_steps else -1
            if onward < 0:
                plant(graph, network, search, node)
                break
            slot, behind = INDEX(onward), node
    if search.role[source] == UNSEEN:
        plant(graph, network, search, source)


@borrowing_step
def _pass_onward(graph: Graph, network: Network, node: int, behind: int, last_slot: int) -> int:
    """Pass all of a node's excess on, the way it came if that can be. Return the slot taken, or -1."""
    excess, degree = drain(graph, network, node), _degree(graph, node)
    direction = np.int64(last_slot) - graph.first[behind]
    for turn in range(degree if excess > 0 and degree <= _GRID_DEGREE else 0):
        way = direction + turn
        slot = INDEX(graph.first[node] + (way if way < degree else way % degree))
        if graph.heads[slot] != behind and pass_on(graph, network, node, slot, excess):
            return int(slot)
    return -1


@borrowing_step
def _degree(graph: Graph, node: int) -> int:
    return np.int64(graph.first[node + 1]) - graph.first[node]


@borrowing_step
def _limit_edge(graph: Graph, costs: MoveCosts, pair: Pair, network: Network, edge: int, label: int) -> None:
    """Set an edge's limits, and bring the flow that the label's last move left within them."""
    p, q = graph.tails[2 * edge], graph.tails[2 * edge + 1]
    half = half_price(costs, edge, label)
    forward = price(costs, edge, label, pair.labels[q]) - pair.held[2 * edge + 1] - half
    backward = price(costs, edge, pair.labels[p], label) - pair.held[2 * edge] - half
    fit_flow(network, edge, p, q, forward, backward)


@borrowing_step
def _set_limits(graph: Graph, costs: MoveCosts, pair: Pair, limit: Floats, node: int, label: int) -> None:
    for slot in range(graph.first[node], graph.first[node + 1]):
        arc = graph.arcs[slot]
        alone = arc_price(costs, arc, label, pair.labels[graph.heads[slot]])
        limit[arc] = alone - pair.held[arc ^ 1] - half_price(costs, arc >> 1, label)


@borrowing_step
def _relabel(graph: Graph, costs: MoveCosts, pair: Pair, label: int, nodes: Ints, work: Workspace) -> bool:
    """Give `label` to `nodes` if that lowers the energy. The levels of all other nodes stay as they are.

    Tell whether the label's balances still hold, as they do unless a cost was overstated.
    """
    labels, proposal, log = pair.labels, work.proposal, work.log
    for node in nodes:
        proposal[node] = label
    if not lowers_energy(graph, costs, nodes, labels, proposal):
        for node in nodes:
            proposal[node] = labels[node]
        return True
    is_exact = True
    for node in nodes:
        if labels[node] == label:
            continue
        labels[node] = label
        log[INDEX(work.logged[0] & (len(log) - 1))] = node
        work.logged[0] += 1
        level = unary_price(costs, node, label)
        for slot in range(graph.first[node], graph.first[node + 1]):
            arc, other = graph.arcs[slot], graph.heads[slot]
            held = balance(costs, pair, arc, label)
            if labels[other] == proposal[other]:
                needed = arc_price(costs, arc, label, labels[other]) - pair.held[arc ^ 1]
                is_exact, held = is_exact and needed == held, needed
            pair.held[arc] = held
            level += held
        pair.levels[node] = level
    return is_exact
