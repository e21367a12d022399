"""Orders in which to eliminate nodes, and what each would cost.

Eliminating a node joins its neighbours into a clique, and takes a table over itself and them. The
greedy rule takes next the node that adds fewest edges (min-fill). Where no node's table is small
enough, a plan may fix a node at its present label instead: what is left is a block for local search.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, kernel
from medmrf.solvers.exact.heaps import sift
from medmrf.solvers.exact.tables import Scopes

# Keys from here up mark the nodes whose table would be too large.
TOO_WIDE = 1e12
STUCK, OUT_OF_ROOM = -1, -2
# Nanoseconds that a plan takes for each slot of a free node.
PLANNING_WORK = 400
# An odd multiplier that spreads pairs of nodes over a hash table (2**64 over the golden ratio, as int64).
SCATTER = -7046029254386353131


class Plan(NamedTuple):
    """Buckets in the order of elimination. A bucket sends a message over its scope to its parent.

    Buckets of even and odd depth keep their messages on two stacks, so a message's room is free again
    as soon as its parent has read it.
    """

    node: Ints
    first: Ints  # (buckets + 1): each bucket's first entry in `scope` and `stride`
    scope: Ints
    stride: Ints
    size: Ints  # entries of the message
    address: Ints  # of the message
    room: int  # entries of both stacks
    work: float  # entries of all tables that are minimised over
    is_fixed: Bools  # for each node

    @property
    def bytes(self) -> float:
        """The messages alive at one time, and the best label for every entry of every message."""
        return 8.0 * self.room + 2.0 * self.size.sum(dtype=float)


def plan_elimination(
    scopes: Scopes, counts: Ints, bits: float, priority: Floats, *, min_fill: bool, bias: Floats | None = None
) -> Plan | None:
    """Order the nodes by `priority`, plus their fill if asked, so that no table passes 2**bits entries.

    Given a `bias`, fix nodes as needed, first those whose bias times table size is largest. Without,
    return None if there is no such order.
    """
    capacity, nodes = 2 * int(np.count_nonzero(counts[scopes.nodes] > 1)) + 16, len(counts)
    rule = np.log2(counts), float(bits), priority, float(min_fill), np.empty(0) if bias is None else bias
    order, first = np.zeros((2, nodes + 1), np.int64)
    buckets = OUT_OF_ROOM
    while buckets == OUT_OF_ROOM:
        known, members = np.full(2 << capacity.bit_length(), -1), np.empty(capacity, np.int64)
        buckets, capacity = _greedy_order(scopes, *rule, known, order, first, members), 4 * capacity
    if buckets == STUCK:
        return None
    position = np.full(nodes, -1)
    position[order[:buckets]] = np.arange(buckets)
    node, size, address = np.empty((3, buckets), np.int64)
    scope, stride = np.empty((2, first[buckets]), np.int64)
    plan = Plan(node, np.zeros(buckets + 1, np.int64), scope, stride, size, address, 0, 0.0, position < 0)
    room, end = _schedule(order[:buckets], position, first, members, counts, plan), plan.first[-1]
    work = float((size * counts[node]).sum(dtype=float))
    return plan._replace(scope=scope[:end], stride=stride[:end], room=room, work=work)


def candidate_plans(scopes: Scopes, counts: Ints, bits: float) -> Iterator[Plan | None]:
    """Yield plans without end: min-fill, then a sweep, which suits grids, then min-fill with noise."""
    random = np.random.default_rng(0)
    yield plan_elimination(scopes, counts, bits, 0.5 * random.random(len(counts)), min_fill=True)
    yield plan_elimination(scopes, counts, bits, sweep_ranks(scopes, counts), min_fill=False)
    while True:
        noise = random.uniform(0.5, 4) * random.random(len(counts))
        yield plan_elimination(scopes, counts, bits, noise, min_fill=True)


def sweep_ranks(scopes: Scopes, counts: Ints) -> Floats:
    """Rank the nodes breadth first from the rim of the graph."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    is_free = (counts[scopes.nodes] > 1).astype(np.float32)
    members = csr_array((is_free, scopes.nodes, scopes.first), (len(scopes.first) - 1, len(counts)))
    order = reverse_cuthill_mckee((members.T @ members).tocsr(), symmetric_mode=True)
    return np.argsort(order).astype(float)


@borrowing_kernel
def _find(known: Ints, one: int, other: int) -> int:
    """Return where the hash table holds an edge, or the empty place where it belongs."""
    pair, mask = min(one, other) << 32 | max(one, other), len(known) - 1
    at = (pair * SCATTER) >> 32 & mask
    while known[at] != pair and known[at] >= 0:
        at = (at + 1) & mask
    return at


@borrowing_kernel
def _living_neighbours(links: Ints, head: Ints, place: Ints, node: int, found: Ints) -> int:
    """List a node's neighbours that are still in the heap, and unlink the others."""
    count, link, last = 0, head[node], -1
    while link >= 0:
        if place[links[2 * link]] >= 0:
            found[count] = links[2 * link]
            count, last = count + 1, link
        elif last < 0:
            head[node] = links[2 * link + 1]
        else:
            links[2 * last + 1] = links[2 * link + 1]
        link = links[2 * link + 1]
    return count


@borrowing_kernel
def _join(clique: Ints, bits: Floats, load: Floats, known: Ints, links: Ints, head: Ints, used: int) -> int:
    """Add the missing edges among the free nodes of a clique. Return the links in use, or -1 if full."""
    for i in range(len(clique)):
        for j in range(i):
            one, other = clique[i], clique[j]
            if bits[one] == 0 or bits[other] == 0:
                continue
            at = _find(known, one, other)
            if known[at] >= 0:
                continue
            if 2 * used + 4 > len(links):
                return -1
            known[at] = min(one, other) << 32 | max(one, other)
            for _ in range(2):
                links[2 * used], links[2 * used + 1], head[one] = other, head[one], used
                load[one] += bits[other]
                one, other, used = other, one, used + 1
    return used


@kernel
def _greedy_order(
    scopes: Scopes, bits: Floats, limit: float, priority: Floats, fill_weight: float, bias: Floats,
    known: Ints, order: Ints, first: Ints, members: Ints,
) -> int:  # fmt: skip
    """Write the nodes in their order, and the neighbours that each has when it goes. Count those nodes."""
    nodes, links = len(bits), np.empty(4 * len(members), np.int64)
    head, heap, place = np.empty(nodes, np.int64), np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    changed, near = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    load, key = np.empty(nodes, np.float64), np.empty(nodes, np.float64)
    size, used, done = np.int64(0), np.int64(0), 0
    for each in range(nodes):
        head[each], load[each], key[each], place[each] = -1, bits[each], np.inf, -1
        if bits[each] > 0:
            heap[size], place[each], changed[size] = each, size, each
            size += 1
    for term in range(len(scopes.first) - 1):
        clique = scopes.nodes[scopes.first[term] : scopes.first[term + 1]]
        used = _join(clique, bits, load, known, links, head, used)
        if used < 0:
            return OUT_OF_ROOM
    change_count = size
    while size > 0:
        for node in changed[:change_count]:
            if load[node] > limit + 1e-6:
                key[node] = 2 * TOO_WIDE - (load[node] * bias[node] if len(bias) else 0.0)
            else:
                fill = 0
                if fill_weight > 0:
                    for i in range(_living_neighbours(links, head, place, node, near)):
                        for j in range(i):
                            fill += 1 if known[_find(known, near[i], near[j])] < 0 else 0
                key[node] = priority[node] + fill_weight * (fill + load[node] / limit)
            sift(heap, place, key, size, node, place[node])
        node, size = heap[0], size - 1
        sift(heap, place, key, size, heap[size], np.int64(0))
        place[node] = -1
        change_count = _living_neighbours(links, head, place, node, changed)
        for neighbour in changed[:change_count]:
            load[neighbour] -= bits[node]
        if key[node] < TOO_WIDE:
            used = _join(changed[:change_count], bits, load, known, links, head, used)
            if used < 0:
                return OUT_OF_ROOM
            for i in range(change_count):
                members[first[done] + i] = changed[i]
            order[done], first[done + 1] = node, first[done] + change_count
            done += 1
        elif len(bias) == 0:
            return STUCK
    return done


@kernel
def _schedule(order: Ints, position: Ints, first: Ints, members: Ints, counts: Ints, plan: Plan) -> int:
    """Fill a plan in which each subtree is finished at once, and return the room that its messages need."""
    buckets = len(order)
    parent, subtree = np.empty(buckets, np.int64), np.zeros(buckets + 1, np.int64)
    for bucket in range(buckets):
        parent[bucket] = buckets
        for member in members[first[bucket] : first[bucket + 1]]:
            if position[member] >= 0:
                parent[bucket] = min(parent[bucket], position[member])
        subtree[bucket] += 1
        subtree[parent[bucket]] += subtree[bucket]
    visit, next_end = np.empty(buckets, np.int64), np.empty(buckets + 1, np.int64)
    side = np.zeros(buckets + 1, np.int64)
    next_end[buckets] = buckets
    for bucket in range(buckets - 1, -1, -1):
        next_end[bucket] = next_end[parent[bucket]] - 1
        next_end[parent[bucket]] -= subtree[bucket]
        visit[next_end[bucket]], side[bucket] = bucket, 1 - side[parent[bucket]]

    node, scope_first, scope, stride, size, address, _, _, _ = plan
    top, peak, received = np.zeros(2, np.int64), np.zeros(2, np.int64), np.zeros(buckets + 1, np.int64)
    end = 0
    for step in range(buckets):
        bucket, begin = visit[step], end
        # The next node to go is the slowest axis, so that its parent reads the message in long runs.
        for member in members[first[bucket] : first[bucket + 1]]:
            if position[member] >= 0:
                at = end
                while at > begin and position[scope[at - 1]] > position[member]:
                    scope[at], at = scope[at - 1], at - 1
                scope[at], end = member, end + 1
        entries = 1
        for axis in range(end - 1, begin - 1, -1):
            stride[axis], entries = entries, entries * counts[scope[axis]]
        stack = side[bucket]
        node[step], size[step], address[step], scope_first[step + 1] = order[bucket], entries, top[stack], end
        top[stack] += entries
        peak[stack] = max(peak[stack], top[stack])
        top[1 - stack] -= received[bucket]
        received[parent[bucket]] += entries
    for step in range(buckets):
        address[step] += peak[0] * side[visit[step]]
    return peak[0] + peak[1]
