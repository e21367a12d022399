import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation

from medmrf.segmentation.surfaces.fitting.distances import DistancePrior
from medmrf.segmentation.surfaces.fitting.graphs import GraphSettings

GROUPS = np.repeat(np.arange(4), 10)


@pytest.fixture(scope="module")
def shapes():
    """Four rigid groups of points that move apart from each other."""
    random = np.random.default_rng(0)
    usual = 10 * np.eye(4, 3)[GROUPS] + random.normal(size=(40, 3))
    return usual + random.normal(0, 1.5, (30, 4, 3))[:, GROUPS]


@pytest.fixture(scope="module")
def prior(shapes):
    return DistancePrior.learnt(shapes.mean(axis=0), shapes)


def test_points_that_move_together_are_clustered_and_the_graph_is_sparse_but_whole(prior):
    assert all(len(set(GROUPS[prior.clusters == cluster])) == 1 for cluster in set(prior.clusters))
    assert len(set(prior.clusters)) <= 12 and len(prior.edges) < 7 * 40
    assert connected_components(coo_array((prior.means, prior.edges.T), (40, 40)), directed=False)[0] == 1


def test_the_other_graphs_have_their_sizes(shapes, prior):
    complete, random = (
        DistancePrior.learnt(shapes[0], shapes, GraphSettings(graph)) for graph in ("complete", "random")
    )
    assert len(complete.edges) == 40 * 39 // 2
    assert len(np.unique(random.edges, axis=0)) == len(prior.edges)


def test_the_prior_ignores_pose_but_not_shape(shapes, prior):
    posed = 3 * Rotation.from_rotvec([1, 2, 0.5]).apply(shapes[0]) + 50
    assert np.allclose(prior.strains(posed), prior.strains(shapes[0]), atol=1e-4)
    posed[7] += 40
    assert prior.strains(posed).argmax() == 7


def test_tables_price_each_pair_of_moves(shapes, prior):
    points, moves = shapes[0], np.random.default_rng(1).normal(size=(3, 3))
    scale = np.linalg.norm(points[:, None] - points, axis=-1).mean()
    tables = prior.tables(points, moves)
    for edge, a, b in np.ndindex(20, 3, 3):
        first, second = points[prior.edges[edge]] + moves[[a, b]]
        score = (np.linalg.norm(second - first) / scale - prior.means[edge]) / prior.deviations[edge]
        assert tables[edge, a, b] == pytest.approx(2.5 * np.log(1 + score**2 / 4), abs=1e-3)
