"""The uniform cubic B-spline."""

import numpy as np

from medmrf.runtime.arrays import Floats


def cubic_basis(positions: Floats, count: int) -> Floats:
    """Return the weights (..., count) of control points that lie at 0, 1, ..., count − 1."""
    distance = np.abs(positions[..., None] - np.arange(count))
    far, near = np.maximum(2 - distance, 0), np.maximum(1 - distance, 0)
    return (far * far * far - 4 * near * near * near) / 6
