"""What continuous refinement charges for a rough deformation, and for one that nears a fold."""

from typing import NamedTuple

import numpy as np

from medmrf.imaging.separable import as_volume
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import finite_kernel

# Penalties are quadratic up to these strains and linear beyond, so that organs can slide past each other.
STRETCH_KNEE = 0.03
BEND_KNEE = 0.02
# A knee beyond any real strain gives the quadratic penalty, which pulls as hard at this many usual knees.
FAR_KNEE = 10.0
EQUAL_COST_KNEES = 5
# A cell of control points that keeps less than this share of its volume pays for the square of the lack.
SQUEEZED_VOLUME = 0.3
SQUEEZE = 1.0


class Stiffness(NamedTuple):
    """What a unit of strain, and a unit change of strain from voxel to voxel, cost for each voxel."""

    stretch: float
    bend: float
    is_robust: bool


def roughness(displacements: Floats, spacing: int, factor: int, stiffness: Stiffness) -> tuple[float, Floats]:
    """Return the sum of the control points' penalties, and its gradient."""
    strains = displacements / np.float32(spacing)
    gradient = np.zeros_like(strains)
    flat, flat_gradient = strains.reshape(len(strains), -1), gradient.reshape(len(strains), -1)
    shape, width = np.array(strains.shape[1:]), spacing / factor
    total = _squeezing(as_volume(strains, 1), SQUEEZE, SQUEEZED_VOLUME, as_volume(gradient, 1))
    terms = [(1, stiffness.stretch, STRETCH_KNEE), (2, stiffness.bend / width, BEND_KNEE * width)]
    for order, weight, knee in terms:
        if not stiffness.is_robust:
            weight, knee = weight * FAR_KNEE / (EQUAL_COST_KNEES * knee), FAR_KNEE
        total += _robust_differences(flat, shape, order, weight, knee, flat_gradient)
    return total, gradient / np.float32(spacing)


@finite_kernel
def _robust_differences(
    values: Floats, shape: Ints, order: int, weight: float, knee: float, gradient: Floats
) -> float:
    """Charge each node √(knee² + Σ difference²) − knee, over its first or second differences."""
    ndim, size = values.shape
    differences = np.zeros((ndim, ndim, size), np.float32)
    squares = np.zeros(size, np.float32)
    stride = size
    for axis in range(ndim):
        block, stride = stride, stride // shape[axis]
        length = block - order * stride
        for component in range(ndim):
            line, found = values[component], differences[axis, component]
            ahead, further = line[stride:], line[order * stride :]
            for i in range(size - order * stride):
                rise = ahead[i] - line[i]
                found[i] = rise if order == 1 else further[i] - ahead[i] - rise
            # Differences that ran off the end of the axis, into the next line, are void.
            for start in range(length, size, block):
                for i in range(order * stride):
                    found[start + i] = 0
            centred = squares[(order - 1) * stride :]
            for i in range(size - order * stride):
                centred[i] += found[i] * found[i]
    total = 0.0
    for i in range(size):
        root = np.sqrt(squares[i] + np.float32(knee * knee))
        total += root - np.float32(knee)
        squares[i] = np.float32(weight) / root
    stride = size
    for axis in range(ndim):
        stride //= shape[axis]
        count, centred = size - order * stride, squares[(order - 1) * stride :]
        for component in range(ndim):
            found = differences[axis, component]
            for i in range(count):
                found[i] *= centred[i]
            for tap in range(order + 1):
                factor = np.float32(2 * tap - 1 if order == 1 else (-2 if tap == 1 else 1))
                line = gradient[component, tap * stride :]
                for i in range(count):
                    line[i] += factor * found[i]
    return weight * total


@finite_kernel
def _squeezing(values: Floats, weight: float, least: float, gradient: Floats) -> float:
    """Charge for the first and the last corner of each cell of control points, if it has lost volume."""
    ndim, depth, height, width = values.shape
    one, total = np.float32(1), 0.0
    volumes, flat = np.empty(width, np.float32), np.zeros(width, np.float32)
    edges, cofactors = np.zeros((3, 3)), np.empty((3, 3))
    for z in range(depth):
        for y in range(height):
            for way in (1, -1):
                k, j = z + way * (ndim - 2), y + way
                if not (0 <= k < depth and 0 <= j < height):
                    continue
                here, there, sign = (1 - way) // 2, (1 + way) // 2, np.float32(way)
                w, w_z = (values[0, z, y, here:], values[0, k, y, here:]) if ndim == 3 else (flat, flat)
                w_y, w_x = (values[0, z, j, here:], values[0, z, y, there:]) if ndim == 3 else (flat, flat)
                v, v_z = values[ndim - 2, z, y, here:], values[ndim - 2, k, y, here:]
                v_y, v_x = values[ndim - 2, z, j, here:], values[ndim - 2, z, y, there:]
                u, u_z = values[ndim - 1, z, y, here:], values[ndim - 1, k, y, here:]
                u_y, u_x = values[ndim - 1, z, j, here:], values[ndim - 1, z, y, there:]
                for i in range(width - 1):
                    a, b, c = one + sign * (w_z[i] - w[i]), w_y[i] - w[i], w_x[i] - w[i]
                    d, e, f = v_z[i] - v[i], one + sign * (v_y[i] - v[i]), sign * (v_x[i] - v[i])
                    g, h, n = u_z[i] - u[i], sign * (u_y[i] - u[i]), one + sign * (u_x[i] - u[i])
                    volumes[i] = a * (e * n - f * h) - b * (d * n - f * g) + c * (d * h - e * g)
                for i in range(width - 1):
                    lack = least - volumes[i]
                    if lack <= 0:
                        continue
                    total += weight * lack * lack
                    x = i + here
                    for row in range(3 - ndim, 3):
                        component = row + ndim - 3
                        own = values[component, z, y, x]
                        edges[row, 0] = way * (values[component, k, y, x] - own)
                        edges[row, 1] = way * (values[component, z, j, x] - own)
                        edges[row, 2] = way * (values[component, z, y, x + way] - own)
                        edges[row, row] += 1
                    if ndim == 2:
                        edges[0, 0] = 1
                    for row in range(3 - ndim, 3):
                        p, q, component = (row + 1) % 3, (row + 2) % 3, row + ndim - 3
                        for column in range(3):
                            r, s = (column + 1) % 3, (column + 2) % 3
                            cofactor = edges[p, r] * edges[q, s] - edges[p, s] * edges[q, r]
                            cofactors[row, column] = -2 * weight * lack * way * cofactor
                            gradient[component, z, y, x] -= cofactors[row, column]
                        gradient[component, k, y, x] += cofactors[row, 0]
                        gradient[component, z, j, x] += cofactors[row, 1]
                        gradient[component, z, y, x + way] += cofactors[row, 2]
    return total
