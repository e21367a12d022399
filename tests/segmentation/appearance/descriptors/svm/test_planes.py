import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

from medmrf.segmentation.appearance.descriptors.svm.planes import CuttingPlanes

CASES, PLANES, SIZE = 3, 6, 5
FLOOR = np.array([-np.inf, -np.inf, -np.inf, 0.8, 0.8])


def random_problem(seed):
    random = np.random.default_rng(seed)
    directions = random.normal(size=(CASES, PLANES, SIZE)) + np.array([1, 0, 0, -1, 0])
    return np.ones(SIZE), directions.astype(np.float32), random.uniform(0, 4, (CASES, PLANES))


def oracle(prior, directions, losses, c):
    """Solve the primal, with all its constraints at once."""
    slacks = np.repeat(np.eye(CASES), PLANES, axis=0)
    result = minimize(
        lambda x: ((x[:SIZE] - prior) ** 2).sum() / 2 + c * x[SIZE:].sum(),
        np.append(prior, np.full(CASES, 20.0)),
        jac=lambda x: np.append(x[:SIZE] - prior, np.full(CASES, c)),
        bounds=[(low, None) for low in [*FLOOR, *np.zeros(CASES)]],
        constraints=LinearConstraint(np.hstack([directions.reshape(-1, SIZE), slacks]), losses.ravel()),
        method="SLSQP",
        tol=1e-9,
    )
    assert result.success
    return result.x[:SIZE], result.fun


def cut(planes, directions, losses, passes):
    """Give each case its most violated plane in turn, and return the dual's values on the way."""
    bounds = []
    for case in list(range(CASES)) * passes:
        worst = (losses[case] - directions[case] @ planes.weights).argmax()
        planes.add(case, directions[case, worst], losses[case, worst])
        planes.optimise(case)
        bounds.append(planes.lower_bound)
    return np.array(bounds)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("c", [0.05, 2.0])
def test_reaches_the_optimum_of_the_quadratic_program(seed, c):
    prior, directions, losses = random_problem(seed)
    planes = CuttingPlanes(prior, FLOOR, c, CASES, PLANES)
    bounds = cut(planes, directions, losses, 300)
    weights, optimum = oracle(prior, directions, losses, c)
    np.testing.assert_allclose(planes.weights, weights, atol=2e-3)
    assert bounds[-1] == pytest.approx(optimum, rel=1e-4)


def test_the_floor_holds_a_weight_that_the_planes_push_down():
    planes = CuttingPlanes(np.ones(2), np.array([-np.inf, 0.5]), 10.0, 1, 2)
    planes.add(0, np.float32([1, -1]), 4.0)
    for _ in range(40):
        planes.optimise(0)
    np.testing.assert_allclose(planes.weights, [4.5, 0.5], atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_merging_planes_keeps_a_rising_and_true_bound(seed):
    prior, directions, losses = random_problem(seed)
    bounds = cut(CuttingPlanes(prior, FLOOR, 2.0, CASES, 2), directions, losses, 300)
    optimum = oracle(prior, directions, losses, 2.0)[1]
    assert np.diff(bounds).min() > -1e-4
    assert 0.99 * optimum < bounds[-1] < optimum + 1e-4


def test_a_raised_c_reaches_its_own_optimum():
    prior, directions, losses = random_problem(0)
    planes = CuttingPlanes(prior, FLOOR, 0.05, CASES, PLANES)
    cut(planes, directions, losses, 20)
    planes.raise_c(2.0)
    cut(planes, directions, losses, 300)
    np.testing.assert_allclose(planes.weights, oracle(prior, directions, losses, 2.0)[0], atol=2e-3)
