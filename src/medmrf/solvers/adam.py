"""Adam (Kingma and Ba, 2015): gradient descent in which each variable moves at its own pace."""

from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import finite_kernel


@dataclass(frozen=True)
class Adam:
    """The running mean starts at zero and is not corrected for that, so the first steps are short."""

    momentum: float = 0.9  # share of the mean gradient that is kept each step
    memory: float = 0.99  # the same for its mean square
    epsilon: float = 1e-8  # a variable whose gradient is under this takes shorter steps
    relative_epsilon: float = 0.0  # the same, as a share of all the variables' mean gradient

    def step(
        self, point: Floats, gradient: Floats, mean: Floats, power: Floats, rate: float, done: int
    ) -> None:
        """Update `point`, and the running `mean` and mean square `power`, after `done` earlier steps."""
        flat = (np.frombuffer(each, each.dtype) for each in (point, mean, power))  # Never a copy.
        _step(
            *flat,
            gradient.ravel(),
            (self.momentum, self.memory, self.epsilon, self.relative_epsilon),
            rate,
            1 / (1 - self.memory ** (done + 1)),
        )


@finite_kernel
def _step(
    point: Floats,
    mean: Floats,
    power: Floats,
    gradient: Floats,
    adam: tuple[float, ...],
    rate: float,
    gain: float,
) -> None:
    real, total = point.dtype.type, 0.0
    for i in range(len(point)):
        mean[i] += real(1 - adam[0]) * (gradient[i] - mean[i])
        power[i] += real(1 - adam[1]) * (gradient[i] * gradient[i] - power[i])
        total += np.sqrt(real(gain) * power[i])
    least = real(adam[2] + adam[3] * total / len(point))
    for i in range(len(point)):
        point[i] -= real(rate) * mean[i] / (np.sqrt(real(gain) * power[i]) + least)
