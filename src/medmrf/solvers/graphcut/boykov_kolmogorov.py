"""Max-flow by search trees that outlive each augmentation (Boykov and Kolmogorov, PAMI 2004).

Trees grow from the sources only, as in FastPD, so the work is confined to the surroundings of the
nodes that have something to send, however large the graph is. Any flow within the limits may be the
start. Once no node is active, the trees hold the smallest source side of a minimum cut.

A caller plants all sources first, calls `advance` while `is_active`, and collects the cut with `harvest`.
"""

from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Bools, Ints
from medmrf.runtime.kernels import borrowing_kernel, borrowing_step
from medmrf.solvers.graphcut.network import INDEX, Graph, Network, carry, drain, lower, push, residual

# A node's role. From ORPHAN on, it is in a tree.
UNSEEN, FREE, ORPHAN, CHILD, ROOT = range(5)
# Places in `counts`. The roots are the first PLANTED of the SEEN nodes, and WOKEN of them have had
# their turn in the queue. WORK counts the arcs looked at, roughly.
FRONT, BACK, SEEN, PLANTED, WOKEN, CLOCK, WORK = range(7)
# A kernel returns after this much work, about a twentieth of a second, to let Ctrl-C through.
WORK_PER_CALL = 5_000_000
# Sweeps carry excess in bulk, at most so many times, while one node in so many has some and as many lose it.
_MOST_SWEEPS, _SWEEP_RATIO = 4, 16
# Nodes swept together and roots searched from together: few enough for what they touch to stay in the cache.
_SLAB, _BATCH = 1 << 16, 128
_NO_DEPTH = 2**31


class SearchTrees(NamedTuple):
    role: Ints
    parent: Ints
    link: Ints  # the arc from the parent
    depth: Ints  # the distance from the root, as it was at the time in `stamp`
    stamp: Ints
    is_queued: Bools
    queue: Ints  # a ring of the active nodes
    orphans: Ints  # another ring
    seen: Ints  # every node that has been in a tree
    counts: Ints


def new_search(node_count: int) -> SearchTrees:
    ring = 1 << node_count.bit_length()
    # One block is large enough for huge pages. Small ones fault at nearly every scattered first touch.
    block = np.empty(6 * node_count + 2 * ring, INDEX)
    parent, link, depth, seen = block[2 * node_count : 6 * node_count].reshape(4, node_count)
    queue, orphans = block[6 * node_count :].reshape(2, ring)
    return SearchTrees(
        role=np.zeros(node_count, np.uint8),
        parent=parent,
        link=link,
        depth=depth,
        stamp=block[: 2 * node_count].view(np.int64),
        is_queued=np.zeros(node_count, np.bool_),
        queue=queue,
        orphans=orphans,
        seen=seen,
        counts=np.zeros(WORK + 1, np.int64),
    )


def source_side(graph: Graph, network: Network, search: SearchTrees, nodes: Ints) -> Ints:
    """Maximise the flow among `nodes`, and return those that the sources still reach."""
    plant_all(graph, network, search, nodes, True)
    while (count := grow(graph, network, search, WORK_PER_CALL)) < 0:
        pass
    return search.seen[:count].copy()


@borrowing_kernel
def grow(graph: Graph, network: Network, search: SearchTrees, most_work: int) -> int:
    """Go on for a while. Return the size of the harvest, or -1 if the search is not over."""
    search.counts[WORK] = 0
    while is_active(search) and search.counts[WORK] < most_work:
        advance(graph, network, search)
    return -1 if is_active(search) else harvest(search)


@borrowing_step
def is_active(search: SearchTrees) -> bool:
    return search.counts[FRONT] != search.counts[BACK] or search.counts[WOKEN] != search.counts[PLANTED]


@borrowing_step
def _in_tree(search: SearchTrees, node: int) -> bool:
    return search.role[node] >= ORPHAN


@borrowing_step
def harvest(search: SearchTrees) -> int:
    """Clear the trees, leave their nodes at the start of `seen`, and return how many there are."""
    count = 0
    for node in search.seen[: search.counts[SEEN]]:
        search.seen[INDEX(count)] = node
        count += _in_tree(search, node)
        search.role[node] = UNSEEN
    for place in range(WOKEN + 1):
        search.counts[place] = 0
    return count


@borrowing_kernel
def plant_all(graph: Graph, network: Network, search: SearchTrees, nodes: Ints, sweeps: bool) -> None:
    """Plant the sources among ascending `nodes`, once any sweeps have merged the many small ones."""
    for first in range(0, len(nodes) * sweeps, _SLAB):
        slab, before = nodes[first : first + _SLAB], 2 * _SLAB
        for sweep in range(_MOST_SWEEPS):
            count = carry(graph, network, slab, sweep)
            if count * _SWEEP_RATIO < len(slab) or (before - count) * _SWEEP_RATIO < count:
                break
            before = count
    for node in nodes:
        if network.height[node] < network.level[node]:
            plant(graph, network, search, node)
    search.counts[WORK] += _MOST_SWEEPS * len(nodes)


@borrowing_step
def plant(graph: Graph, network: Network, search: SearchTrees, node: int) -> None:
    """Make a source the root of a tree, unless its neighbours can take all that it has."""
    if drain(graph, network, node) > 0:
        _see(search, node)
        search.counts[PLANTED] += 1
        search.role[node], search.depth[node], search.stamp[node] = ROOT, 0, search.counts[CLOCK]


@borrowing_step
def advance(graph: Graph, network: Network, search: SearchTrees) -> None:
    """Fill the sinks beside the next active node, then take its free neighbours into its tree."""
    if search.counts[FRONT] == search.counts[BACK]:
        woken = search.counts[WOKEN]
        search.counts[WOKEN] = min(woken + _BATCH, search.counts[PLANTED])
        for root in search.seen[woken : search.counts[WOKEN]]:
            _activate(search, root)
    node = search.queue[INDEX(search.counts[FRONT] & (len(search.queue) - 1))]
    search.counts[FRONT] += 1
    search.is_queued[node] = False
    if not _in_tree(search, node):
        return
    first, last = graph.first[node], graph.first[node + 1]
    search.counts[WORK] += last - first
    for slot in range(first, last):
        arc, other = graph.arcs[slot], graph.heads[slot]
        while network.height[other] > network.level[other] and residual(network, arc) > 0:
            _adopt(graph, network, search, _augment(network, search, node, arc, other))
            if not _in_tree(search, node):
                return
    for slot in range(first, last):
        arc, other = graph.arcs[slot], graph.heads[slot]
        if not _in_tree(search, other) and residual(network, arc) > 0:
            _see(search, other)
            _activate(search, other)
            _attach(search, other, node, arc, search.depth[node] + 1, search.stamp[node])


@borrowing_step
def _activate(search: SearchTrees, node: int) -> None:
    if not search.is_queued[node]:
        search.is_queued[node] = True
        search.queue[INDEX(search.counts[BACK] & (len(search.queue) - 1))] = node
        search.counts[BACK] += 1


@borrowing_step
def _see(search: SearchTrees, node: int) -> None:
    if search.role[node] == UNSEEN:
        search.seen[INDEX(search.counts[SEEN])] = node
        search.counts[SEEN] += 1


@borrowing_step
def _attach(search: SearchTrees, node: int, parent: int, link: int, depth: int, stamp: int) -> None:
    search.role[node], search.parent[node], search.link[node] = CHILD, parent, link
    search.depth[node], search.stamp[node] = depth, stamp


@borrowing_step
def _augment(network: Network, search: SearchTrees, leaf: int, last_arc: int, sink: int) -> int:
    """Send all that fits from the root of `leaf` to the sink, and return the number of orphans."""
    amount = min(residual(network, last_arc), network.height[sink] - network.level[sink])
    root = leaf
    while search.role[root] == CHILD:
        amount = min(amount, residual(network, search.link[root]))
        root = search.parent[root]
        search.counts[WORK] += 1
    excess = network.level[root] - network.height[root]
    amount = min(amount, excess)
    push(network, last_arc, amount)
    lower(network, sink, amount)
    network.height[root] = network.level[root] - (excess - amount)
    count, node = 0, leaf
    while node != root:
        if push(network, search.link[node], amount):
            search.role[node], search.orphans[count] = ORPHAN, node
            count += 1
        node = search.parent[node]
    if network.height[root] >= network.level[root]:
        search.role[root], search.orphans[count] = ORPHAN, root
        count += 1
    # Orphans near the root go first, since the others may then hang on to them.
    for place in range(count // 2):
        mirror = count - 1 - place
        search.orphans[place], search.orphans[mirror] = search.orphans[mirror], search.orphans[place]
    return count


@borrowing_step
def _adopt(graph: Graph, network: Network, search: SearchTrees, count: int) -> None:
    """Give each orphan the parent nearest to a root, or else free it and orphan its children."""
    search.counts[CLOCK] += 1
    now, ring, done = search.counts[CLOCK], len(search.orphans) - 1, 0
    while done < count:
        node = search.orphans[INDEX(done & ring)]
        done += 1
        first, last = graph.first[node], graph.first[node + 1]
        search.counts[WORK] += last - first
        least, best = _NO_DEPTH, first
        for slot in range(first, last):
            other = graph.heads[slot]
            if search.role[other] >= CHILD and residual(network, INDEX(graph.arcs[slot] ^ 1)) > 0:
                depth = _depth(search, other, now)
                if depth < least:
                    least, best = depth, slot
        if least < _NO_DEPTH:
            _attach(search, node, graph.heads[best], INDEX(graph.arcs[best] ^ 1), least + 1, now)
            continue
        search.role[node] = FREE
        for slot in range(first, last):
            other = graph.heads[slot]
            if _in_tree(search, other):
                if residual(network, INDEX(graph.arcs[slot] ^ 1)) > 0:
                    _activate(search, other)
                if search.role[other] == CHILD and search.parent[other] == node:
                    search.role[other], search.orphans[INDEX(count & ring)] = ORPHAN, other
                    count += 1


@borrowing_step
def _depth(search: SearchTrees, node: int, now: int) -> int:
    """Measure the way to the root, if there still is one, and note the depths along it."""
    steps, above = 0, node
    while search.stamp[above] != now and search.role[above] == CHILD:
        above = search.parent[above]
        steps += 1
    search.counts[WORK] += steps
    if search.role[above] < CHILD:
        return _NO_DEPTH
    depth = search.depth[above] + steps
    for step in range(steps):
        search.depth[node], search.stamp[node] = depth - step, now
        node = search.parent[node]
    return depth
