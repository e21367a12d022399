"""What continuous refinement charges for a rough deformation, and for one that nears a fold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.separable import as_volume
from medmrf.registration.fields.jacobian import Vector, added, cross, dot
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_step, finite_kernel

# A knee beyond any real strain gives the quadratic penalty, which pulls as hard at this many usual knees.
FAR_KNEE = 10.0
EQUAL_COST_KNEES = 5
SQUEEZE = 2.0


class Stiffness(NamedTuple):
    """What a unit of strain, and a unit change of strain from voxel to voxel, cost for each voxel."""

    stretch: float
    bend: float
    stretch_knee: float
    bend_knee: float
    least_volume: float  # a cell that keeps less on the way to either image pays for the square of the lack
    scales: tuple[float, ...] = (1.0,)  # of each component's strains

    def times(self, factors: ArrayLike) -> "Stiffness":
        """Multiply both weights and both knees."""
        return Stiffness._make([*np.multiply(self[:4], factors).tolist(), *self[4:]])

    def quadratic(self) -> "Stiffness":
        gain = FAR_KNEE / EQUAL_COST_KNEES
        stretch, bend = gain * self.stretch / self.stretch_knee, gain * self.bend / self.bend_knee
        return self._replace(stretch=stretch, bend=bend, stretch_knee=FAR_KNEE, bend_knee=FAR_KNEE)


def roughness(
    displacements: Floats, spacing: int, factor: int, stiffness: Stiffness, local: Floats
) -> tuple[float, Floats]:
    """Return the sum of the control points' penalties, each times its `local` weight, and its gradient."""
    strains = displacements / np.float32(spacing)
    gradient = np.zeros_like(strains)
    shape, width, scales = (
        np.array(strains.shape[1:]),
        spacing / factor,
        np.array(stiffness.scales, np.float32)[:, None],
    )
    flat, flat_gradient, total = (
        strains.reshape(len(strains), -1) * scales,
        gradient.reshape(len(strains), -1),
        0.0,
    )
    terms = (
        (1, stiffness.stretch, stiffness.stretch_knee),
        (2, stiffness.bend / width, stiffness.bend_knee * width),
    )
    for order, weight, knee in terms:
        total += _robust_differences(flat, shape, order, weight, knee, local.ravel(), flat_gradient)
    flat_gradient *= scales
    for half in np.float32(-0.5), np.float32(0.5):
        pulls = np.zeros_like(strains)
        total += _squeezing(
            as_volume(half * strains, 1), SQUEEZE, stiffness.least_volume, as_volume(pulls, 1)
        )
        gradient += half * pulls
    return total, gradient / np.float32(spacing)


@finite_kernel
def _robust_differences(
    values: Floats, shape: Ints, order: int, weight: float, knee: float, local: Floats, gradient: Floats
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
        total += local[i] * (root - np.float32(knee))
        squares[i] = np.float32(weight) * local[i] / root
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
    flat, pulls, size, total = values.ravel(), gradient.ravel(), depth * height * width, 0.0
    lacks = np.empty(width - 1, np.float32)
    for row in range(depth * height):
        z, y = divmod(row, height)
        for way in (1, -1):
            if not (0 <= z + way * (ndim - 2) < depth and 0 <= y + way < height):
                continue
            first, steps = row * width + (way < 0), (way * (ndim - 2) * height * width, way * width, way)
            for i in range(len(lacks)):
                a, b, c = _edges(flat, first + i, steps, size, ndim)
                lacks[i] = np.float32(least) - dot(a, cross(b, c))
            for i in range(len(lacks)):
                if lacks[i] > 0:
                    total += weight * lacks[i] ** 2
                    a, b, c = _edges(flat, first + i, steps, size, ndim)
                    for axis, cofactors in enumerate((cross(b, c), cross(c, a), cross(a, b))):
                        for component in range(ndim):
                            pull = 2 * weight * lacks[i] * way * cofactors[component + 3 - ndim]
                            pulls[component * size + first + i] += pull
                            pulls[component * size + first + i + steps[axis]] -= pull
    return total


@borrowing_step
def _edges(flat: Floats, at: int, steps: tuple[int, int, int], size: int, ndim: int) -> tuple[Vector, ...]:
    """Return the three deformed edges that meet at a control point."""
    way, one, zero = np.float32(steps[2]), np.float32(1), np.float32(0)
    return (
        added((one, zero, zero), way, _rise(flat, at, steps[0], size, ndim)),
        added((zero, one, zero), way, _rise(flat, at, steps[1], size, ndim)),
        added((zero, zero, one), way, _rise(flat, at, steps[2], size, ndim)),
    )


@borrowing_step
def _rise(flat: Floats, at: int, step: int, size: int, ndim: int) -> Vector:
    y, x = at + (ndim - 2) * size, at + (ndim - 1) * size
    return (
        (flat[np.uint64(at + step)] - flat[np.uint64(at)]) * np.float32(ndim - 2),
        flat[np.uint64(y + step)] - flat[np.uint64(y)],
        flat[np.uint64(x + step)] - flat[np.uint64(x)],
    )
