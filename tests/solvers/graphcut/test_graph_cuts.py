import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medmrf.mrf.domains import LabelGrids, LabelPoints
from medmrf.mrf.energy import Energy
from medmrf.mrf.factors import PnPotts
from medmrf.mrf.grids import Lattice
from medmrf.mrf.pairwise import Potts, Springs, Table, TruncatedLinear, TruncatedQuadratic
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import limit_threads, map_in_threads
from medmrf.solvers.graphcut.expansion import Expansion
from medmrf.solvers.graphcut.fastpd import FastPD, FastPDSettings
from medmrf.solvers.graphcut.swap import Swap
from medmrf.solvers.run import Run
from medmrf.solvers.solve import solve

seeds = st.integers(0, 10**6)
SMALL = Lattice((2, 3), connectivity=2).edges


def small_energy(seed, kind, labels=3):
    """Whole-number costs for even seeds, which FastPD keeps in single precision, and fractions for odd."""
    random, unit = np.random.default_rng(seed), 0.1 if seed % 2 else 1
    unary, weights = unit * random.integers(-9, 20, (6, labels)), unit * random.integers(1, 6, len(SMALL))
    edges = random.permuted(SMALL, axis=1)
    if kind == "metric":
        return Energy(unary, TruncatedLinear(edges, weights, 2))
    if kind == "semi-metric":
        return Energy(unary, TruncatedQuadratic(edges, weights, 7))
    if kind == "ragged":
        return Energy([row[: random.integers(1, labels + 1)] for row in unary], Potts(edges, weights))
    if kind == "springs":
        domain = LabelPoints(random.normal(size=(6, labels, 2)))
        return Energy(unary, Springs(edges, rest=random.normal(size=(len(edges), 2))), domain=domain)
    tables = unit * random.integers(-5, 9, (len(edges), labels, labels)).astype(float)
    if kind in ("forbidden", "huge"):
        unary = unary.astype(float)
        for costs in unary, tables:
            costs[random.random(costs.shape) < 0.08] = np.inf if kind == "forbidden" else 1e50
    return Energy(unary, Table(edges, tables[0] if kind == "one table" else tables, weights))


def all_energies(energy, choices=None):
    choices = map(range, energy.label_counts) if choices is None else choices
    return np.array([energy(labels) for labels in itertools.product(*choices)])


def image_energy(shape=(48, 60), labels=6, unit=1):
    """Weak, noisy evidence for a few wide regions, so that flow has to travel."""
    random = np.random.default_rng(1)
    truth = sum(np.indices(shape)) * labels // sum(shape)
    unary = random.integers(12, size=(*shape, labels)) + (truth[..., None] != np.arange(labels))
    return Lattice(shape).energy(unit * unary, unit * 3)


def assert_no_expansion_helps(energy, solution):
    assert solve(energy, Expansion(1), start=solution.labels).energy == pytest.approx(solution.energy, 1e-12)


@pytest.mark.parametrize("method", [FastPD(), Expansion()])
@given(seed=seeds, kind=st.sampled_from(["metric", "ragged"]))
def test_no_expansion_improves_the_result_for_a_metric(method, seed, kind):
    energy = small_energy(seed, kind, labels=4)
    solution = solve(energy, method, start=np.zeros(6))
    for label in range(4):
        choices = [
            {own, label if label < count else own}
            for own, count in zip(solution.labels, energy.label_counts, strict=True)
        ]
        assert all_energies(energy, choices).min() >= solution.energy - 1e-9


@given(seeds)
def test_no_swap_improves_the_result_for_a_semi_metric(seed):
    energy = small_energy(seed, "semi-metric", labels=4)
    solution = solve(energy, Swap())
    for pair in itertools.combinations(range(4), 2):
        choices = [pair if own in pair else [own] for own in solution.labels]
        assert all_energies(energy, choices).min() >= solution.energy - 1e-9


KINDS = ["metric", "semi-metric", "ragged", "springs", "one table", "tables", "forbidden", "huge"]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(seed=seeds)
def test_bounds_hold_from_nothing_and_after_any_change(kind, seed):
    previous = None
    for energy in small_energy(seed, kind), small_energy(seed + 1, kind):
        changed = energy.with_unary(
            np.split(energy.unary + (np.arange(len(energy.unary)) % 5 - 2), energy.offsets[1:-1])
        )
        for version in energy, changed:
            start = previous if kind != "ragged" or version is changed else None
            previous, energies = solve(version, FastPD(), start=start), all_energies(version)
            assert previous.lower_bound <= energies.min() + 1e-9 * (1 + abs(energies.min()))
            assert previous.energy == version(previous.labels)
    if previous.duals is not None:
        first_node = energies.reshape(changed.label_counts[0], -1).min(axis=1)
        assert (
            previous.min_marginals()[: len(first_node)] <= first_node + 1e-9 * (1 + abs(first_node))
        ).all()


@given(seeds)
def test_submodular_binary_energies_are_solved_and_proved(seed):
    random = np.random.default_rng(seed)
    tables = random.normal(size=(len(SMALL), 2, 2))
    tables[:, 0, 1] = tables[:, 0, 0] + tables[:, 1, 1] - tables[:, 1, 0] + random.random(len(SMALL))
    for pairwise in Table(SMALL, tables), Potts(SMALL, random.random(len(SMALL))):
        energy = Energy(random.normal(size=(6, 2)), pairwise)
        solution = solve(energy, FastPD())
        assert solution.energy == pytest.approx(all_energies(energy).min())
        assert solution.lower_bound == pytest.approx(solution.energy)


def test_the_bound_for_potts_is_at_least_half_the_energy_after_many_restarts():
    energy, random = image_energy(), np.random.default_rng(0)
    solution = solve(energy, FastPD())
    for _ in range(4):
        energy = energy.with_unary(random.permuted(energy.unary.reshape(-1, 6), axis=0))
        solution = solve(energy, FastPD(), start=solution)
    assert solution.energy / 2.001 <= solution.lower_bound < solution.energy


@pytest.mark.parametrize("shape", [(48, 60), (11, 14, 17)])
def test_reusing_flows_makes_the_moves_of_plain_expansion(shape):
    energy = image_energy(shape)
    start = np.zeros(energy.node_count)
    fast, plain = solve(energy, FastPD(), start=start), solve(energy, Expansion(), start=start)
    assert np.array_equal(fast.labels, plain.labels)
    assert fast.stop_reason == plain.stop_reason == "converged"


@pytest.mark.parametrize("unit", [1, 0.37])
@pytest.mark.parametrize("change", ["unary", "fractions", "forbidden", "weights", "table"])
def test_a_restart_reaches_a_local_optimum_and_leaves_the_earlier_solution_alone(unit, change):
    energy, random = image_energy(unit=unit), np.random.default_rng(2)
    first = solve(energy, FastPD())
    duals = [array.copy() for array in first.duals.pair]
    unary, weights = energy.unary.reshape(-1, 6).copy(), energy.edges.weight.copy()
    nodes = random.choice(len(unary), 40, replace=False)
    if change == "weights":
        weights[random.choice(len(weights), 200)] = 0
    elif change == "forbidden":
        unary[nodes, first.labels[nodes]] = np.inf
    elif change != "table":
        unary[nodes] += random.integers(-40, 40, (40, 6)) / (3 if change == "fractions" else 1)
    changed = Energy(unary, TruncatedLinear(energy.edges.ends, weights, 3 if change == "table" else 1))
    if change != "table":
        changed = Energy(unary, Potts(energy.edges.ends, weights))
    second = solve(changed, FastPD(), start=first)
    assert second.energy < changed(first.labels)
    assert second.lower_bound <= solve(changed, FastPD()).energy
    assert_no_expansion_helps(changed, second)
    assert all(map(np.array_equal, duals, first.duals.pair))
    assert np.array_equal(solve(changed, FastPD(), start=first).labels, second.labels)


@pytest.mark.parametrize("unit", [1, 0.1])
def test_restarts_side_by_side_give_what_each_gives_with_a_workspace_of_its_own(unit):
    random, edges = np.random.default_rng(0), Lattice((30, 40)).edges
    unary = unit * random.integers(20, size=(1200, 5))
    energy = Energy(unary, TruncatedLinear(edges, 3 * unit, 2))
    changed = [
        energy.with_unary(np.where(random.random((1200, 1)) < 0.05, unary[::-1], unary)) for _ in range(8)
    ]
    first = solve(energy, "fastpd")
    with limit_threads(3):
        shared = list(map_in_threads(lambda each: solve(each, "fastpd", start=first), changed))
    assert first.duals.spare_workspace
    for each, found in zip(changed, shared, strict=True):
        first.duals.spare_workspace.clear()
        assert np.array_equal(solve(each, "fastpd", start=first).labels, found.labels)


def test_a_restart_keeps_the_flows_far_from_the_change():
    energy = image_energy()
    first = solve(energy, FastPD())
    unary = energy.unary.reshape(-1, 6).copy()
    unary[0, 3] -= 100
    second = solve(energy.with_unary(unary), FastPD(), start=first)
    assert second.labels[0] == 3
    assert 0 < (second.duals.pair.flows != first.duals.pair.flows).mean() < 0.02


def test_a_run_that_was_cut_short_can_be_finished():
    energy = image_energy()
    stopped = solve(energy, FastPD(passes=1), start=np.zeros(energy.node_count))
    finished = solve(energy, FastPD(), start=stopped)
    assert stopped.stop_reason == "iterations" and finished.energy < stopped.energy
    assert_no_expansion_helps(energy, finished)


def halving(**settings):
    return FastPD(settings=FastPDSettings(halving_nodes=0, seam_share=1, rival_ratio=0, **settings))


@pytest.mark.parametrize("unit", [1, 0.37])
@pytest.mark.parametrize("shape", [(47, 61), (11, 14, 17), (1, 2)])
def test_halves_end_at_a_local_optimum_whatever_the_threads(shape, unit):
    energy, solutions = image_energy(shape, unit=unit), []
    for threads in 1, 2:
        with limit_threads(threads):
            solutions.append(solve(energy, halving(warm_up_sweeps=0)))
    assert all(map(np.array_equal, *(solution.duals.pair for solution in solutions)))
    assert solutions[0].duals.pair.levels.sum(dtype=float) == pytest.approx(solutions[0].energy)
    assert solutions[0].lower_bound <= solve(energy, "trws").energy
    assert_no_expansion_helps(energy, solutions[0])


@given(seeds, st.sampled_from(["metric", "one table", "ragged"]))
def test_halves_keep_true_bounds(seed, kind):
    energy = small_energy(seed, kind)
    assert solve(energy, halving()).lower_bound <= all_energies(energy).min() + 1e-9


def test_halves_that_were_cut_short_can_be_finished(monkeypatch):
    energy, looks = image_energy(), itertools.count(2, -1)
    with monkeypatch.context() as patch:
        patch.setattr(Run, "seconds_left", property(lambda _: next(looks)))
        stopped = solve(energy, halving(warm_up_sweeps=0))
    assert stopped.stop_reason == "time"
    assert_no_expansion_helps(energy, solve(energy, FastPD(), start=stopped))


def test_a_second_start_helps_where_edges_outweigh_nodes():
    gains, edges = [], Lattice((24, 24)).edges
    for seed in range(8):
        unary = np.random.default_rng(seed).integers(100, size=(24 * 24, 20))
        energy = Energy(unary, TruncatedLinear(edges, 12, 5))
        once, twice = solve(energy, FastPD(settings=FastPDSettings(rival_ratio=0))), solve(energy, FastPD())
        gains.append(1 - twice.energy / once.energy)
        assert np.array_equal(twice.labels, twice.duals.pair.labels) or gains[-1] == 0
        assert_no_expansion_helps(energy, twice)
    assert min(gains) >= 0 and np.mean(gains) > 0.002


def test_huge_costs_at_the_start_do_not_drown_the_small_ones():
    plain = image_energy(unit=0.37)
    unary = plain.unary.reshape(-1, 6).copy()
    unary[::3, 0] = 1e50
    table = 1 - np.eye(6)
    table[0, 1:] = table[1:, 0] = 1e40
    energy = Energy(unary, Table(plain.edges.ends, table, plain.edges.weight))
    solution = solve(energy, FastPD(), start=np.arange(energy.node_count) % 2)
    assert solution.energy < 1e6
    assert_no_expansion_helps(energy, solution)


@pytest.mark.parametrize("method", [FastPD(bound=False), Expansion(), Swap()])
def test_springs_with_rest_offsets_recover_the_shape(method):
    random, edges = np.random.default_rng(0), Lattice((5, 6)).edges
    domain = LabelGrids(random.integers(-1, 2, (30, 2)) - 2, 5)
    truth = domain.nearest_labels(np.indices((5, 6)).reshape(2, -1).T % 2)
    positions = domain.positions_of(truth)
    unary = random.random((30, 25))
    unary[np.arange(30), truth] = 0.05
    springs = Springs(edges, rest=positions[edges[:, 1]] - positions[edges[:, 0]], weights=0.2, power=1)
    energy = Energy(unary, springs, domain=domain)
    solution = solve(energy, method, start=unary.argmin(axis=1))
    assert solution.energy < 0.7 * energy(unary.argmin(axis=1))
    assert solution.lower_bound == -np.inf


@pytest.mark.parametrize("method", [FastPD(), Expansion(), Swap()])
def test_stopping_and_refusals(method):
    energy = image_energy()
    start = np.zeros(energy.node_count)
    assert solve(energy, method, seconds=0).stop_reason == "time"
    assert solve(energy, method, start=start, callback=lambda _: True).stop_reason == "callback"
    assert solve(Energy([[0, 1], [np.inf, np.inf]], Potts([[0, 1]])), method).stop_reason == "infeasible"
    with pytest.raises(InputError, match=f"{method.name} takes no higher-order"):
        solve(Energy(np.zeros((3, 2)), factors=PnPotts([[0, 1, 2]])), method)
    with pytest.raises(InputError, match="passes"):
        type(method)(passes=0)


def test_fastpd_refuses_more_duals_than_its_limit():
    counts = np.ones(40_000, int)
    counts[0] = 40_000
    with pytest.raises(InputError, match="over its limit"):
        solve(Energy(np.zeros(counts.sum()), label_counts=counts), FastPD())


def test_fastpd_matches_the_published_energy_of_tsukuba(shared_data):
    arrays = np.load(shared_data / "energies/grid/tsukuba.npz")
    energy = Energy(arrays["unary"], Table(arrays["edges"], arrays["pairwise"], arrays["weights"]))
    # The energy that peers.csv gives for the authors' program, which starts at label 0.
    assert solve(energy, FastPD(bound=False), start=np.zeros(energy.node_count)).energy == 370825
