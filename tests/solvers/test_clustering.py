import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medmrf.runtime.errors import InputError
from medmrf.solvers.clustering import _stable_points, cluster


def cost_of(exemplars, distances, penalties):
    exemplars = list(exemplars)
    return penalties[exemplars].sum() + np.delete(distances[:, exemplars], exemplars, 0).min(axis=1).sum()


def optimum(distances, penalties):
    points = range(len(distances))
    choices = (choice for size in points for choice in itertools.combinations(points, size + 1))
    return min(cost_of(choice, distances, penalties) for choice in choices)


def distances_of(points):
    return np.linalg.norm(points[:, None] - points, axis=2)


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.integers(1, 7))
def test_the_optimum_lies_between_the_bound_and_the_cost_for_any_numbers(seed, count):
    random = np.random.default_rng(seed)
    distances, penalties = random.integers(-3, 9, (count, count)), random.integers(-3, 15, count)
    found = cluster(distances, penalties)
    assert found.lower_bound <= optimum(distances, penalties) <= found.cost
    assert found.cost == cost_of(found.exemplars, distances, penalties)
    assert np.array_equal(found.labels[found.exemplars], np.arange(len(found.exemplars)))


def test_small_point_sets_are_nearly_always_solved_and_proved():
    random, solved, proved = np.random.default_rng(0), 0, 0
    for _ in range(30):
        distances, penalties = distances_of(random.normal(size=(8, 2))), random.uniform(1, 3, 8)
        found = cluster(distances, penalties)
        solved += found.cost <= optimum(distances, penalties) + 1e-9
        proved += found.lower_bound >= 0.999 * found.cost
    assert solved >= 29 and proved >= 28


@pytest.mark.parametrize("count", [2, 5, 9])
def test_finds_the_number_of_blobs_and_so_do_the_stabilities_alone(count):
    blobs = np.arange(20 * count) % count
    centres = 10 * np.stack([blobs % 3, blobs // 3], axis=1)
    distances = distances_of(centres + 0.5 * np.random.default_rng(0).normal(size=centres.shape))
    found = cluster(distances)
    assert len(found.exemplars) == len(set(zip(found.labels, blobs, strict=True))) == count
    is_exemplar, _ = _stable_points(distances + 10 * np.eye(len(blobs)), stall_share=1e-5)
    assert sorted(blobs[is_exemplar]) == list(range(count))


def test_points_that_coincide_form_one_cluster():
    assert len(cluster(np.zeros((6, 6))).exemplars) == 1
    assert len(cluster(distances_of(np.array([[0.0]] * 9 + [[5.0]]))).exemplars) == 2


@pytest.mark.parametrize(
    ("distances", "penalties", "cause"),
    [
        (np.zeros((2, 3)), None, "shape"),
        (np.zeros((0, 0)), None, "shape"),
        ([[0, np.nan], [1, 0]], None, "distances holds NaN"),
        (np.ones((2, 2)), [1, 2, 3], "penalties has shape"),
    ],
)
def test_bad_input_is_refused(distances, penalties, cause):
    with pytest.raises(InputError, match=cause):
        cluster(distances, penalties)
