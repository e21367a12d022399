"""Maximum flow and minimum cut between a source and a sink.

Problem: the cut of least capacity, which equals the greatest flow.
Invariant: the flow stays within the capacities, and what it leaves over at a node stands for the terminals.
Once no source reaches a sink, the nodes that the sources reach are the smallest side of a minimum cut.
Paper: Boykov and Kolmogorov, PAMI 2004.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from medmrf.mrf.checks import as_costs
from medmrf.mrf.pairwise import checked_ends
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError
from medmrf.solvers.graphcut.boykov_kolmogorov import new_search, source_side
from medmrf.solvers.graphcut.network import INDEX, Network, graph_of


@dataclass(frozen=True, eq=False)
class Cut:
    """A minimum cut. As the `start` of `max_flow`, it lends its flow.

    Attributes
    ----------
    value : float
        Its capacity, which is the maximum flow.
    source_side : ndarray of bool, (nodes,)
        The fewest nodes that a minimum cut leaves with the source.
    """

    value: float
    source_side: Bools = field(repr=False)
    # Along each edge, but not conserved at the nodes: what is left over there stands for the terminals.
    _flow: Floats = field(repr=False)


def max_flow(
    edges: ArrayLike,
    capacities: ArrayLike,
    source: ArrayLike,
    sink: ArrayLike,
    *,
    reverse_capacities: ArrayLike | None = None,
    start: Cut | None = None,
) -> Cut:
    """Find the set S of nodes that minimises Σ_{i∉S} source[i] + Σ_{i∈S} sink[i] + Σ_{i∈S, j∉S} c(i → j).

    That is the cheapest cut between two terminals which are not among the nodes. A capacity is zero or
    more, and may be infinite.

    Parameters
    ----------
    edges : array_like of int, (edges, 2)
        The two nodes of each edge.
    capacities : float or array_like, (edges,)
        What each edge carries from its first node to its second.
    source, sink : array_like, (nodes,)
        The capacity of each node's link to that terminal.
    reverse_capacities : float or array_like, (edges,), optional
        What each edge carries back. By default the same.
    start : Cut, optional
        The cut of a network with the same edges, whose flow is reused.

    Returns
    -------
    Cut
        The set S, and the capacity of its cut.

    References
    ----------
    Boykov and Kolmogorov, PAMI 2004.

    Examples
    --------
    >>> cut = medmrf.max_flow([(0, 1)], capacities=[2.0], source=[3.0, 0.0], sink=[0.0, 5.0])
    >>> cut.value, cut.source_side.tolist()
    (2.0, [True, False])
    """
    source = as_costs(source, "source")
    if source.ndim != 1:
        raise InputError(f"source must have one capacity for each node, not the shape {source.shape}")
    nodes = np.arange(len(source), dtype=INDEX)
    ends = checked_ends(edges, len(nodes))
    backward = capacities if reverse_capacities is None else reverse_capacities
    links = _capacities(source, len(nodes), "source"), _capacities(sink, len(nodes), "sink")
    limits = np.empty((len(ends), 2))
    limits[:, 0] = _capacities(capacities, len(ends), "capacities")
    limits[:, 1] = _capacities(backward, len(ends), "reverse_capacities")
    if start is not None and not (isinstance(start, Cut) and len(start._flow) == len(ends)):
        raise InputError(f"start must be the Cut of a network with the same {len(ends)} edges")

    # A source must have a finite amount to send; more than any finite cut lets through is as good.
    plenty = 2 * sum(part.sum(where=part < math.inf) for part in (*links, limits)) or 1.0
    network = Network(limits.ravel(), np.zeros(len(ends)), links[1].copy(), np.minimum(links[0], plenty))
    if start is not None:
        np.clip(start._flow, -limits[:, 1], limits[:, 0], out=network.flow)
        network.height[:] += np.bincount(ends[:, 0], network.flow, len(nodes))
        network.height[:] -= np.bincount(ends[:, 1], network.flow, len(nodes))
    side = np.zeros(len(nodes), bool)
    side[source_side(graph_of(ends, len(nodes)), network, new_search(len(nodes)), nodes)] = True
    is_cut = side[ends] > side[ends[:, ::-1]]
    value = links[0][~side].sum() + links[1][side].sum() + limits[is_cut].sum()
    return Cut(float(value), side, network.flow)


def _capacities(values: ArrayLike, count: int, name: str) -> Floats:
    capacities = as_costs(values, name)
    if capacities.shape not in ((), (count,)):
        raise InputError(f"{name} has shape {capacities.shape}, but {(count,)} is needed")
    if capacities.min(initial=0.0) < 0:
        raise InputError(f"{name} holds a negative capacity")
    return np.broadcast_to(capacities, (count,))
