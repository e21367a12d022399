import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_flow

from medmrf.mrf.grids import Lattice
from medmrf.runtime.errors import InputError
from medmrf.solvers.graphcut.maxflow import MaxFlowSettings, max_flow

TREES, PUSH_RELABEL = MaxFlowSettings(least_tree_work=1e6), MaxFlowSettings(0, 0, discharges_a_node=0.2)
each_algorithm = pytest.mark.parametrize("algorithm", [TREES, PUSH_RELABEL], ids=["trees", "push-relabel"])


def scipy_value(edges, forward, backward, source, sink):
    count = len(source)
    nodes = np.arange(count)
    rows = np.concatenate([edges[:, 0], edges[:, 1], np.full(count, count), nodes])
    columns = np.concatenate([edges[:, 1], edges[:, 0], nodes, np.full(count, count + 1)])
    capacities = np.concatenate([forward, backward, source, sink]).astype(np.int32)
    graph = coo_array((capacities, (rows, columns)), (count + 2, count + 2)).tocsr()
    return maximum_flow(graph, count, count + 1).flow_value


@each_algorithm
@settings(max_examples=150)
@given(seed=st.integers(0, 10**6))
def test_finds_the_smallest_of_the_cheapest_cuts(algorithm, seed):
    random = np.random.default_rng(seed)
    count = random.integers(1, 8)
    edges = random.integers(count, size=(random.integers(15), 2))
    edges = edges[edges[:, 0] != edges[:, 1]]
    amounts = {"a": [0, 1, 2, 3.5, np.inf], "p": [0.3, 0.22, 0.22, 0.22, 0.04]}
    forward, backward = random.choice(size=(2, len(edges)), **amounts)
    source, sink = random.choice(size=(2, count), **amounts)

    def capacity(side):
        first, second = side[edges].T
        across = forward[first & ~second].sum() + backward[second & ~first].sum()
        return source[~side].sum() + sink[side].sum() + across

    best = min(map(np.array, itertools.product([False, True], repeat=count)), key=capacity)
    cut = max_flow(edges, forward, source, sink, reverse_capacities=backward, settings=algorithm)
    assert cut.value == capacity(best)
    assert cut.value == np.inf or np.array_equal(cut.source_side, best)


@each_algorithm
@pytest.mark.parametrize("shape", [(300,), (1, 40), (37, 61), (9, 14, 11)])
@pytest.mark.parametrize("scale", [1, 0.1])
def test_agrees_with_scipy_from_nothing_and_from_an_earlier_flow(shape, scale, algorithm):
    random, lattice, cut = np.random.default_rng(0), Lattice(shape), None
    for strength in 3, 40, 15:
        forward, backward = random.integers(strength, size=(2, len(lattice.edges)))
        source, sink = random.integers(20, size=(2, lattice.node_count))
        network = lattice.edges, scale * forward, scale * source, scale * sink
        expected = pytest.approx(scale * scipy_value(lattice.edges, forward, backward, source, sink), 1e-12)
        assert max_flow(*network, reverse_capacities=scale * backward, settings=algorithm).value == expected
        cut = max_flow(*network, reverse_capacities=scale * backward, start=cut, settings=algorithm)
        assert cut.value == expected


@pytest.mark.parametrize("strength", [1e6, np.inf])
def test_both_algorithms_cut_the_same_ball_out_between_seeds(strength):
    lattice = Lattice((18, 21, 24))
    radius = np.linalg.norm(np.indices(lattice.shape) - 9.0, axis=0)
    image = (radius < 6) + np.random.default_rng(0).normal(0, 0.05, radius.shape)
    seeds = [np.where(region, strength, 0).ravel() for region in (radius < 2, radius > 18)]
    network = lattice.edges, lattice.contrast_weights(image, 0.2), *seeds
    copies = [array.copy() for array in network]
    cuts = [max_flow(*network, settings=settings) for settings in (TREES, PUSH_RELABEL, MaxFlowSettings())]
    for cut in cuts:
        assert np.array_equal(cut.source_side, radius.ravel() < 6)
    assert all(map(np.array_equal, network, copies))


def test_a_network_may_be_empty():
    assert max_flow([], [], [], []).value == 0


def test_seeds_of_infinite_capacity_are_parted_at_the_weakest_edge():
    cut = max_flow([[0, 1], [1, 2], [2, 3]], [5, 2, 4], [np.inf, 0, 0, 0], [0, 0, 0, np.inf])
    assert (cut.value, cut.source_side.tolist()) == (2, [True, True, False, False])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"edges": [[0, 2]]}, "node 2"),
        ({"capacities": -1}, "negative"),
        ({"capacities": [1, 2]}, "capacities has shape"),
        ({"sink": [0, np.nan]}, "sink holds NaN"),
        ({"source": 1}, "one capacity for each node"),
        ({"start": "cut"}, "start must be"),
    ],
)
def test_bad_networks_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        max_flow(**{"edges": [[0, 1]], "capacities": 1, "source": [1, 0], "sink": [0, 1]} | change)
