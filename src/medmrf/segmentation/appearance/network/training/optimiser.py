"""One step of gradient descent: Muon for the hidden weights, Adam for the rest.

Muon (Jordan et al., 2024) replaces a weight matrix's momentum by the nearest orthogonal matrix. Every
layer then learns at the same pace in all its directions, so the network needs no normalising layers.
"""

from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import kernel

MOMENTUM = 0.9
# A quintic whose repetition pushes all singular values in (0, 1] to about 1.
NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 4


@dataclass(frozen=True)
class OptimiserSettings:
    muon_rate: float = 0.025  # the peak learning rate of the hidden weights
    weight_decay: float = 0.03
    adam_rate: float = 0.012  # that of the heads and biases
    warm_up_share: float = 0.03  # of the steps

    def schedule(self, step: int, steps: int) -> float:
        """Return the share of the peak learning rate: a short warm-up, then a linear decay to zero."""
        return min((step + 1) / (self.warm_up_share * steps + 1), 1 - step / steps)


def orthogonalised(matrix: Floats) -> Floats:
    """Return a matrix with the same singular vectors, and singular values near 1."""
    if matrix.shape[0] < matrix.shape[1]:
        return orthogonalised(matrix.T).T
    # The iteration runs on the small Gram matrix, so the tall one is multiplied only twice.
    gram = matrix.T @ matrix
    size = np.linalg.norm(gram) or np.float32(1)
    gram /= size
    identity = np.eye(len(gram), dtype=np.float32)
    mixing = identity / np.sqrt(size)
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        factor = linear * identity + cubic * gram + quintic * (gram @ gram)
        mixing, gram = mixing @ factor, factor @ gram @ factor
    return matrix @ mixing


def muon_step(weights: Floats, gradients: Floats, momentum: Floats, rate: float, decay: float) -> None:
    """Step along the sum of `gradients`, which has one for each patch, and clear them."""
    ahead = np.empty((weights.size // weights.shape[-1], weights.shape[-1]), np.float32)
    _nesterov(gradients.reshape(len(gradients), -1), momentum.reshape(-1), ahead.reshape(-1))
    _descend(weights.reshape(-1), orthogonalised(ahead).ravel(), 1 - rate * decay, rate)


@kernel
def _nesterov(gradients: Floats, momentum: Floats, ahead: Floats) -> None:
    ahead[:] = 0
    for gradient in gradients:
        for i in range(len(ahead)):
            ahead[i] += gradient[i]
            gradient[i] = 0
    for i in range(len(ahead)):
        momentum[i] = np.float32(MOMENTUM) * momentum[i] + ahead[i]
        ahead[i] += np.float32(MOMENTUM) * momentum[i]


@kernel
def _descend(weights: Floats, direction: Floats, kept: float, rate: float) -> None:
    for i in range(len(weights)):
        weights[i] = np.float32(kept) * weights[i] - np.float32(rate) * direction[i]
