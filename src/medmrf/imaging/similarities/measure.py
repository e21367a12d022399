"""What registration asks of a similarity."""

from collections.abc import Callable
from typing import Self, TypeAlias

import numpy as np

from medmrf.imaging.separable import block_sums
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.errors import InputError

CostFunction: TypeAlias = Callable[[Floats, Floats], Floats]
"""Takes the fixed and the warped moving voxels, and returns a cost for each voxel: low where they agree."""


class Measure:
    """Prices versions of the moving image against one fixed image.

    All arrays lie on the fixed grid. `moving` is the current alignment, from which a measure may take
    its scale or its histogram, and `weights` says how much each voxel counts.
    """

    def __init__(self, fixed: Floats, moving: Floats, weights: Floats) -> None:
        self.fixed, self.weights = self.describe(fixed), weights

    def with_fixed(self, fixed: Floats) -> Self:
        """Go on with a new version of the fixed image, at the same scale."""
        self.fixed = self.describe(fixed)
        return self

    def describe(self, moving: Floats) -> Array:
        """Return what is compared at each voxel. Shifting the image must shift this with it."""
        return moving

    def costs(self, described: Array) -> Floats:
        """Return the cost of each voxel."""
        raise NotImplementedError

    def cell_costs(self, described: Array, cell: int) -> Floats:
        """Return the weighted costs, summed over cubes of an even number of voxels a side."""
        return block_sums(self.costs(described) * self.weights, cell)

    def shifted_costs(self, padded: Floats, corners: Ints, cell: int) -> Floats:
        """Stack the cell costs of windows of a padded moving image, given their first corners."""
        described = self.describe(padded)
        windows = (tuple(map(slice, corner, corner + self.fixed.shape)) for corner in corners)
        return np.stack([self.cell_costs(described[window], cell) for window in windows])


class SmoothMeasure(Measure):
    """A measure with a derivative, scaled so that one smoothness suits all such measures."""

    def cost_and_gradients(self, fixed: Floats, moving: Floats) -> tuple[float, Floats, Floats]:
        """Return the weighted sum of costs for new versions of both images, and its derivative by each."""
        raise NotImplementedError


MakeSmoothMeasure: TypeAlias = Callable[[Floats, Floats, Floats], SmoothMeasure]


class UsersMeasure(Measure):
    """A user's own function, which gets the images' own values and needs no derivative."""

    def __init__(self, function: CostFunction, fixed: Floats, moving: Floats, weights: Floats) -> None:
        super().__init__(fixed, moving, weights)
        self.function = function

    def costs(self, described: Array) -> Floats:
        # Copies, because a function that works in place would otherwise spoil every later call.
        costs = np.asarray(self.function(self.fixed.copy(), described.copy()), np.float32)
        if costs.shape != self.fixed.shape:
            raise InputError(
                f"the metric must return a cost for each voxel, shape {self.fixed.shape}, not {costs.shape}"
            )
        if not np.isfinite(costs).all():
            raise InputError("the metric returned a cost that is not finite")
        return costs


def weighted_mean(values: Array, weights: Floats) -> float:
    return float((values * weights).sum(dtype=float) / max(weights.sum(dtype=float), np.finfo(float).tiny))
