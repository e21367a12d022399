"""Absolute and squared differences, for images whose values mean the same."""

import numpy as np

from medmrf.imaging.similarities.measure import SmoothMeasure, weighted_mean
from medmrf.runtime.arrays import Array, Floats

# Below this share of a typical step between neighbours, |d| is rounded off to give it a derivative.
ROUNDED_STEPS = 0.1


class _Difference(SmoothMeasure):
    """Differences count in typical steps between neighbouring voxels: roughly, in voxels of misalignment."""

    def __init__(self, fixed: Floats, moving: Floats, weights: Floats) -> None:
        super().__init__(fixed, moving, weights)
        squares = sum(
            np.diff(each, axis=axis, append=each.take([-1], axis)) ** 2
            for each in (fixed, moving)
            for axis in range(fixed.ndim)
        )
        self.step = np.float32(np.sqrt(weighted_mean(np.asarray(squares), weights) / 2) or 1.0)


class SquaredDifference(_Difference):
    def costs(self, described: Array) -> Floats:
        return ((described - self.fixed) / self.step) ** 2

    def cost_and_gradients(self, fixed: Floats, moving: Floats) -> tuple[float, Floats, Floats]:
        differences = moving - fixed
        gradient = differences * self.weights / self.step**2
        return float((gradient * differences).sum(dtype=float)) / 2, -gradient, gradient


class AbsoluteDifference(_Difference):
    def costs(self, described: Array) -> Floats:
        return np.abs(described - self.fixed) / self.step

    def cost_and_gradients(self, fixed: Floats, moving: Floats) -> tuple[float, Floats, Floats]:
        differences = (moving - fixed) / self.step
        sizes = np.sqrt(differences**2 + np.float32(ROUNDED_STEPS**2))
        gradient = self.weights * differences / (sizes * self.step)
        return float((sizes * self.weights).sum(dtype=float)), -gradient, gradient


class StandardisedDifference(AbsoluteDifference):
    """The moving values first get the fixed ones' mean and deviation. It counts as far as they correlate."""

    def __init__(self, fixed: Floats, moving: Floats, weights: Floats) -> None:
        means = np.array([weighted_mean(each, weights) for each in (fixed, moving)], np.float32)
        a, b = fixed - means[0], moving - means[1]
        one, other, both = (weighted_mean(each, weights) + 1e-30 for each in (a * a, b * b, a * b))
        self.gain = np.float32((one / other) ** 0.5)
        self.offset = means[0] - self.gain * means[1]
        correlation = np.float32(max(both, 0) / (one * other) ** 0.5)
        super().__init__(fixed, self.gain * moving + self.offset, correlation * weights)

    def costs(self, described: Array) -> Floats:
        return super().costs(self.gain * described + self.offset)

    def cost_and_gradients(self, fixed: Floats, moving: Floats) -> tuple[float, Floats, Floats]:
        cost, by_fixed, by_moving = super().cost_and_gradients(fixed, self.gain * moving + self.offset)
        return cost, by_fixed, self.gain * by_moving
