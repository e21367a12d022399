"""The shape prior of Besbes, Komodakis, Langs and Paragios (CVPR 2009).

An edge between control points p and q costs -log Pr(d_pq), where d_pq is their distance divided by
the shape's mean distance. The prior therefore ignores position, rotation and scale.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.surfaces.graphs import Graph, choose_edges

# Before any case is seen, a distance is taken to vary by this share of itself plus this share of the mean.
GUESSED_SHARE, GUESSED_FLOOR = 0.1, 0.03
# That guess counts for as much as this many cases.
GUESSED_CASES = 2.0
# Student's t with so few degrees of freedom lets a diseased organ break a few edges.
DEGREES_OF_FREEDOM = 4.0


@dataclass(frozen=True, eq=False)
class DistancePrior:
    """The mean and deviation of each edge's normalised distance, and each control point's cluster."""

    edges: Ints
    means: Floats
    deviations: Floats
    clusters: Ints

    @classmethod
    def learnt(cls, mean: Floats, shapes: Floats, graph: Graph = "sparse") -> Self:
        """Learn from control points (cases, K, 3), NaN where unknown, and from their mean shape (K, 3)."""
        usual = _distances(mean)
        usual /= usual.mean()
        distances = np.array([_distances(shape) for shape in shapes])
        known = np.isfinite(distances)
        distances = np.where(known, distances, 0)
        # Dividing by the usual sum over the same pairs keeps the scale where a structure is missing.
        distances *= ((known * usual).sum(axis=(1, 2)) / distances.sum(axis=(1, 2)))[:, None, None]
        counts = known.sum(axis=0)
        means = np.where(counts > 0, distances.sum(axis=0) / np.maximum(counts, 1), usual)
        scatter = (known * (distances - means) ** 2).sum(axis=0)
        guess = GUESSED_CASES * (GUESSED_SHARE * means + GUESSED_FLOOR) ** 2
        deviations = np.sqrt((scatter + guess) / (np.maximum(counts - 1, 0) + GUESSED_CASES))
        edges, clusters = choose_edges(deviations, graph)
        return cls(edges, means[*edges.T], deviations[*edges.T], clusters)

    def tables(self, points: Floats, moves: Floats) -> Floats:
        """Return each edge's cost (E, L, L) when each of its ends makes one of L moves.

        The normalising scale is not pairwise, so it is frozen at that of `points`.
        """
        scale = _distances(points).mean()
        spans = ((points[self.edges[:, 1]] - points[self.edges[:, 0]]) / scale).astype(np.float32)
        changes = ((moves - moves[:, None]).reshape(-1, 3) / scale).astype(np.float32)
        squares = (spans**2).sum(axis=1)[:, None] + 2 * spans @ changes.T + (changes**2).sum(axis=1)
        means, deviations = (
            self.means.astype(np.float32)[:, None],
            self.deviations.astype(np.float32)[:, None],
        )
        scores = (np.sqrt(np.maximum(squares, 0)) - means) / deviations
        costs = (DEGREES_OF_FREEDOM + 1) / 2 * np.log(1 + scores**2 / DEGREES_OF_FREEDOM)
        return costs.reshape(-1, len(moves), len(moves))

    def strains(self, points: Floats) -> Floats:
        """Return the mean cost of each control point's edges. Ordinary shapes have about 0.5."""
        costs, ends = self.tables(points, np.zeros((1, 3))).ravel(), self.edges.ravel()
        return np.bincount(ends, np.repeat(costs, 2), len(points)) / np.bincount(
            ends, None, len(points)
        ).clip(1)


def _distances(points: Floats) -> Floats:
    from scipy.spatial.distance import cdist

    return cdist(points, points)
