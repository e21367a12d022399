import csv

import numpy as np
import pytest

from medmrf.files.stored.energies import read_energy
from medmrf.mrf.energy import Energy
from medmrf.mrf.factors import PnPotts
from medmrf.mrf.pairwise import Potts, Table
from medmrf.solvers.portfolio.auto import Auto
from medmrf.solvers.portfolio.settings import PortfolioSettings, PresolveSettings
from medmrf.solvers.solve import solve
from tests.solvers.pairwise_models import grid_edges, ring_of_landmarks
from tests.solvers.small_models import spin_glass
from tests.solvers.test_battery import IMPATIENT, KINDS, check, models


@pytest.mark.parametrize("kind", KINDS)
def test_the_path_of_large_energies_passes_the_battery(kind):
    auto = Auto(settings=PortfolioSettings(presolve=PresolveSettings(large_nodes=0), search=IMPATIENT))
    for _, model, _ in models(kind):
        check(model, "auto", solve(model.energy, auto))


@pytest.mark.parametrize("labels", [2, 4])
def test_an_image_is_solved_to_a_small_gap(labels):
    unary = np.random.default_rng(0).random((60 * 50, labels))
    assert solve(Energy(unary, Potts(grid_edges(60, 50), 0.1))).gap <= 1e-4


def test_an_image_with_cliques_has_min_marginals_for_its_own_nodes():
    unary = np.random.default_rng(0).random((3000, 3))
    energy = Energy(unary, Potts(grid_edges(60, 50), 0.05), PnPotts(np.arange(3000).reshape(-1, 10), 2.0))
    solution = solve(energy)
    assert solution.gap <= 1e-4
    assert solution.min_marginals()[3 * np.arange(3000) + solution.labels].max() <= solution.energy + 1e-6
    assert solution.min_marginals().shape == (9000,)


def test_springs_with_many_labels_are_solved():
    assert solve(ring_of_landmarks(0)).gap <= 1e-4


def test_a_graph_too_wide_to_eliminate_is_proved_and_always_alike():
    energy = spin_glass(0, 16, is_torus=True, field=0.5)
    first, second = solve(energy), solve(energy)
    assert first.stop_reason == "optimal"
    assert list(first.energy_curve) == list(second.energy_curve)


def test_infeasibility_that_no_relaxation_sees_is_proved():
    pairs = np.argwhere(np.tri(6, k=-1))
    pigeons = Energy(np.zeros((6, 5)), Table(pairs, np.diag([np.inf] * 5)))
    assert solve(pigeons).stop_reason == "infeasible"


@pytest.mark.parametrize("name", ["Grids_15", "CSP_12", "pdb1b2v", "linkage_16", "Promedus_17_evid"])
def test_public_models_are_proved(shared_data, name):
    with (shared_data / "energies/optima.csv").open() as table:
        known = next(row for row in csv.DictReader(table) if row["file"] == f"uai/{name}.uai")
    solution = solve(read_energy(shared_data / "energies" / known["file"]))
    assert solution.stop_reason == "optimal"
    assert solution.energy == pytest.approx(float(known["best_energy"]), abs=1e-5)
