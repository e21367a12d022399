import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Table
from medmrf.runtime.errors import InputError
from medmrf.solvers.message_passing.subgradient import Subgradient
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve
from tests.solvers.oracles import lp_optimum
from tests.solvers.pairwise_models import (
    KINDS,
    LOOPY,
    exact_min_marginals,
    frustrated_energy,
    random_energy,
    ring_of_landmarks,
)


@pytest.mark.parametrize("kind", KINDS)
@given(st.integers(0, 9999))
def test_bounds_are_true_for_every_label(kind, seed):
    energy = random_energy(seed, kind, LOOPY)
    solution, exact = solve(energy, Subgradient(15)), exact_min_marginals(energy)
    bounds = solution.min_marginals()
    assert solution.lower_bound - 1e-9 <= bounds.min()
    assert (bounds <= exact + 1e-12).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_lp_optimum_is_reached_where_trws_stalls(seed):
    energy = frustrated_energy(seed, nodes=12, labels=5)
    optimum, stalled = lp_optimum(energy), solve(energy, TRWS())
    assert stalled.lower_bound < optimum - 1e-3 * abs(optimum)
    cold, warm = solve(energy, Subgradient()), solve(energy, Subgradient(), start=stalled)
    assert warm.bound_curve[0] >= stalled.lower_bound - 1e-9
    for solution in cold, warm:
        assert optimum - 1e-4 * abs(optimum) <= solution.lower_bound <= optimum + 1e-7


@pytest.mark.parametrize("seed", range(3))
def test_trws_reaches_the_lp_optimum_with_two_labels(seed):
    energy = frustrated_energy(seed, nodes=14, labels=2)
    assert solve(energy, TRWS()).lower_bound == pytest.approx(lp_optimum(energy), rel=1e-4)


def test_a_warm_start_goes_on_from_the_multipliers():
    energy = frustrated_energy(0)
    first = solve(energy, Subgradient(100))
    assert solve(energy, Subgradient(1), start=first).lower_bound == pytest.approx(first.lower_bound)


def test_an_infeasible_relaxation_is_proved():
    # Every label has a partner on every edge, but no shares of the labels satisfy all three.
    first = np.where([[1, 1, 0], [0, 0, 1], [0, 0, 1]], 0, np.inf)
    second = np.where(np.eye(3), 0, np.inf)
    third = np.where([[0, 1, 0], [0, 0, 1], [1, 0, 0]], 0, np.inf)
    energy = Energy(np.ones((2, 3)), Table([(0, 1)] * 3, [first, second, third]))
    assert all(np.isinf(energy(labels)) for labels in itertools.product(range(3), repeat=2))
    assert solve(energy, Subgradient()).stop_reason == "infeasible"


def test_multipliers_of_positions_give_a_true_but_looser_bound():
    energy = ring_of_landmarks(0, side=8)
    by_label, by_position = (solve(energy, Subgradient(300, 1e-4, form)) for form in ("labels", "positions"))
    assert by_label.stop_reason == "optimal"
    assert by_position.bound_curve[0] < by_position.lower_bound < by_label.lower_bound


def test_multipliers_of_positions_need_springs():
    with pytest.raises(InputError, match="Table"):
        solve(frustrated_energy(0), Subgradient(multipliers="positions"))
    with pytest.raises(InputError, match="multipliers"):
        Subgradient(multipliers="nodes")
