"""Which control points the prior joins.

A shape map (Langs and Paragios, CVPR 2008) puts points that move together close together. LP-stability
clustering groups them there. Edges within a cluster hold local shape, and those between hold global shape.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.solvers.clustering import cluster

Graph = Literal["sparse", "complete", "random"]


@dataclass(frozen=True)
class GraphSettings:
    """The complete graph, and a random one as large as the sparse one, are there for comparison."""

    graph: Graph = "sparse"
    walk_neighbours: int = 6  # the walk over the control points reaches about so many in a step,
    walk_steps: int = 2  # and is watched after so many steps
    edges_within: int = 5  # from each point into its own cluster
    edges_between: int = 2  # and to one point in each of so many others
    guessed_share: float = 0.1  # before any case, a distance is taken to vary by this share of itself,
    guessed_floor: float = 0.03  # plus this share of the mean distance
    guessed_cases: float = 2.0  # what that guess counts for


def choose_edges(deviations: Floats, settings: GraphSettings) -> tuple[Ints, Ints]:
    """Return the edges and each point's cluster, given how much each distance (K, K) varies between cases."""
    from scipy.spatial.distance import cdist

    places = shape_map(deviations, settings)
    clustering = cluster(cdist(places, places))
    links = _sparse_links(deviations, clustering.labels, clustering.exemplars, settings)
    edges = np.argwhere(np.triu(links, 1))
    if settings.graph != "sparse":
        pairs = np.column_stack(np.triu_indices(len(deviations), 1))
        is_complete = settings.graph == "complete"
        edges = pairs if is_complete else np.random.default_rng(0).permutation(pairs)[: len(edges)]
    return edges, clustering.labels


def shape_map(deviations: Floats, settings: GraphSettings) -> Floats:
    """Return the diffusion map of a random walk that steps between points whose distance is steady."""
    variances = deviations**2 * (1 - np.eye(len(deviations)))
    widths = np.sqrt(np.sort(variances, axis=1)[:, min(settings.walk_neighbours, len(variances) - 1)])
    affinities = np.exp(-variances / np.outer(widths, widths))
    roots = np.sqrt(affinities.sum(axis=1))
    rates, vectors = np.linalg.eigh(affinities / np.outer(roots, roots))
    return (vectors / roots[:, None] * rates**settings.walk_steps)[:, :-1]


def _sparse_links(deviations: Floats, clusters: Ints, exemplars: Ints, settings: GraphSettings) -> Bools:
    """Join each point to its steadiest partners and to its exemplar, and the exemplars to each other."""
    links = np.zeros(deviations.shape, bool)
    for point, own in enumerate(clusters):
        partners = np.argsort(deviations[point], kind="stable")
        partners = partners[partners != point]
        within, outside = partners[clusters[partners] == own], partners[clusters[partners] != own]
        steadiest_of_each = np.sort(np.unique(clusters[outside], return_index=True)[1])
        others = outside[steadiest_of_each[: settings.edges_between]]
        links[point, [*within[: settings.edges_within], *others, exemplars[own]]] = True
    links[np.ix_(exemplars, exemplars)] = True
    return links | links.T
