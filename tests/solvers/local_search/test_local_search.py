import numpy as np
import pytest

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Table
from medmrf.solvers.exact.dead_end_elimination import LiveLabels
from medmrf.solvers.exact.tables import tabulate
from medmrf.solvers.local_search.annealing import chain_at, change_costs, sample
from medmrf.solvers.local_search.large_neighbourhoods import NeighbourhoodSearch, SearchSettings
from medmrf.solvers.run import Run
from medmrf.solvers.solve import solve
from medmrf.solvers.stages import Stage
from tests.solvers.pairwise_models import frustrated_energy, grid_edges
from tests.solvers.small_models import COSTS, dense, spin_glass, with_cliques


@pytest.mark.parametrize("energy", [spin_glass(0, 12), frustrated_energy(0, nodes=14, labels=3)])
def test_it_finds_the_optimum_of_small_frustrated_models(energy):
    assert solve(energy, "local").energy == pytest.approx(solve(energy, "exact").energy)


def test_it_repairs_violated_constraints():
    unary = np.random.default_rng(0).random((100, 3))
    colouring = Energy(unary, Table(grid_edges(10, 10), np.diag([np.inf] * 3)))
    assert solve(colouring, "local", callback=lambda it: it.energy < np.inf).energy < np.inf


def test_fusion_takes_the_best_of_both():
    energy = spin_glass(0, 10)
    best = solve(energy, "exact")
    one, other = best.labels.copy(), best.labels.copy()
    one[:20], other[-20:] = 1 - one[:20], 1 - other[-20:]
    run = Run(energy, one)
    NeighbourhoodSearch(LiveLabels(Stage(run)), SearchSettings()).fuse(other)
    assert min(energy(one), energy(other)) > run.best_energy == pytest.approx(best.energy)


@pytest.mark.parametrize("seed", range(5))
def test_sampling_keeps_the_costs_of_changes_and_ends_in_a_local_minimum(seed):
    random = np.random.default_rng(seed)
    live = LiveLabels(Stage(Run(with_cliques(random, dense, COSTS["negative"]).energy)))
    energy = live.stage.energy
    tables = tabulate(energy, live.scopes, live.kept()).softened()
    chain = chain_at(tables, random.integers(energy.label_counts))
    sample(tables, chain, np.repeat([5.0, 0.0], 10), random)
    assert chain.field == pytest.approx(chain_at(tables, chain.labels).field)
    assert change_costs(tables, chain).min() > -1e-6
