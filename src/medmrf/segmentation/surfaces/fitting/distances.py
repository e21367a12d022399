"""The shape prior of Besbes, Komodakis, Langs and Paragios (CVPR 2009).

An edge between control points p and q costs -log Pr(d_pq), where d_pq is their distance divided by
the shape's mean distance. The prior therefore ignores position, rotation and scale.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.surfaces.fitting.graphs import GraphSettings, choose_edges


@dataclass(frozen=True, eq=False)
class DistancePrior:
    """The mean and deviation of each edge's normalised distance, and each control point's cluster."""

    edges: Ints
    means: Floats
    deviations: Floats
    clusters: Ints
    degrees_of_freedom: float = 4.0  # of Student's t: so few let a diseased organ break some edges

    @classmethod
    def learnt(cls, mean: Floats, shapes: Floats, settings: GraphSettings = GraphSettings()) -> Self:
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
        guess = settings.guessed_cases * (settings.guessed_share * means + settings.guessed_floor) ** 2
        deviations = np.sqrt((scatter + guess) / (np.maximum(counts - 1, 0) + settings.guessed_cases))
        edges, clusters = choose_edges(deviations, settings)
        return cls(edges, means[*edges.T], deviations[*edges.T], clusters)

    def tables(self, points: Floats, moves: Floats) -> Floats:
        """Return each edge's cost (E, L, L) when each of its ends makes one of L moves.

        The normalising scale is not pairwise, so it is frozen at that of `points`.
        """
        scale = _distances(points).mean()
        spans = ((points[self.edges[:, 1]] - points[self.edges[:, 0]]) / scale).astype(np.float32)
        changes = ((moves - moves[:, None]).reshape(-1, 3) / scale).astype(np.float32)
        squares = (spans**2).sum(axis=1)[:, None] + 2 * spans @ changes.T + (changes**2).sum(axis=1)
        means, deviations = np.array([self.means, self.deviations], np.float32)[..., None]
        scores = (np.sqrt(np.maximum(squares, 0)) - means) / deviations
        costs = (self.degrees_of_freedom + 1) / 2 * np.log(1 + scores**2 / self.degrees_of_freedom)
        return costs.reshape(-1, len(moves), len(moves))

    def strains(self, points: Floats) -> Floats:
        """Return the mean cost of each control point's edges. Ordinary shapes have about 0.5."""
        costs, ends = self.tables(points, np.zeros((1, 3))).ravel(), self.edges.ravel()
        counts = np.bincount(ends, None, len(points)).clip(1)
        return np.bincount(ends, np.repeat(costs, 2), len(points)) / counts


def _distances(points: Floats) -> Floats:
    from scipy.spatial.distance import cdist

    return cdist(points, points)
