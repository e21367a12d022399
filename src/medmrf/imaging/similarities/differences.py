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
