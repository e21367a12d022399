"""Compressed adjacency lists, which every max-flow on the same edges shares."""

from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Ints
from medmrf.runtime.kernels import kernel

# Unsigned, so that Numba adds no test for a negative index.
INDEX = np.uint32


class Graph(NamedTuple):
    """Edge e is two arcs: 2e leaves its first node, and 2e + 1 its second. `arc ^ 1` is the way back."""

    tails: Ints  # the node that each arc leaves
    first: Ints  # node p owns the slots from first[p] up to first[p + 1]
    arcs: Ints  # the arc in each slot
    heads: Ints  # the node that the arc in each slot enters


def graph_of(ends: Ints, node_count: int) -> Graph:
    """Index checked edges, which are int32 of shape (edges, 2), by their nodes."""
    tails = ends.reshape(-1).view(INDEX)
    first = np.zeros(node_count + 2, INDEX)
    graph = Graph(tails, first[:-1], np.empty_like(tails), np.empty_like(tails))
    _sort_arcs(tails, first, graph.arcs, graph.heads)
    return graph


@kernel
def _sort_arcs(tails: Ints, first: Ints, arcs: Ints, heads: Ints) -> None:
    # Counted two places on, so that filling the slots moves each count to where it belongs.
    for tail in tails:
        first[tail + 2] += 1
    for node in range(2, len(first)):
        first[node] += first[node - 1]
    for arc in range(len(tails)):
        slot = first[tails[arc] + 1]
        first[tails[arc] + 1] = slot + 1
        arcs[slot], heads[slot] = arc, tails[arc ^ 1]
