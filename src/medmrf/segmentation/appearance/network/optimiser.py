"""One step of gradient descent: Muon for the hidden weights, Adam for the rest.

Muon (Jordan et al., 2024) replaces a weight matrix's momentum by the nearest orthogonal matrix. Every
layer then learns at the same pace in all its directions, so the network needs no normalising layers.
"""

from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Floats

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
    size = np.linalg.norm(gram)
    if size == 0:
        return matrix
    gram /= size
    identity = np.eye(len(gram), dtype=np.float32)
    mixing = identity / np.sqrt(size)
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        factor = linear * identity + cubic * gram + quintic * (gram @ gram)
        mixing, gram = mixing @ factor, factor @ gram @ factor
    return matrix @ mixing


def muon_step(weights: Floats, gradient: Floats, momentum: Floats, rate: float, decay: float) -> None:
    momentum *= MOMENTUM
    momentum += gradient
    direction = orthogonalised((gradient + MOMENTUM * momentum).reshape(-1, weights.shape[-1]))
    weights *= 1 - rate * decay
    weights -= rate * direction.reshape(weights.shape)
