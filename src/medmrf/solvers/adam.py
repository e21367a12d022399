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
        adam_step(*flat, gradient.ravel(), self.numbers(rate, done))

    def numbers(self, rate: float, done: int) -> tuple[float, ...]:
        """Return what `adam_step` takes, for kernels that call it themselves."""
        gain = 1 / (1 - self.memory ** (done + 1))
        return self.momentum, self.memory, self.epsilon, self.relative_epsilon, float(rate), gain


@finite_kernel
def adam_step(
    point: Floats, mean: Floats, power: Floats, gradient: Floats, numbers: tuple[float, ...]
) -> None:
    momentum, memory, epsilon, relative_epsilon, rate, gain = numbers
    real, total = point.dtype.type, 0.0
    for i in range(len(point)):
        mean[i] += real(1 - momentum) * (gradient[i] - mean[i])
        power[i] += real(1 - memory) * (gradient[i] * gradient[i] - power[i])
        total += np.sqrt(real(gain) * power[i])
    least = real(epsilon + relative_epsilon * total / len(point))
    for i in range(len(point)):
        point[i] -= real(rate) * mean[i] / (np.sqrt(real(gain) * power[i]) + least)
