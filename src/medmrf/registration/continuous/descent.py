"""Gradient descent for a fixed number of evaluations.

SciPy's optimisers take longer to import than these take to run, and their sums go through BLAS, whose
rounding can depend on the number of threads.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.solvers.adam import Adam

Objective: TypeAlias = Callable[[Floats], tuple[float, Floats]]
"""Returns a value and its gradient."""

# Runs are short, so little is remembered. Variables with a faint gradient take shorter steps.
ADAM = Adam(momentum=0.8, memory=0.9, epsilon=1e-30, relative_epsilon=0.05)
# A step that fails is cut to this share, and a descent ends at this share of its first step.
RETREAT = 0.3
SHORTEST_STEP = 1e-3


def adam(objective: Objective, start: Floats, evaluations: int, step: float) -> Floats:
    """Descend in many variables, each by about `step` at first and by less in the second half.

    Each variable moves at its own pace, which carries faint structures along with strong ones.
    The start is returned if nothing better was seen.
    """
    point, mean, power, values = start.copy(), np.zeros_like(start), np.zeros_like(start), []
    for done in range(evaluations):
        value, gradient = objective(point)
        values.append(value)
        rate = step * min(1, 2 * (evaluations - done) / evaluations) / (1 - ADAM.momentum ** (done + 1))
        ADAM.step(point, gradient, mean, power, rate, done)
    return point if values[-1] < values[0] else start


def bfgs(objective: Objective, start: Floats, evaluations: int, first_step: float) -> Floats:
    """Descend precisely in a few variables. The first step changes none by more than `first_step`."""
    point, identity = start, np.eye(len(start))
    value, gradient = objective(point)
    inverse_hessian = identity * first_step / max(np.abs(gradient).max(), 1e-30)
    step = -inverse_hessian @ gradient
    for _ in range(evaluations - 1):
        if np.abs(step).max() < SHORTEST_STEP * first_step:
            break
        trial_value, trial_gradient = objective(point + step)
        change = trial_gradient - gradient
        if (curvature := step @ change) > 0:
            projection = identity - np.outer(step, change) / curvature
            inverse_hessian = projection @ inverse_hessian @ projection.T + np.outer(step, step) / curvature
        else:
            inverse_hessian = inverse_hessian * 2
        if trial_value < value:
            point, value, gradient = point + step, trial_value, trial_gradient
            step = -inverse_hessian @ gradient
        else:
            step = step * RETREAT
    return point
