"""Local correlation: in each small window, how well one image is a linear function of the other.

Between modalities contrast is inverted in some places and not in others, so there the sign is ignored.
Moments are summed over cells of two voxels a side, and a window is a weighted block of three cells a
side, so all filtering happens on an eighth of the voxels.
"""

import math

import numpy as np

from medmrf.imaging.filters import filter_axis
from medmrf.imaging.separable import as_volume, block_sums
from medmrf.imaging.similarities.measure import SmoothMeasure, weighted_mean
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.kernels import finite_kernel
from medmrf.runtime.threads import share

# A variance is a difference of float32 squares, so this share of the squared mean is noise as well.
ROUNDING = 1e-5
LEAST_MASS = 1e-6


class LocalCorrelation(SmoothMeasure):
    """A window costs 1 − ρ², where ρ = (|covariance| + ε) / √((fixed variance + ε)(moving variance + ε)).

    With ε above the line as well, equal images cost exactly nothing. Given the `sign`, 1 or −1, that
    all windows' covariances should have, the cost is 2 − 2ρ with that sign, which pulls from further away.
    `noise` is ε, in squares of an image's typical local deviation. `overlap` is the weight of the next
    cell in a window: narrow windows follow thin vessels and sliding surfaces best.
    """

    def __init__(
        self,
        fixed: Floats,
        moving: Floats,
        weights: Floats,
        sign: int = 0,
        overlap: float = 0.04,
        noise: float = 0.01,
    ) -> None:
        super().__init__(fixed, moving, weights)
        self.sign, self.noise, self.taps = (
            np.float32(sign),
            np.float32(noise),
            (overlap, 1 - 2 * overlap, overlap),
        )
        self.mass = self._windows(block_sums(weights, 2)[None])[0]
        self.scales = np.ones(2, np.float32)
        variances = self.covariances(fixed, moving)[:2]
        self.scales[:] = [1 / (weighted_mean(np.sqrt(each), self.mass) or 1.0) for each in variances]

    def cell_costs(self, described: Array, cell: int) -> Floats:
        return block_sums(self.window_costs(self.fixed, np.ascontiguousarray(described))[0], cell // 2)

    def cost_and_gradients(self, fixed: Floats, moving: Floats) -> tuple[float, Floats, Floats]:
        costs, by_moments = self.window_costs(fixed, moving)
        by_fixed, by_moving = np.empty_like(fixed), np.empty_like(moving)
        cells = as_volume(self._windows(by_moments), 1)
        volumes = map(as_volume, (fixed, moving, self.weights, by_fixed, by_moving))
        share(_spread_gradients, cells.shape[1], moving.size, cells, self.scales, *volumes)
        return float(costs.sum(dtype=float)), by_fixed, by_moving

    def squares_by_sign(self, moving: Floats) -> tuple[float, float]:
        """Split the mean squared correlation between windows of like contrast and of opposite contrast."""
        one, other, covariance = self.covariances(self.fixed, moving)
        squares = covariance**2 / (one + self.noise) / (other + self.noise)
        return weighted_mean(squares * (covariance > 0), self.mass), weighted_mean(
            squares * (covariance < 0), self.mass
        )

    def window_costs(self, fixed: Floats, moving: Floats) -> tuple[Floats, Floats]:
        """Return each window's cost, and its derivatives by the window's five moments."""
        moments, costs = self._moments(fixed, moving), np.empty_like(self.mass)
        _price_windows(self.mass.ravel(), self.sign, self.noise, moments.reshape(5, -1), costs.ravel())
        return costs, moments

    def covariances(self, fixed: Floats, moving: Floats) -> tuple[Floats, Floats, Floats]:
        f, m, ff, mm, fm = self._moments(fixed, moving) / np.maximum(self.mass, LEAST_MASS)
        return np.maximum(ff - f * f, 0), np.maximum(mm - m * m, 0), fm - f * m

    def _moments(self, fixed: Floats, moving: Floats) -> Floats:
        """Return each window's weighted sums of f, m, f², m² and f·m."""
        sums = np.empty((5, *self.mass.shape), np.float32)
        cells = as_volume(sums, 1)
        volumes = map(as_volume, (fixed, moving, self.weights))
        share(_sum_cells, cells.shape[1], moving.size, cells, self.scales, *volumes)
        return self._windows(sums)

    def _windows(self, cells: Floats) -> Floats:
        for axis in range(1, cells.ndim):
            cells = filter_axis(cells, self.taps, axis)
        return cells


@finite_kernel
def _sum_cells(
    first: int, last: int, cells: Floats, scales: Floats, fixed: Floats, moving: Floats, weights: Floats
) -> None:
    depth, height, width = fixed.shape
    columns, fixed_scale, moving_scale = np.empty((5, width + 1), np.float32), scales[0], scales[1]
    fs, ms, ffs, mms, fms = columns[0], columns[1], columns[2], columns[3], columns[4]
    for k in range(first, last):
        for j in range(cells.shape[2]):
            for x in range(width + 1):
                fs[x] = ms[x] = ffs[x] = mms[x] = fms[x] = 0
            for z in range(2 * k, min(2 * k + 2, depth)):
                for y in range(2 * j, min(2 * j + 2, height)):
                    for x in range(width):
                        f, m, weight = (
                            fixed_scale * fixed[z, y, x],
                            moving_scale * moving[z, y, x],
                            weights[z, y, x],
                        )
                        fs[x] += weight * f
                        ms[x] += weight * m
                        ffs[x] += weight * f * f
                        mms[x] += weight * m * m
                        fms[x] += weight * f * m
            for moment in range(5):
                for i in range(cells.shape[3]):
                    cells[moment, k, j, i] = columns[moment, 2 * i] + columns[moment, 2 * i + 1]


@finite_kernel
def _price_windows(masses: Floats, sign: float, least_noise: float, moments: Floats, costs: Floats) -> None:
    """Write the costs, and replace the moments with the costs' derivatives by them."""
    zero, one, two = np.float32(0), np.float32(1), np.float32(2)
    fs, ms, ffs, mms, fms = moments[0], moments[1], moments[2], moments[3], moments[4]
    for i in range(len(masses)):
        per_mass = one / max(masses[i], np.float32(LEAST_MASS))
        f, m = fs[i] * per_mass, ms[i] * per_mass
        noise = least_noise + np.float32(ROUNDING) * (m * m + f * f)
        fixed_variance = max(ffs[i] * per_mass - f * f, zero) + noise
        moving_variance = max(mms[i] * per_mass - m * m, zero) + noise
        covariance = fms[i] * per_mass - f * m
        per_deviations = one / math.sqrt(fixed_variance * moving_variance)
        own_sign = sign if sign != 0 else one if covariance >= 0 else -one
        rho = (own_sign * covariance + noise) * per_deviations
        costs[i] = masses[i] * (one - rho) * (two if sign != 0 else one + rho)
        by_rho = -two if sign != 0 else -two * rho
        by_fm, by_log = by_rho * own_sign * per_deviations, -by_rho * rho / two
        by_ff, by_mm = by_log / fixed_variance, by_log / moving_variance
        fs[i], ms[i] = -by_fm * m - two * by_ff * f, -by_fm * f - two * by_mm * m
        ffs[i], mms[i], fms[i] = two * by_ff, two * by_mm, by_fm


@finite_kernel
def _spread_gradients(
    first: int,
    last: int,
    cells: Floats,
    scales: Floats,
    fixed: Floats,
    moving: Floats,
    weights: Floats,
    by_fixed: Floats,
    by_moving: Floats,
) -> None:
    depth, height, width = fixed.shape
    columns, fixed_scale, moving_scale = np.empty((5, width + 1), np.float32), scales[0], scales[1]
    fs, ms, ffs, mms, fms = columns[0], columns[1], columns[2], columns[3], columns[4]
    for k in range(first, last):
        for j in range(cells.shape[2]):
            for moment in range(5):
                for i in range(cells.shape[3]):
                    columns[moment, 2 * i] = columns[moment, 2 * i + 1] = cells[moment, k, j, i]
            for z in range(2 * k, min(2 * k + 2, depth)):
                for y in range(2 * j, min(2 * j + 2, height)):
                    for x in range(width):
                        f, m, weight = (
                            fixed_scale * fixed[z, y, x],
                            moving_scale * moving[z, y, x],
                            weights[z, y, x],
                        )
                        by_fixed[z, y, x] = weight * fixed_scale * (fs[x] + ffs[x] * f + fms[x] * m)
                        by_moving[z, y, x] = weight * moving_scale * (ms[x] + mms[x] * m + fms[x] * f)
