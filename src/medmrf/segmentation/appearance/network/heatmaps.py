"""The costs of landmarks at any position, from the network's heatmaps."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import finite_kernel, inline_kernel


@dataclass(frozen=True, eq=False)
class Heatmaps:
    scores: Floats  # (*cells, landmarks)
    cell: Ints  # in voxels
    trusted_cost: float
    sharpening: float

    @cached_property
    def _costs(self) -> Floats:
        """Minus the log-probability of each cell, (landmarks, *cells)."""
        *cells, count = self.scores.shape
        scores = np.moveaxis(self.scores, -1, 0).reshape(count, -1)
        costs = np.ascontiguousarray(scores.max(axis=1, keepdims=True) - scores)
        costs += np.log(np.exp(-np.minimum(costs, 30)).sum(axis=1, keepdims=True))
        costs = np.minimum(costs, self.trusted_cost) + np.log1p(np.maximum(costs - self.trusted_cost, 0))
        return costs.reshape(-1, *cells)

    @property
    def chance_cost(self) -> float:
        return math.log(self._costs[0].size)

    def coarse_costs(self) -> tuple[LabelGrids, Floats]:
        count, *cells = self._costs.shape
        grids = LabelGrids(np.tile((self.cell - 1) / 2, (count, 1)), cells, self.cell)
        return grids, self._costs.reshape(count, -1)

    def landmark_costs(self, windows: LabelGrids) -> Floats:
        costs, count = np.empty(windows.label_counts.sum(), np.float32), len(self._costs)
        first, step = (windows.origin - (self.cell - 1) / 2) / self.cell, windows.step / self.cell
        cells = np.array(self._costs.shape[1:])
        _interpolate_windows(self._costs.reshape(count, -1), cells, first, step, windows.shape, costs)
        return self.sharpening * costs


@inline_kernel
def _cubic_weight(distance: float) -> float:
    """Catmull-Rom's, which reproduces the parabola that a Gaussian peak's cost is."""
    d = abs(distance)
    return (1.5 * d - 2.5) * d * d + 1 if d < 1 else ((2.5 - 0.5 * d) * d - 4) * d + 2


@finite_kernel
def _interpolate_windows(
    maps: Floats, cells: Ints, first: Floats, step: Floats, shape: Ints, costs: Floats
) -> None:
    written = 0
    for landmark in range(len(maps)):
        values, inner = maps[landmark], 1
        for axis in range(len(cells) - 1, -1, -1):
            size, count = cells[axis], shape[landmark, axis]
            lines = values.reshape(-1, size, inner)
            result = np.zeros((len(lines), count, inner), np.float32)
            for i in range(count):
                x = first[landmark, axis] + i * step[landmark, axis]
                for tap in range(int(np.floor(x)) - 1, int(np.floor(x)) + 3):
                    weight, source = np.float32(_cubic_weight(x - tap)), min(max(tap, 0), size - 1)
                    for line in range(len(lines)):
                        for j in range(inner):
                            result[line, i, j] += weight * lines[line, source, j]
            values, inner = result.reshape(-1), inner * count
        for i in range(inner):
            costs[written + i] = values[i]
        written += inner
