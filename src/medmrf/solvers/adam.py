"""Adam (Kingma and Ba, 2015): gradient descent in which each variable moves at its own pace."""

from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Floats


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
        mean += (1 - self.momentum) * (gradient - mean)
        power += (1 - self.memory) * (gradient * gradient - power)
        size = np.sqrt(power / (1 - self.memory ** (done + 1)))
        size += self.epsilon + (self.relative_epsilon and self.relative_epsilon * size.mean())
        point -= rate * mean / size
