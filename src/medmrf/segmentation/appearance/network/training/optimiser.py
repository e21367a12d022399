"""One step of gradient descent: Muon for the hidden weights, Adam for the rest.

Muon (Jordan et al., 2024) replaces a weight matrix's momentum by the nearest orthogonal matrix. Every
layer then learns at the same pace in all its directions, so the network needs no normalising layers.
"""

from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.kernels import kernel
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import add_weight_gradient, convolve
from medmrf.segmentation.appearance.network.layers.precision import write_operands
from medmrf.segmentation.appearance.network.layers.tables import matrix_of, stack_of, vector_of
from medmrf.solvers.adam import adam_step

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
def update_variables(
    like: Array, table: Floats, muon_rate: float, decay: float, adam: tuple[float, ...]
) -> float:
    """Step along the patches' gradients, and clear them. The result is finite if the values still are.

    A row of the table holds flat values, their gradients by patch, their momentum, and any power for Adam.
    Weights then come again in their own shape, with their operands, whose type is that of `like`.
    """
    total, real = 0.0, np.float32
    for row in table:
        values, gradients = vector_of(row[0], real), matrix_of(row[1], real)
        momentum, power, weights = vector_of(row[2], real), vector_of(row[3], real), stack_of(row[4], real)
        gradient = np.zeros(len(values), real)
        for patch in range(len(gradients)):
            for i in range(len(values)):
                gradient[i] += gradients[patch, i]
                gradients[patch, i] = 0
        if len(power):
            adam_step(values, momentum, power, gradient, adam)
        else:
            _muon_step(values, momentum, gradient, weights.shape[2], muon_rate, decay)
        if len(weights):
            write_operands(weights, stack_of(row[5], like.dtype), stack_of(row[6], like.dtype))
        # Muon mixes all of a layer's gradient into each weight, so one row tells.
        for i in range(weights.shape[2] or len(values)):
            total += values[i]
    return total


@kernel
def _muon_step(
    values: Floats, momentum: Floats, ahead: Floats, width: int, rate: float, decay: float
) -> None:
    """`ahead` is the gradient, to which Nesterov's share of the momentum is added."""
    for i in range(len(ahead)):
        momentum[i] = np.float32(MOMENTUM) * momentum[i] + ahead[i]
        ahead[i] += np.float32(MOMENTUM) * momentum[i]
    direction = orthogonalised(ahead.reshape(-1, width)).ravel()
    for i in range(len(values)):
        values[i] = np.float32(1 - rate * decay) * values[i] - np.float32(rate) * direction[i]
