"""One step of gradient descent: Muon for the hidden weights, Adam for the rest.

Muon (Jordan et al., 2024) replaces a weight matrix's momentum by the nearest orthogonal matrix. Every
layer then learns at the same pace in all its directions, so the network needs no normalising layers.
"""

from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import kernel
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import add_weight_gradient, convolve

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


@kernel
def orthogonalised(matrix: Floats) -> Floats:
    """Return a matrix with the same singular vectors, and singular values near 1. Its sides are a layer's."""
    # The iteration runs on the small Gram matrix, so the tall one is multiplied only twice.
    width, (linear, cubic, quintic) = matrix.shape[1], NEWTON_SCHULZ
    stack = np.zeros((1, width, width), np.float32)
    add_weight_gradient(matrix, np.zeros(1, np.intp), matrix, stack, 0, len(matrix))
    gram, size = stack[0], 1e-60
    for value in gram.ravel():
        size += float(value) ** 2
    scale = size**-0.5
    _combine(gram, scale, gram, 0.0, 0.0)
    mixing = gram
    for step in range(NEWTON_SCHULZ_STEPS):
        factor = _product(gram, gram)
        _combine(factor, quintic, gram, cubic, linear)
        mixing = _product(mixing, factor) if step else factor
        if step < NEWTON_SCHULZ_STEPS - 1:
            gram = _product(_product(factor, gram), factor)
    _combine(mixing, scale**0.5, mixing, 0.0, 0.0)
    return _product(matrix, mixing)


@kernel
def _product(left: Floats, right: Floats) -> Floats:
    result, width = np.empty((len(left), right.shape[1]), np.float32), right.shape[1]
    weights = right.reshape((1, len(right), width))
    convolve(left, np.zeros(1, np.intp), weights, np.zeros(width, np.float32), 1.0, result, 0, len(left))
    return result


@kernel
def _combine(matrix: Floats, own: float, other: Floats, of_other: float, of_identity: float) -> None:
    for row in range(len(matrix)):
        for i in range(matrix.shape[1]):
            matrix[row, i] = np.float32(own) * matrix[row, i] + np.float32(of_other) * other[row, i]
        matrix[row, row] += of_identity


@kernel
def muon_step(weights: Floats, gradients: Floats, momentum: Floats, rate: float, decay: float) -> None:
    """Step along the sum of `gradients`, which has one for each patch, and clear them."""
    ahead, flat, past = np.zeros(weights.size, np.float32), weights.ravel(), momentum.ravel()
    for gradient in gradients.reshape(len(gradients), -1):
        for i in range(len(ahead)):
            ahead[i] += gradient[i]
            gradient[i] = 0
    for i in range(len(ahead)):
        past[i] = np.float32(MOMENTUM) * past[i] + ahead[i]
        ahead[i] += np.float32(MOMENTUM) * past[i]
    direction = orthogonalised(ahead.reshape(-1, weights.shape[-1])).ravel()
    for i in range(len(flat)):
        flat[i] = np.float32(1 - rate * decay) * flat[i] - np.float32(rate) * direction[i]
