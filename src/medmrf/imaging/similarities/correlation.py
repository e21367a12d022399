"""Local correlation: in each small window, how well one image is a linear function of the other.

Between modalities contrast is inverted in some places and not in others, so there the sign is ignored.
Moments are summed over cells of two voxels a side, and a window is a weighted block of three cells a
side, so all filtering happens on an eighth of the voxels.
"""

import math

import numpy as np

from medmrf.imaging.filters import filter_axis, share
from medmrf.imaging.separable import as_volume, block_sums
from medmrf.imaging.similarities.measure import SmoothMeasure, weighted_mean
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.kernels import finite_kernel

# Narrow windows follow thin vessels and sliding surfaces best. Where the sign may change from place to
# place they are narrower still, so that few span two kinds of edge.
SIGNED_TAPS, UNSIGNED_TAPS = (0.09, 0.82, 0.09), (0.04, 0.92, 0.04)
# Variance below this, in squares of the image's typical local deviation, is taken for noise.
NOISE_VARIANCE = 0.01
# A variance is a difference of float32 squares, so this share of the squared mean is noise as well.
ROUNDING = 1e-5
LEAST_MASS = 1e-6


class LocalCorrelation(SmoothMeasure):
    """A window costs 1 − ρ², where ρ = (|covariance| + ε) / √((fixed variance + ε)(moving variance + ε)).

    With ε above the line as well, equal images cost exactly nothing. Given the `sign`, 1 or −1, that
    all windows' covariances should have, the cost is 2 − 2ρ with that sign, which pulls from further away.
    """

    def __init__(self, fixed: Floats, moving: Floats, weights: Floats, sign: int = 0) -> None:
        super().__init__(fixed, moving, weights)
        self.sign, self.taps = np.float32(sign), SIGNED_TAPS if sign else UNSIGNED_TAPS
        self.mass = self._windows(block_sums(weights, 2)[None])[0]
        self.moving_scale = self._scale_of(moving)
        self.standard_fixed = fixed * self._scale_of(fixed)
        self.fixed_moments = self._moments(self.standard_fixed, self.standard_fixed, 1.0)

    def cell_costs(self, described: Array, cell: int) -> Floats:
        return block_sums(self._window_costs(np.ascontiguousarray(described))[0], cell // 2)

    def cost_and_gradient(self, moving: Floats) -> tuple[float, Floats]:
        costs, by_moments = self._window_costs(moving)
        gradient = np.empty_like(moving)
        cells = as_volume(self._windows(by_moments), 1)
        volumes = map(as_volume, (self.standard_fixed, moving, self.weights, gradient))
        share(_spread_gradient, cells.shape[1], moving.size, cells, self.moving_scale, *volumes)
        return float(costs.sum(dtype=float)), gradient

    def _window_costs(self, moving: Floats) -> tuple[Floats, Floats]:
        """Return each window's cost, and its derivatives by the window's three moving moments."""
        moments = self._moments(self.standard_fixed, moving, self.moving_scale)
        costs = np.empty_like(self.mass)
        flat = self.fixed_moments.reshape(3, -1), moments.reshape(3, -1), costs.ravel()
        _price_windows(self.mass.ravel(), self.sign, *flat)
        return costs, moments

    def inverted_share(self, moving: Floats) -> float:
        """Return the share of the squared correlation that comes from windows of opposite contrast."""
        mass = np.maximum(self.mass, LEAST_MASS)
        fixed_mean, fixed_square, _ = self.fixed_moments / mass
        mean, square, product = self._moments(self.standard_fixed, moving, self.moving_scale) / mass
        variances = np.maximum([fixed_square - fixed_mean**2, square - mean**2], 0) + NOISE_VARIANCE
        covariance = product - mean * fixed_mean
        return weighted_mean(covariance < 0, self.mass * covariance**2 / variances.prod(axis=0))

    def _scale_of(self, voxels: Floats) -> np.float32:
        """Return the factor that makes the deviation of a typical window 1."""
        sums, squares, _ = self._moments(voxels, voxels, 1.0)
        mass = np.maximum(self.mass, LEAST_MASS)
        deviations = np.sqrt(np.maximum(squares / mass - (sums / mass) ** 2, 0))
        return np.float32(1 / (weighted_mean(deviations, self.mass) or 1.0))

    def _moments(self, fixed: Floats, moving: Floats, scale: float | np.float32) -> Floats:
        """Return each window's weighted sums of m, m² and m·f."""
        sums = np.empty((3, *self.mass.shape), np.float32)
        cells = as_volume(sums, 1)
        volumes = map(as_volume, (fixed, moving, self.weights))
        share(_sum_cells, cells.shape[1], moving.size, cells, np.float32(scale), *volumes)
        return self._windows(sums)

    def _windows(self, cells: Floats) -> Floats:
        for axis in range(1, cells.ndim):
            cells = filter_axis(cells, self.taps, axis)
        return cells


@finite_kernel
def _sum_cells(
    first: int, last: int, cells: Floats, scale: float, fixed: Floats, moving: Floats, weights: Floats
) -> None:
    depth, height, width = fixed.shape
    columns = np.empty((3, width + 1), np.float32)
    sums, squares, products = columns[0], columns[1], columns[2]
    for k in range(first, last):
        for j in range(cells.shape[2]):
            for x in range(width + 1):
                sums[x] = squares[x] = products[x] = 0
            for z in range(2 * k, min(2 * k + 2, depth)):
                for y in range(2 * j, min(2 * j + 2, height)):
                    for x in range(width):
                        value = scale * moving[z, y, x]
                        weighted = weights[z, y, x] * value
                        sums[x] += weighted
                        squares[x] += weighted * value
                        products[x] += weighted * fixed[z, y, x]
            for moment in range(3):
                for i in range(cells.shape[3]):
                    cells[moment, k, j, i] = columns[moment, 2 * i] + columns[moment, 2 * i + 1]


@finite_kernel
def _price_windows(masses: Floats, sign: float, fixed: Floats, moving: Floats, costs: Floats) -> None:
    """Write the costs, and replace the moving moments with the costs' derivatives by them."""
    zero, one, two = np.float32(0), np.float32(1), np.float32(2)
    fixed_sums, fixed_squares = fixed[0], fixed[1]
    sums, squares, products = moving[0], moving[1], moving[2]
    for i in range(len(masses)):
        per_mass = one / max(masses[i], np.float32(LEAST_MASS))
        fixed_mean, mean = fixed_sums[i] * per_mass, sums[i] * per_mass
        noise = np.float32(NOISE_VARIANCE) + np.float32(ROUNDING) * (mean * mean + fixed_mean * fixed_mean)
        fixed_variance = max(fixed_squares[i] * per_mass - fixed_mean * fixed_mean, zero) + noise
        variance = max(squares[i] * per_mass - mean * mean, zero) + noise
        covariance = products[i] * per_mass - mean * fixed_mean
        per_deviations = one / math.sqrt(fixed_variance * variance)
        own_sign = sign if sign != 0 else one if covariance >= 0 else -one
        rho = (own_sign * covariance + noise) * per_deviations
        costs[i] = masses[i] * (one - rho) * (two if sign != 0 else one + rho)
        by_rho = -two if sign != 0 else -two * rho
        by_covariance, by_variance = by_rho * own_sign * per_deviations, -by_rho * rho / (two * variance)
        sums[i] = -by_covariance * fixed_mean - two * by_variance * mean
        squares[i] = by_variance
        products[i] = by_covariance


@finite_kernel
def _spread_gradient(
    first: int,
    last: int,
    cells: Floats,
    scale: float,
    fixed: Floats,
    moving: Floats,
    weights: Floats,
    gradient: Floats,
) -> None:
    depth, height, width = fixed.shape
    columns = np.empty((3, width + 1), np.float32)
    by_sum, by_square, by_product = columns[0], columns[1], columns[2]
    for k in range(first, last):
        for j in range(cells.shape[2]):
            for moment in range(3):
                for i in range(cells.shape[3]):
                    columns[moment, 2 * i] = columns[moment, 2 * i + 1] = scale * cells[moment, k, j, i]
            for z in range(2 * k, min(2 * k + 2, depth)):
                for y in range(2 * j, min(2 * j + 2, height)):
                    for x in range(width):
                        twice = (scale + scale) * moving[z, y, x]
                        slope = by_sum[x] + by_square[x] * twice + by_product[x] * fixed[z, y, x]
                        gradient[z, y, x] = weights[z, y, x] * slope
