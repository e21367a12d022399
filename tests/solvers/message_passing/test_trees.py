import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medmrf.runtime.errors import InputError
from medmrf.solvers.message_passing.trees import Tree, is_forest
from medmrf.solvers.solve import solve
from tests.solvers.pairwise_models import KINDS, exact_min_marginals, random_energy

FORESTS = [[(0, 1), (1, 2), (2, 3), (3, 4)], [(4, 0), (0, 2), (3, 0), (1, 0)], [(3, 1), (4, 2)]]


@pytest.mark.parametrize("kind", KINDS)
@given(st.integers(0, 9999), st.sampled_from(FORESTS))
def test_the_optimum_and_the_min_marginals_are_exact(kind, seed, edges):
    energy = random_energy(seed, kind, edges)
    solution, exact = solve(energy, Tree()), exact_min_marginals(energy)
    assert solution.energy == solution.lower_bound == pytest.approx(exact.min(), abs=1e-12)
    assert solution.stop_reason == ("optimal" if np.isfinite(exact.min()) else "infeasible")
    np.testing.assert_allclose(solution.min_marginals(), exact, atol=1e-11)


@pytest.mark.parametrize("edges", [[(0, 1), (1, 2), (2, 0)], [(0, 1), (1, 0)]])
def test_cycles_are_refused(edges):
    energy = random_energy(0, "truncated", edges)
    assert not is_forest(energy)
    with pytest.raises(InputError, match="no cycles"):
        solve(energy, Tree())
