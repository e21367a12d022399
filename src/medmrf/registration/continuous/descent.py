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
ADAM = Adam(momentum=0.6, memory=0.9, epsilon=1e-30, relative_epsilon=0.05)
# A step that fails is cut to this share, and a descent ends at this share of its first step.
RETREAT = 0.3
SHORTEST_STEP = 1e-3
# No step is longer than this many first steps: the masks and the overlap were set near the start.
LONGEST_STEP = 2.0


def adam(
    gradient_at: Callable[[Floats], Floats], start: Floats, evaluations: int, step: float | Floats
) -> Floats:
    """Descend in many variables, each by about its `step` at first and by less in the second half.

    Each variable moves at its own pace, which carries faint structures along with strong ones.
    """
    moved, mean, power = np.zeros((3, *start.shape), start.dtype)
    for done in range(evaluations):
        rate = min(1, 2 * (evaluations - done) / evaluations) / (1 - ADAM.momentum ** (done + 1))
        ADAM.step(moved, gradient_at(start + step * moved), mean, power, rate, done)
    return start + step * moved


def bfgs(objective: Objective, start: Floats, evaluations: int, first_step: float) -> Floats:
    """Descend precisely in a few variables. The first step changes none by more than `first_step`."""
    point, identity = start, np.eye(len(start))
    value, gradient = objective(point)
    inverse_hessian = identity * first_step / max(np.abs(gradient).max(), 1e-30)
    step = -inverse_hessian @ gradient
    for _ in range(evaluations - 1):
        if np.abs(step).max() < SHORTEST_STEP * first_step:
            break
        step = step * min(1, LONGEST_STEP * first_step / np.abs(step).max())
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
