"""Every method on every kind of small energy, against brute force."""

import itertools
import zlib
from dataclasses import replace

import numpy as np
import pytest

from medmrf.runtime.errors import InputError
from medmrf.solvers.local_search.large_neighbourhoods import SearchSettings
from medmrf.solvers.local_search.search import LocalSearch
from medmrf.solvers.message_passing.admm import ADMM
from medmrf.solvers.message_passing.subgradient import Subgradient
from medmrf.solvers.message_passing.trees import is_forest
from medmrf.solvers.portfolio.auto import Auto
from medmrf.solvers.portfolio.cycles import Cycles
from medmrf.solvers.portfolio.settings import PortfolioSettings
from medmrf.solvers.run import Run
from medmrf.solvers.solve import METHODS, solve
from tests.solvers import small_models
from tests.solvers.oracles import min_marginals
from tests.solvers.small_models import COSTS, GRAPHS

KINDS = ["tables", "one_label", "distances", "springs", "cliques"]
IMPATIENT = SearchSettings(patience_a_label=1e5)
SHORT = {
    "subgradient": Subgradient(iterations=20),
    "admm": ADMM(iterations=20),
    "local": LocalSearch(settings=IMPATIENT),
    "auto": Auto(settings=PortfolioSettings(search=IMPATIENT)),
    "cycles": Cycles(settings=replace(Cycles.settings, search=IMPATIENT)),
}
EXACT = {"auto", "exact", "tree"}
WITH_MIN_MARGINALS = {"auto", "trws", "subgradient", "tree", "cycles", "fastpd"}


def models(kind):
    for graph in GRAPHS:
        for costs in COSTS:
            for seed in range(2 if graph == "dense" else 1):
                name = f"{kind}, {graph}, {costs}, {seed}"
                random = np.random.default_rng(zlib.crc32(name.encode()))
                yield name, getattr(small_models, f"with_{kind}")(random, GRAPHS[graph], COSTS[costs]), random


def takes(method, energy):
    """The table in docs/solvers.md."""
    if method == "admm":
        return not energy.factor_count and (energy.domain is not None or energy.edge_count == 0)
    if method == "tree":
        return is_forest(energy)
    return method not in ("fastpd", "expansion", "swap") or not energy.factor_count


def check(model, method, solution):
    energies, found = model.energies, tuple(solution.labels)
    optimum, slack = energies.min(), model.rounding.flat[energies.argmin()]
    assert solution.energy == pytest.approx(energies[found], rel=0, abs=model.rounding[found])
    assert solution.lower_bound <= optimum + slack
    assert solution.lower_bound <= solution.energy
    assert (solution.stop_reason == "infeasible") == (solution.lower_bound == np.inf)
    assert (solution.energy_curve[1:] <= solution.energy_curve[:-1]).all()
    assert (solution.bound_curve <= optimum + slack).all()
    if solution.stop_reason == "optimal":
        assert solution.energy <= optimum + 1e-5 * abs(optimum) + slack
    if method in EXACT:
        assert solution.energy <= optimum + slack
        assert solution.gap <= 1e-9
    if method in WITH_MIN_MARGINALS and optimum < np.inf:
        assert (solution.min_marginals() <= min_marginals(energies + 1e3 * model.rounding)).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", METHODS)
def test_the_optimum_lies_between_bound_and_energy(method, kind):
    failures = []
    for name, model, random in models(kind):
        energy, options = model.energy, SHORT.get(method, method)
        if not takes(method, energy):
            with pytest.raises(InputError, match=f"(?i){method}"):
                solve(energy, options)
            continue
        start = random.integers(energy.label_counts) if random.random() < 0.3 else None
        try:
            solution = solve(energy, options, start=start)
            check(model, method, solution)
            assert start is None or solution.energy <= energy(start)
        except AssertionError as error:
            failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("method", METHODS)
def test_time_may_run_out_at_any_look_at_the_clock(method, monkeypatch):
    graph = GRAPHS["tree" if method == "tree" else "dense"]
    model = small_models.with_springs(np.random.default_rng(3), graph, COSTS["negative"])
    for looks in range(16):
        clock = itertools.count(looks, -1)
        monkeypatch.setattr(Run, "seconds_left", property(lambda _, clock=clock: next(clock)))
        solution = solve(model.energy, method)
        assert len(solution.energy_curve) <= looks + 2
        monkeypatch.undo()
        check(model, method if method not in EXACT and solution.duals else "hurried", solution)


@pytest.mark.parametrize("method", METHODS)
def test_with_no_time_the_labels_are_not_arbitrary(method):
    model = small_models.with_springs(np.random.default_rng(3), GRAPHS["no edges"], COSTS["negative"])
    assert solve(model.energy, method, seconds=0).energy == pytest.approx(model.energies.min())
