import numpy as np
import pytest

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Potts, Table
from medmrf.runtime.errors import InputError
from medmrf.solvers.exact.buckets import PlanningSettings
from medmrf.solvers.exact.elimination import Exact
from medmrf.solvers.solve import solve
from tests.solvers.oracles import all_energies, terms_of
from tests.solvers.pairwise_models import frustrated_energy, grid_edges
from tests.solvers.small_models import spin_glass


@pytest.mark.parametrize("seed", range(3))
def test_messages_of_many_blocks_match_brute_force(seed):
    energy = frustrated_energy(seed, nodes=11, labels=3)
    optimum = all_energies(energy.label_counts, terms_of(energy)).min()
    assert solve(energy, "exact").energy == pytest.approx(optimum)


def test_a_long_strip_matches_dynamic_programming_over_its_rows():
    random, edges = np.random.default_rng(0), grid_edges(300, 3)
    unary, rows = random.random((300, 3, 2)), np.indices((2, 2, 2)).reshape(3, -1).T
    own = unary[:, np.arange(3), rows].sum(axis=2) + 0.3 * (np.diff(rows) != 0).sum(axis=1)
    best = own[0]
    for costs in own[1:]:
        best = costs + (best + 0.3 * (rows[:, None] != rows).sum(axis=2)).min(axis=1)
    assert solve(Energy(unary.reshape(-1, 2), Potts(edges, 0.3)), "exact").energy == pytest.approx(best.min())


def test_a_hub_of_many_leaves_is_narrow():
    leaves = np.arange(1, 5000)
    unary = np.random.default_rng(0).random((5000, 2))
    energy = Energy(unary, Table(np.column_stack([0 * leaves, leaves]), [[0, 1], [1, 0]]))
    assert solve(energy, "exact").energy == pytest.approx(unary.sum(axis=0).min())


@pytest.mark.parametrize("probed", [200, PlanningSettings.probed_nodes])
def test_the_memory_limit_is_kept(probed):
    with pytest.raises(InputError, match=r"too wide .* 0\.001 GB"):
        solve(spin_glass(0, 24), Exact(memory_gb=0.001, settings=PlanningSettings(probed_nodes=probed)))


def test_running_out_of_time_proves_nothing():
    solution = solve(spin_glass(0, 19), "exact", seconds=0)
    assert (solution.stop_reason, solution.lower_bound) == ("time", -np.inf)
