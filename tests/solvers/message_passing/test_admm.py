import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medmrf.mrf.domains import LabelGrids
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Springs
from medmrf.runtime.errors import InputError
from medmrf.solvers.message_passing.admm import ADMM
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve
from tests.solvers.pairwise_models import LOOPY, exact_min_marginals, random_energy


@pytest.mark.parametrize("kind", ["grid", "points"])
@given(st.integers(0, 9999))
def test_bounds_are_true_for_every_label(kind, seed):
    energy = random_energy(seed, kind, LOOPY)
    solution, exact = solve(energy, ADMM(15)), exact_min_marginals(energy)
    assert solution.lower_bound <= exact.min() + 1e-12
    assert (solution.min_marginals() <= exact + 1e-12).all()


def test_the_chains_agree_near_the_optimum_of_a_convex_ring():
    random = np.random.default_rng(0)
    cells = np.indices((25, 25)).reshape(2, -1).T
    unary = 0.2 * ((cells - random.uniform(2, 22, (10, 1, 2))) ** 2).sum(axis=2)
    ring = Springs([(node, (node + 1) % 10) for node in range(10)], 0.5)
    energy = Energy(unary, ring, domain=LabelGrids(np.zeros((10, 2)), 25))
    solution, optimum = solve(energy, ADMM(penalty=0.5)), solve(energy, TRWS()).energy
    assert solution.stop_reason in ("converged", "optimal")
    assert solution.bound_curve[0] < 0.95 * optimum < solution.lower_bound <= optimum
    assert solution.energy < 1.01 * optimum < solution.energy_curve[0]


@pytest.mark.parametrize("kind, name", [("table", "Table"), ("truncated", "Potts")])
def test_costs_without_positions_are_refused_by_name(kind, name):
    with pytest.raises(InputError, match=f"admm needs labels that are positions.*{name}"):
        solve(random_energy(0, kind, LOOPY), ADMM())


def test_the_penalty_must_be_positive():
    with pytest.raises(InputError, match="penalty"):
        ADMM(penalty=0)
