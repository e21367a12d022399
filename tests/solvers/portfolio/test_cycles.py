import numpy as np
import pytest

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Table
from medmrf.solvers.dual_ascent.cycle_inequalities import SeparationSettings
from medmrf.solvers.dual_ascent.relaxation import Relaxation
from medmrf.solvers.exact.tables import scopes_of, tabulate
from medmrf.solvers.solve import solve
from tests.solvers.oracles import lp_optimum
from tests.solvers.pairwise_models import frustrated_energy
from tests.solvers.small_models import spin_glass


def share_closed(energy):
    optimum, relaxed = solve(energy, "exact").energy, lp_optimum(energy)
    bound = solve(energy, "cycles").lower_bound
    assert relaxed + 0.1 < optimum >= bound - 1e-9
    return (bound - relaxed) / (optimum - relaxed)


def odd_ring(length, cost):
    edges = [(node, (node + 1) % length) for node in range(length)]
    return Energy(np.zeros((length, 2)), Table(edges, [[cost, 0], [0, cost]]))


@pytest.mark.parametrize("length", [3, 41])
def test_a_frustrated_cycle_of_any_length_is_repaired(length):
    energy = odd_ring(length, 0.7)
    assert lp_optimum(energy) == pytest.approx(0)
    assert solve(energy, "cycles").lower_bound == pytest.approx(0.7)


def test_an_infeasible_cycle_is_proved_though_its_relaxation_is_feasible():
    assert solve(odd_ring(5, np.inf), "cycles").stop_reason == "infeasible"


@pytest.mark.parametrize("seed", range(3))
def test_nearly_all_of_the_gap_closes_on_a_toroidal_spin_glass(seed):
    energy = spin_glass(seed, 7, is_torus=True)
    assert share_closed(energy) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_most_of_the_gap_closes_with_several_labels(seed):
    assert share_closed(frustrated_energy(seed, nodes=13, labels=3)) > 0.7


def test_the_duals_raise_no_energy():
    energy, random = frustrated_energy(1), np.random.default_rng(0)
    tables = tabulate(energy, scopes_of(energy), np.arange(len(energy.unary)))
    relaxation = Relaxation(tables)
    for _ in range(5):
        relaxation.heat(0.05)
        relaxation.repair(random, 1e6, SeparationSettings())
        relaxation.sweep(10)
    assert relaxation.cycles.strength.max() > 0
    for labels in random.integers(4, size=(200, energy.node_count)):
        entries = tables.start[:-1] + np.add.reduceat(tables.stride * labels[tables.node], tables.first[:-1])
        assert relaxation.bound + relaxation.costs[entries].sum() <= energy(labels)
