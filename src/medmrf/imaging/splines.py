"""The uniform cubic B-spline."""

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import shared_formula


@shared_formula
def cubic_weight(offset: Floats) -> Floats:
    far, near = np.maximum(2 - np.abs(offset), 0), np.maximum(1 - np.abs(offset), 0)
    return (far * far * far - 4 * near * near * near) / 6


def cubic_basis(positions: Floats, count: int) -> Floats:
    """Return the weights (..., count) of control points that lie at 0, 1, ..., count − 1."""
    return cubic_weight(positions[..., None] - np.arange(count))
