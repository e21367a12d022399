"""Every kind of message against the minimum over all pairs of labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medmrf.mrf.distance_transforms import LONG_AXIS, WIDE_AXIS
from medmrf.mrf.domains import LabelGrids, LabelPoints
from medmrf.mrf.energy import Energy
from medmrf.mrf.message_costs import LONG_REACH, with_table_recognised
from medmrf.mrf.pairwise import (
    POTTS,
    TABLE,
    TRUNCATED_LINEAR,
    TRUNCATED_QUADRATIC,
    Potts,
    Springs,
    Table,
    TruncatedLinear,
    TruncatedQuadratic,
)
from medmrf.solvers.message_passing.passing import in_node_order

EDGE = [(0, 1)]
seeds = st.integers(0, 2**32 - 1)
caps = st.sampled_from([0, 0.7, 2.5, 30, np.inf])
precisions = st.sampled_from([np.float32, np.float64])


def check_both_ways(random, pairwise, table, dtype, domain=None):
    """With one edge, the receiver's belief less its own costs is the message."""
    counts = table.shape
    for sender, is_forward in (0, True), (1, False):
        source = random.choice([2, 20]) * random.random(counts[sender]) ** random.choice([1, 0.01])
        source[random.random(len(source)) < random.choice([0, 0.2])] = np.inf
        source[random.integers(len(source))] = 0
        rows = [source, np.zeros(counts[1 - sender])][:: 1 if is_forward else -1]
        energy = Energy(rows, pairwise, domain=domain)
        passing = in_node_order(energy, dtype)
        passing.keep_beliefs()
        passing.sweep(is_forward)
        beliefs = np.split(passing.raised_beliefs(np.zeros(2)), [counts[0]])
        expected = (source[:, None] + (table if is_forward else table.T)).min(axis=0)
        assert (
            beliefs[1 - sender] <= expected * (1 + 1e-14) + 1e-12
        ).all()  # positions are rounded in float64
        np.testing.assert_allclose(beliefs[1 - sender], expected, 100 * np.finfo(dtype).eps, 1e-9)


def spring_table(here, there, stiffness, rest, power, cap):
    return np.minimum((stiffness * np.abs(there - here[:, None] - rest) ** power).sum(axis=2), cap)


def check_grids(seed, shapes, power, cap, dtype):
    random = np.random.default_rng(seed)
    ndim = len(shapes[0])
    origins, steps = 3 * random.normal(size=(2, ndim)), random.choice([1, 1, 0.4], (2, ndim))
    here, there = (origins[n] + steps[n] * np.indices(shapes[n]).reshape(ndim, -1).T for n in range(2))
    stiffness, rest = random.choice([0, 0.02, 0.3, 2], ndim), 2 * random.normal(size=ndim)
    table = 1.5 * spring_table(here, there, stiffness, rest, power, cap)
    springs = Springs(EDGE, stiffness, rest, 1.5, power, cap)
    check_both_ways(random, springs, table, dtype, LabelGrids(origins, shapes, steps))


@given(seeds, st.integers(1, 40), st.integers(1, 40), precisions)
def test_tables(seed, height, length, dtype):
    random = np.random.default_rng(seed)
    table = np.where(random.random((height, length)) < 0.3, np.inf, 9 * random.random((height, length)))
    table[0, 0] = 0
    check_both_ways(random, Table(EDGE, table, 0.7), 0.7 * table, dtype)


@pytest.mark.parametrize("kind, power", [(Potts, 1), (TruncatedLinear, 1), (TruncatedQuadratic, 2)])
@given(seeds, st.integers(1, 40), st.integers(1, 40), caps, precisions)
def test_costs_of_the_distance_between_labels(kind, power, seed, height, length, cap, dtype):
    distances = np.abs(np.subtract.outer(np.arange(height), np.arange(length)))
    pairwise, cap = (Potts(EDGE, 1.3), 1) if kind is Potts else (kind(EDGE, 1.3, cap), cap)
    check_both_ways(np.random.default_rng(seed), pairwise, 1.3 * np.minimum(distances**power, cap), dtype)


@pytest.mark.parametrize("kind, power", [(TruncatedLinear, 1), (TruncatedQuadratic, 2)])
@given(seeds, st.sampled_from([0, 0.003, 0.2, 5]), st.sampled_from([LONG_REACH + 9, np.inf]))
def test_truncated_costs_of_long_reach(kind, power, seed, weight, reach):
    table = weight * np.minimum(np.abs(np.subtract.outer(np.arange(150), np.arange(91))), reach) ** power
    check_both_ways(np.random.default_rng(seed), kind(EDGE, weight, reach**power), table, np.float64)


@pytest.mark.parametrize("ndim, longest", [(1, 70), (2, 35), (3, 9), (4, 4)])
@given(seeds, st.sampled_from([1, 2]), caps, precisions)
def test_springs_between_unequal_grids(ndim, longest, seed, power, cap, dtype):
    random = np.random.default_rng(seed)
    shapes = np.where(random.random((2, ndim)) < 0.2, 1, random.integers(1, longest + 1, (2, ndim)))
    check_grids(seed, shapes, power, cap, dtype)


@given(seeds, st.sampled_from([1, 2]), precisions)
def test_springs_skip_only_sources_that_are_out_of_reach(seed, power, dtype):
    random = np.random.default_rng(seed)
    shapes, rest = random.integers(WIDE_AXIS, 40, (2, 2)), random.normal(0, 20, 2)
    here, there = (0.5 * np.indices(shape).reshape(2, -1).T for shape in shapes)
    stiffness = random.choice([0.5, 4, 100], 2)
    table = spring_table(here, there, stiffness, rest, power, np.inf)
    domain = LabelGrids(np.zeros((2, 2)), shapes, 0.5)
    check_both_ways(random, Springs(EDGE, stiffness, rest, 1, power), table, dtype, domain)


@pytest.mark.parametrize("shapes", [[(LONG_AXIS + 5, 2), (40, 3)], [(2, 1), (3, LONG_AXIS + 30)]])
@given(seeds, st.sampled_from([1, 2]), caps)
def test_springs_along_a_long_axis(shapes, seed, power, cap):
    check_grids(seed, shapes, power, cap, np.float64)


@given(seeds, st.integers(1, 40), st.integers(1, 3), st.sampled_from([1, 2]), caps, precisions)
def test_springs_between_points(seed, count, ndim, power, cap, dtype):
    random = np.random.default_rng(seed)
    points, stiffness, rest = (
        3 * random.normal(size=(2, count, ndim)),
        random.random(ndim),
        random.random(ndim),
    )
    table = spring_table(*points, stiffness, rest, power, cap)
    check_both_ways(random, Springs(EDGE, stiffness, rest, 1, power, cap), table, dtype, LabelPoints(points))


DISTANCES = np.abs(np.subtract.outer(np.arange(6), np.arange(6)))


@pytest.mark.parametrize(
    "table, weight, kind",
    [
        (3 * (DISTANCES > 0), 2, POTTS),
        (np.minimum(2 * DISTANCES, 5), 2, TRUNCATED_LINEAR),
        (0.1 * np.minimum(DISTANCES**2, 7), 2, TRUNCATED_QUADRATIC),
        (DISTANCES**2, 2, TRUNCATED_QUADRATIC),
        (DISTANCES, -2, TABLE),
        (DISTANCES + 1e-9 * (DISTANCES == 3), 2, TABLE),
        (DISTANCES + 1, 2, TABLE),
        (np.triu(DISTANCES), 2, TABLE),
        (np.where(DISTANCES > 1, np.inf, DISTANCES), 2, TABLE),
    ],
)
def test_a_shared_table_is_recognised_only_if_it_fits(table, weight, kind):
    energy = Energy(np.zeros((2, 6)), Table(EDGE, table, weight))
    assert with_table_recognised(energy.edges, energy.label_counts).kind == [kind]
    if weight > 0 and table.min() == 0:
        check_both_ways(np.random.default_rng(0), Table(EDGE, table, weight), weight * table, np.float64)
