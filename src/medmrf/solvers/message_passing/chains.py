"""Splitting any graph into chains that share nodes but no edges.

Edges between consecutive nodes form runs: the contours of a part model, or the rows of a grid. At each node,
a chain goes straight on if it can, which gives a grid's rows and columns. Otherwise it keeps within its run,
or keeps to edges between runs, which gives zippers between neighbouring organs. A ring is cut in two halves.
"""

from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Bools, Ints
from medmrf.runtime.kernels import borrowing_kernel


class Chains(NamedTuple):
    """Each chain has its own copies of the nodes on it. A node with no edge is a chain by itself."""

    nodes: Ints  # what each copy stands for, chain after chain
    bounds: Ints  # (chains + 1): where each chain's copies begin
    ends: Ints  # (edges, 2): the copies that each edge joins


def split_into_chains(ends: Ints, node_count: int) -> Chains:
    owners = ends.ravel()
    steps, is_first = np.empty(len(ends), np.int64), np.zeros(len(ends), bool)
    is_walked, last_chains = np.zeros(len(ends), bool), np.full(node_count, -1)
    _walk(owners, _continuations(ends, node_count), is_walked, last_chains, steps, is_first)
    tails = np.arange(len(steps)) + np.cumsum(is_first) - 1
    copies = np.empty_like(owners)
    copies[steps], copies[steps ^ 1] = tails, tails + 1
    nodes = np.empty(len(steps) + is_first.sum(), np.int64)
    nodes[copies] = owners
    loners = np.flatnonzero(last_chains < 0)
    bounds = np.concatenate([tails[is_first], len(nodes) + np.arange(len(loners) + 1)])
    return Chains(np.concatenate([nodes, loners]), bounds, copies.reshape(-1, 2))


def _continuations(ends: Ints, node_count: int) -> Ints:
    """Pair the links at each node: a chain that arrives by one leaves by the other. -1 ends a chain."""
    owners, others = ends.ravel().astype(np.int64), ends[:, ::-1].ravel()
    jumps = others - owners
    follows = np.zeros(node_count, bool)
    follows[others[jumps == 1]] = True
    runs = np.cumsum(~follows)
    groups = 2 * owners + (runs[owners] != runs[others])
    links = np.argsort(
        groups.view(np.uint64) << 32 | (2 * np.abs(jumps) - (jumps < 0)).view(np.uint64), kind="stable"
    )
    partners = np.full(len(links), -1)
    is_straight = (np.diff(groups[links]) == 0) & (jumps[links[:-1]] == -jumps[links[1:]])
    _pair(partners, links, is_straight)
    links = links[partners[links] < 0]
    is_even = (np.arange(len(links)) - np.searchsorted(groups[links], groups[links])) % 2 == 0
    _pair(partners, links, (np.diff(groups[links]) == 0) & is_even[:-1])
    return partners


def _pair(partners: Ints, links: Ints, with_next: Bools) -> None:
    first, second = links[:-1][with_next], links[1:][with_next]
    partners[first], partners[second] = second, first


@borrowing_kernel
def _walk(
    owners: Ints, partners: Ints, is_walked: Bools, last_chains: Ints, steps: Ints, is_first: Bools
) -> None:
    """List the link that each step leaves by. Trails with an end are walked first, and then the rings."""
    count = chain = 0
    for rings in range(2):
        for start in range(len(owners)):
            if is_walked[start >> 1] or (partners[start] >= 0 and not rings):
                continue
            began, link = count, start
            while link >= 0 and not is_walked[link >> 1]:
                steps[count], is_walked[link >> 1] = link, True
                count, link = count + 1, partners[link ^ 1]
            halfway = (began + count) // 2 if rings else began
            for step in range(began, count):
                # A chain must not meet itself, or its copies of a node could disagree unnoticed.
                if step in (began, halfway) or last_chains[owners[steps[step] ^ 1]] == chain:
                    is_first[step], chain = True, chain + 1
                last_chains[owners[steps[step]]] = last_chains[owners[steps[step] ^ 1]] = chain
