"""How precisely two aligned images fix their match in each place.

A window's Fisher information about a shift is its structure tensor over the variance that the match
leaves unexplained. Its inverse is the Cramér-Rao bound (Robinson and Milanfar, IEEE TIP 13, 2004).
The tensor multiplies one image's gradient by the other's, so that noise and unshared edges add little.
"""

import numpy as np

from medmrf.imaging.separable import as_volume
from medmrf.imaging.similarities.correlation import LEAST_MASS, LocalCorrelation
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import finite_kernel
from medmrf.runtime.threads import map_in_threads, share

# Keeps plain ground from dividing by zero, in squares of the typical local deviation.
LEAST_RESIDUAL = 1e-3


class AlignedImages:
    """Two aligned images, each with a margin of one voxel, in the windows of `LocalCorrelation`."""

    def __init__(self, fixed: Floats, moving: Floats, weights: Floats, overlap: float, noise: float) -> None:
        self.padded, self.weights = (fixed, moving), weights
        still = np.zeros(weights.ndim, int)
        self.images = self._shifted(fixed, still), self._shifted(moving, still)
        self.measure = LocalCorrelation(*self.images, weights, 0, overlap, noise)

    def information(self, misfit: float) -> Floats:
        """Return the upper triangle of each cell's matrix, row by row, in inverse square voxels.

        The share `misfit` of a window's variance always counts as unexplained, since interpolation
        matches no edge exactly.
        """
        one, other, covariance = self.measure.covariances(*self.images)
        residual, ndim = (1 + misfit) * np.sqrt(one * other) - np.abs(covariance), self.weights.ndim
        tensors = np.empty((6, *residual.shape), np.float32)
        cells = as_volume(tensors, 1)
        share(
            _sum_tensors,
            cells.shape[1],
            self.weights.size,
            cells,
            *map(as_volume, (*self.padded, self.weights)),
        )
        scale = np.sign(covariance) * self.measure.scales.prod() / np.float32(2**ndim)
        tensors *= scale / (np.maximum(residual, 0) + np.float32(LEAST_RESIDUAL))
        return tensors if ndim == 3 else tensors[3:]

    def gains(self) -> Floats:
        """Return what each shift by one voxel saves each cell, as a mean over shifting either image."""
        (fixed, moving), measure, steps = self.images, self.measure, np.eye(self.weights.ndim, dtype=int)

        def cost_of(shift: Ints) -> Floats:
            forwards = measure.window_costs(fixed, self._shifted(self.padded[1], shift))[0]
            return (forwards + measure.window_costs(self._shifted(self.padded[0], -shift), moving)[0]) / 2

        costs = np.stack(list(map_in_threads(cost_of, [*steps, *-steps])))
        return (measure.window_costs(fixed, moving)[0] - costs) / np.maximum(measure.mass, LEAST_MASS)

    def _shifted(self, padded: Floats, shift: Ints) -> Floats:
        return np.ascontiguousarray(padded[*map(slice, 1 + shift, 1 + shift + self.weights.shape)])


def remaining_share(information: Floats, prior: float) -> Floats:
    """Return the share of a prior's variance that the information leaves, as a mean over the axes.

    `prior` is the prior's own information. Where the images contradict each other, all of it is left.
    """
    entries = information / np.float32(prior)
    if len(entries) == 3:
        yy, yx, xx = entries[0] + 1, entries[1], entries[2] + 1
        minors, determinant = np.stack([xx, yy]), yy * xx - yx**2
    else:
        zz, zy, zx, yy, yx, xx = entries[0] + 1, *entries[1:3], entries[3] + 1, entries[4], entries[5] + 1
        minors = np.stack([yy * xx - yx**2, zz * xx - zx**2, zz * yy - zy**2])
        determinant = zz * minors[0] - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)
    # Sylvester's criterion, and a share under 1.
    is_told = (xx > 0) & (minors[0] > 0) & (determinant > np.abs(minors.mean(axis=0)))
    return np.divide(minors.mean(axis=0), determinant, out=np.ones_like(xx), where=is_told)


@finite_kernel
def _sum_tensors(
    first: int, last: int, cells: Floats, fixed: Floats, moving: Floats, weights: Floats
) -> None:
    """Sum the symmetric products of the padded images' central differences. A picture has no margin in z."""
    depth, height, width = weights.shape
    margin, columns = (len(fixed) - depth) // 2, np.empty((6, width + 1), np.float32)
    zz, zy, zx, yy, yx, xx = columns[0], columns[1], columns[2], columns[3], columns[4], columns[5]
    for k in range(first, last):
        for j in range(cells.shape[2]):
            for x in range(width + 1):
                zz[x] = zy[x] = zx[x] = yy[x] = yx[x] = xx[x] = 0
            for z in range(2 * k, min(2 * k + 2, depth)):
                for y in range(2 * j, min(2 * j + 2, height)):
                    at, above = z + margin, z + 2 * margin
                    for x in range(width):
                        fz = fixed[above, y + 1, x + 1] - fixed[z, y + 1, x + 1]
                        mz = moving[above, y + 1, x + 1] - moving[z, y + 1, x + 1]
                        fy = fixed[at, y + 2, x + 1] - fixed[at, y, x + 1]
                        my = moving[at, y + 2, x + 1] - moving[at, y, x + 1]
                        fx = fixed[at, y + 1, x + 2] - fixed[at, y + 1, x]
                        mx = moving[at, y + 1, x + 2] - moving[at, y + 1, x]
                        weight = weights[z, y, x] / np.float32(8)
                        zz[x] += weight * (fz * mz + mz * fz)
                        zy[x] += weight * (fz * my + mz * fy)
                        zx[x] += weight * (fz * mx + mz * fx)
                        yy[x] += weight * (fy * my + my * fy)
                        yx[x] += weight * (fy * mx + my * fx)
                        xx[x] += weight * (fx * mx + mx * fx)
            for entry in range(6):
                for i in range(cells.shape[3]):
                    cells[entry, k, j, i] = columns[entry, 2 * i] + columns[entry, 2 * i + 1]
