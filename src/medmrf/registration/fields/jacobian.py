"""How a displacement field changes volumes."""

from typing import TypeAlias

import numpy as np

from medmrf.imaging.separable import as_volume
from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import borrowing_step, finite_kernel
from medmrf.runtime.threads import share

Vector: TypeAlias = tuple[float, float, float]
# A slab of results stays in the cache, where a whole CT's would take fresh memory.
SLAB_VOXELS = 2**20


def slabs_of(shape: tuple[int, ...]) -> list[slice]:
    """Cut a volume across its first axis. A picture is one slab."""
    rows = shape[0] if len(shape) == 2 else max(1, SLAB_VOXELS // (shape[1] * shape[2]))
    return [slice(first, min(first + rows, shape[0])) for first in range(0, shape[0], rows)]


def jacobian_determinants(field: Floats, axes: Floats, slab: slice = slice(None)) -> Floats:
    """Return det(I + ∇field), by central differences inside and one-sided ones at the edges.

    `field` has shape (*grid, D), and column i of `axes` is the step along array axis i in the field's
    own coordinates. So the result is right for flipped and oblique grids too. In a volume it may be
    for one `slab`.
    """
    ndim = field.shape[-1]
    steps = np.eye(3)
    steps[3 - ndim :, 3 - ndim :] = axes
    volumes = np.empty(field[slab].shape[:-1], np.float32)
    result = as_volume(volumes)
    rows = np.ascontiguousarray(field, np.float32).reshape(-1, result.shape[1], ndim * result.shape[2])
    scale = np.float32(1 / np.linalg.det(steps))
    share(
        _determinants,
        len(result),
        3 * result.size,
        rows,
        slab.start or 0,
        steps.astype(np.float32),
        scale,
        result,
    )
    return volumes


@borrowing_step
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@borrowing_step
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@borrowing_step
def added(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@finite_kernel
def _determinants(
    first: int, last: int, rows: Floats, start: int, steps: Floats, scale: float, result: Floats
) -> None:
    depth, (_, height, width) = len(rows), result.shape
    ndim = rows.shape[2] // width
    rises = np.zeros((3, rows.shape[2]), np.float32)
    by_z, by_y, by_x = rises[0], rises[1], rises[2]
    half = np.float32(0.5)
    for z in range(start + first, start + last):
        for y in range(height):
            below, above = max(z - 1, 0), min(z + 1, depth - 1)
            behind, ahead = max(y - 1, 0), min(y + 1, height - 1)
            per_z, per_y = np.float32(1 / max(above - below, 1)), np.float32(1 / max(ahead - behind, 1))
            for i in range(len(by_z)):
                by_z[i] = (rows[above, y, i] - rows[below, y, i]) * per_z
                by_y[i] = (rows[z, ahead, i] - rows[z, behind, i]) * per_y
            if width > 1:
                line, further, inner = rows[z, y], rows[z, y, 2 * ndim :], by_x[ndim:]
                for i in range(len(further)):
                    inner[i] = (further[i] - line[i]) * half
                for i in range(ndim):
                    by_x[i], by_x[-1 - i] = line[ndim + i] - line[i], line[-1 - i] - line[-1 - i - ndim]
            if ndim == 2:
                for x in range(width):
                    e, f = steps[1, 1] + by_y[2 * x], steps[1, 2] + by_x[2 * x]
                    h, n = steps[2, 1] + by_y[2 * x + 1], steps[2, 2] + by_x[2 * x + 1]
                    result[z - start, y, x] = scale * (e * n - f * h)
                continue
            for x in range(width):
                p = steps[0, 0] + by_z[3 * x], steps[1, 0] + by_z[3 * x + 1], steps[2, 0] + by_z[3 * x + 2]
                q = steps[0, 1] + by_y[3 * x], steps[1, 1] + by_y[3 * x + 1], steps[2, 1] + by_y[3 * x + 2]
                r = steps[0, 2] + by_x[3 * x], steps[1, 2] + by_x[3 * x + 1], steps[2, 2] + by_x[3 * x + 2]
                result[z - start, y, x] = scale * dot(p, cross(q, r))
