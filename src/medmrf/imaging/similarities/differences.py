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
            np.diff(fixed, axis=axis, append=fixed.take([-1], axis)) ** 2 for axis in range(fixed.ndim)
        )
        self.step = np.float32(np.sqrt(weighted_mean(np.asarray(squares), weights)) or 1.0)

    def differences(self, moving: Floats) -> Floats:
        return (moving - self.fixed) / self.step


class SquaredDifference(_Difference):
    def costs(self, described: Array) -> Floats:
        return self.differences(described) ** 2

    def cost_and_gradient(self, moving: Floats) -> tuple[float, Floats]:
        differences = self.differences(moving)
        weighted = differences * self.weights
        return float((weighted * differences).sum(dtype=float)) / 2, weighted / self.step


class AbsoluteDifference(_Difference):
    def costs(self, described: Array) -> Floats:
        return np.abs(self.differences(described))

    def cost_and_gradient(self, moving: Floats) -> tuple[float, Floats]:
        differences = self.differences(moving)
        sizes = np.sqrt(differences**2 + np.float32(ROUNDED_STEPS**2))
        return float((sizes * self.weights).sum(dtype=float)), self.weights * differences / (
            sizes * self.step
        )
