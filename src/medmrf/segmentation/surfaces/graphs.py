"""Which control points the prior joins.

A shape map (Langs and Paragios, CVPR 2008) puts points that move together close together. LP-stability
clustering groups them there. Edges within a cluster hold local shape, and those between hold global shape.
"""

from typing import Literal, get_args

import numpy as np

from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.solvers.clustering import cluster

Graph = Literal["sparse", "complete", "random"]

# The walk over the control points reaches about so many in a step, and is watched after so many steps.
WALK_NEIGHBOURS, WALK_STEPS = 6, 2
# Each point joins so many of its own cluster, and one point in each of so many other clusters.
EDGES_WITHIN, EDGES_BETWEEN = 5, 2


def choose_edges(deviations: Floats, graph: Graph) -> tuple[Ints, Ints]:
    """Return the edges and each point's cluster, given how much each distance (K, K) varies between cases.

    The complete graph, and a random one as large as the sparse one, are there for comparison.
    """
    from scipy.spatial.distance import cdist

    if graph not in get_args(Graph):
        raise InputError(f"the graph must be one of {', '.join(get_args(Graph))}, not {graph!r}")
    places = shape_map(deviations)
    clustering = cluster(cdist(places, places))
    edges = np.argwhere(np.triu(_sparse_links(deviations, clustering.labels, clustering.exemplars), 1))
    if graph != "sparse":
        pairs = np.column_stack(np.triu_indices(len(deviations), 1))
        edges = pairs if graph == "complete" else np.random.default_rng(0).permutation(pairs)[: len(edges)]
    return edges, clustering.labels


def shape_map(deviations: Floats) -> Floats:
    """Return the diffusion map of a random walk that steps between points whose distance is steady."""
    variances = deviations**2 * (1 - np.eye(len(deviations)))
    widths = np.sqrt(np.sort(variances, axis=1)[:, min(WALK_NEIGHBOURS, len(variances) - 1)])
    affinities = np.exp(-variances / np.outer(widths, widths))
    roots = np.sqrt(affinities.sum(axis=1))
    rates, vectors = np.linalg.eigh(affinities / np.outer(roots, roots))
    return (vectors / roots[:, None] * rates**WALK_STEPS)[:, :-1]


def _sparse_links(deviations: Floats, clusters: Ints, exemplars: Ints) -> Bools:
    """Join each point to its steadiest partners and to its exemplar, and the exemplars to each other."""
    links = np.zeros(deviations.shape, bool)
    for point, own in enumerate(clusters):
        partners = np.argsort(deviations[point], kind="stable")
        partners = partners[partners != point]
        within, outside = partners[clusters[partners] == own], partners[clusters[partners] != own]
        steadiest_of_each = np.sort(np.unique(clusters[outside], return_index=True)[1])
        links[
            point, [*within[:EDGES_WITHIN], *outside[steadiest_of_each[:EDGES_BETWEEN]], exemplars[own]]
        ] = True
    links[np.ix_(exemplars, exemplars)] = True
    return links | links.T
