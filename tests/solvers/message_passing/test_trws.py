import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Potts, Springs, Table, TruncatedLinear
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import limit_threads
from medmrf.solvers.message_passing.trws import TRWS, TRWSSettings
from medmrf.solvers.run import Run
from medmrf.solvers.solve import solve
from tests.solvers.pairwise_models import (
    KINDS,
    LOOPY,
    exact_min_marginals,
    frustrated_energy,
    grid_edges,
    random_energy,
    ring_of_landmarks,
)

SINGLE, DOUBLE = 1e-5, 1e-10


def denoising(seed=0, shape=(90, 80), labels=16):
    random = np.random.default_rng(seed)
    image = np.indices(shape).sum(axis=0).ravel() // 12 + random.normal(0, 2, np.prod(shape))
    return Energy(np.abs(image[:, None] - np.arange(labels)), TruncatedLinear(grid_edges(*shape), 0.8, 3))


@pytest.mark.parametrize("kind", KINDS)
@given(st.integers(0, 9999), st.sampled_from([1, 2, 50]), st.sampled_from([SINGLE, DOUBLE]))
def test_bounds_are_true_for_every_label(kind, seed, iterations, gap):
    energy = random_energy(seed, kind, LOOPY)
    solution, exact = solve(energy, TRWS(iterations, gap)), exact_min_marginals(energy)
    assert solution.lower_bound <= exact.min() + 1e-13
    assert (solution.min_marginals() <= exact + 1e-13).all()


@pytest.mark.parametrize("kind", KINDS)
@given(st.integers(0, 9999))
def test_a_chain_takes_one_iteration_and_has_exact_min_marginals(kind, seed):
    energy = random_energy(seed, kind, [(0, 1), (2, 1), (2, 3), (3, 4)])
    solution, exact = solve(energy, TRWS(1, DOUBLE)), exact_min_marginals(energy)
    assert solution.energy == pytest.approx(exact.min())
    np.testing.assert_allclose(solution.min_marginals(), exact, atol=1e-11)


@given(st.integers(0, 9999), st.sampled_from([1e-40, 1e-9, 1, 3e7, 1e40]))
def test_rounding_never_lifts_the_bound_above_a_tight_optimum(seed, scale):
    random = np.random.default_rng(seed)
    unary = scale * random.random((30, 2)) * random.choice([1, 1e4], (30, 2))
    run = Run(Energy(unary, Potts(grid_edges(5, 6), scale * random.random(49))))
    solution = TRWS(gap=SINGLE).minimise(run)
    assert solution.stop_reason == "optimal"
    # As offered, before it is clipped to the energy. Both are sums in float64.
    assert run.lower_bound <= solution.energy * (1 + 1e-15)


def test_infeasibility_is_proved():
    differ = np.where(np.eye(2), np.inf, 0)
    unary = [[0, np.inf], [0, 0], [np.inf, 0], [0, 0]]
    solution = solve(Energy(unary, Table([(0, 1), (1, 2), (2, 3), (3, 0)], differ)), TRWS())
    assert (solution.stop_reason, solution.lower_bound) == ("infeasible", np.inf)
    assert np.isposinf(solution.min_marginals()).all()


@pytest.mark.parametrize("gap", [SINGLE, DOUBLE])
def test_a_warm_start_goes_on_from_the_messages(gap):
    energy = frustrated_energy(1)
    first, cold = solve(energy, TRWS(5, DOUBLE)), solve(energy, TRWS(6, DOUBLE))
    warm = solve(energy, TRWS(1, gap), start=first)
    assert warm.lower_bound == pytest.approx(cold.lower_bound, abs=1e-3)
    assert warm.lower_bound > solve(energy, TRWS(1, gap)).lower_bound + 0.1


def test_a_warm_start_forgets_labels_that_were_forbidden_before():
    agree, edges = np.where(np.eye(2), 0, np.inf), [(0, 1), (1, 2), (0, 2)]
    before = solve(Energy([[0, np.inf]] * 3, Table(edges, agree)), TRWS())
    after = solve(Energy([[5, 1]] * 3, Table(edges, agree)), TRWS(), start=before)
    assert (after.energy, after.lower_bound) == (3, pytest.approx(3))


def test_duals_of_another_graph_are_ignored():
    other, energy = solve(frustrated_energy(1), TRWS(5)), frustrated_energy(2)
    assert solve(energy, TRWS(2), start=other).lower_bound == solve(energy, TRWS(2)).lower_bound


@pytest.mark.parametrize("seed", range(4))
def test_cropping_keeps_the_optimum_and_true_min_marginals(seed):
    energy = ring_of_landmarks(seed)
    solution = solve(energy, TRWS(gap=SINGLE))
    assert len(solution.duals.windows) > 1
    whole = solve(energy, TRWS(gap=SINGLE, settings=TRWSSettings(cropped_labels=np.inf)))
    assert solution.stop_reason == whole.stop_reason == "optimal"
    assert solution.energy == pytest.approx(whole.energy, rel=SINGLE)
    bounds = solution.min_marginals().reshape(energy.node_count, -1)
    for node in range(0, energy.node_count, 5):
        for label in np.argsort(bounds[node])[[0, 1, 5, 40, 900]]:
            pinned = energy.unary.reshape(bounds.shape).copy()
            pinned[node, np.arange(bounds.shape[1]) != label] = np.inf
            labels = solve(Energy(pinned, springs_of(energy), domain=energy.domain), TRWS(30, SINGLE)).labels
            assert 0.99 * solution.lower_bound <= bounds[node, label] <= energy(labels)


def springs_of(energy):
    rows = energy.edges.parameters.reshape(energy.edge_count, -1)
    return Springs(energy.edges.ends, rows[:, 2:4], rows[:, 4:])


def test_neither_threads_nor_short_calls_change_the_result():
    energy = denoising()
    with limit_threads(1):
        alone = solve(energy, TRWS(8, SINGLE))
    assert len(alone.duals.windows[0].passing.stages[0]) == 2
    with limit_threads(2):
        together = solve(energy, TRWS(8, SINGLE, settings=TRWSSettings(call_work=300_000)))
    np.testing.assert_array_equal(alone.labels, together.labels)
    np.testing.assert_array_equal(alone.bound_curve, together.bound_curve)
    np.testing.assert_array_equal(alone.min_marginals(), together.min_marginals())
    assert alone.gap < 0.01


@pytest.mark.parametrize("calls", [0, 3, 8, 12])
def test_a_sweep_that_is_cut_short_leaves_true_min_marginals(calls, monkeypatch):
    energy = random_energy(3, "table", LOOPY, forbidden=0.25)
    clock = iter([1] * calls)
    monkeypatch.setattr(Run, "seconds_left", property(lambda _: next(clock, 0)))
    run = Run(energy)
    monkeypatch.setattr(run, "end_iteration", lambda gap: False)
    solution = TRWS(settings=TRWSSettings(call_work=1)).minimise(run)
    assert solution.stop_reason == "time"
    assert (solution.min_marginals() <= exact_min_marginals(energy) + 1e-13).all()


@pytest.mark.parametrize("options", [{"iterations": 0}, {"iterations": 2.5}, {"gap": -1}, {"gap": np.nan}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        TRWS(**options)
