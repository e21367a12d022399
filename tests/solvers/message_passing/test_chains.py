import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from medmrf.solvers.message_passing.chains import split_into_chains
from tests.solvers.pairwise_models import grid_edges


def chains_of(edges, node_count):
    chains = split_into_chains(np.array(edges, np.int32).reshape(-1, 2), node_count)
    return [chain.tolist() for chain in np.split(chains.nodes, chains.bounds[1:-1])]


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)).filter(lambda edge: edge[0] != edge[1])))
def test_simple_chains_hold_each_edge_once_and_every_node(edges):
    ends = np.array(edges, np.int32).reshape(-1, 2)
    chains = split_into_chains(ends, 9)
    np.testing.assert_array_equal(chains.nodes[chains.ends], ends)
    steps = [(copy - 1, copy) for copy in range(len(chains.nodes)) if copy not in chains.bounds]
    assert sorted(map(tuple, np.sort(chains.ends))) == steps
    assert all(len(set(chain)) == len(chain) for chain in chains_of(edges, 9))
    assert set(chains.nodes) == set(range(9))


def test_a_grid_falls_into_rows_and_columns():
    nodes = np.arange(20).reshape(4, 5)
    assert sorted(map(sorted, chains_of(grid_edges(4, 5), 20))) == sorted(nodes.tolist() + nodes.T.tolist())


def test_two_organs_give_two_halves_each_and_a_zipper():
    rings = [(first + node, first + (node + 1) % 8) for first in (0, 8) for node in range(8)]
    zipper, *halves = chains_of([*rings, (2, 13), (3, 13), (3, 12), (4, 12)], 16)
    assert zipper == [2, 13, 3, 12, 4]
    assert [len(half) for half in halves] == [5] * 4
    assert {frozenset(halves[0] + halves[1]), frozenset(halves[2] + halves[3])} == {
        frozenset(range(8)),
        frozenset(range(8, 16)),
    }
