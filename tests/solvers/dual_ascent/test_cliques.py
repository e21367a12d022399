import numpy as np
import pytest

from medmrf.mrf.energy import Energy
from medmrf.mrf.factors import Patterns, PnPotts
from medmrf.solvers.message_passing.subgradient import Subgradient
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve
from tests.solvers.oracles import lp_optimum
from tests.solvers.small_models import COSTS, dense, with_cliques


@pytest.mark.parametrize(("method", "tolerance"), [(TRWS(), 1e-4), (Subgradient(1000), 5e-3)])
def test_the_bound_reaches_the_lp_optimum(method, tolerance):
    loose = 0
    for seed in range(10):
        model = with_cliques(np.random.default_rng(seed), dense, COSTS["negative"])
        relaxed, solution = lp_optimum(model.energy, model.terms), solve(model.energy, method)
        assert solution.lower_bound >= relaxed - tolerance * abs(relaxed)
        assert solution.lower_bound <= model.energies.min() + 1e-9
        loose += relaxed < model.energies.min() - 1e-3
    assert loose > 0


@pytest.mark.parametrize("method", ["auto", "exact", "trws", "subgradient", "cycles", "local"])
def test_cliques_far_too_large_for_a_table_are_solved(method):
    random = np.random.default_rng(0)
    unary, patterns = random.random((400, 5)), random.integers(5, size=(7, 200))
    first, second = np.arange(200), np.arange(200, 400)
    energy = Energy(unary, factors=[PnPotts([first], 150.0), Patterns([second], patterns, default=150.0)])
    optimum = unary[first].sum(axis=0).min() + unary[second, patterns].sum(axis=1).min()
    assert solve(energy, method).energy == pytest.approx(optimum)
