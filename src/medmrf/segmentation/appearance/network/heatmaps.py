"""The costs of landmarks at any position, from the network's heatmaps."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import finite_kernel, inline_kernel
from medmrf.runtime.simd import as_index, at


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
        room = np.empty((2, np.maximum(windows.shape, cells).prod(axis=1).max()), np.float32)
        _interpolate_windows(self._costs.reshape(count, -1), cells, first, step, windows.shape, room, costs)
        return self.sharpening * costs


@inline_kernel
def _cubic_weight(distance: float) -> float:
    """Catmull-Rom's, which reproduces the parabola that a Gaussian peak's cost is."""
    d = abs(distance)
    return (1.5 * d - 2.5) * d * d + 1 if d < 1 else ((2.5 - 0.5 * d) * d - 4) * d + 2


@finite_kernel
def _interpolate_windows(
    maps: Floats, cells: Ints, first: Floats, step: Floats, shape: Ints, room: Floats, costs: Floats
) -> None:
    """Go one axis at a time, to and fro between the two rows of `room`."""
    written = 0
    for landmark in range(len(maps)):
        values, lines, inner = at(maps, landmark * maps.shape[1]), maps.shape[1], as_index(1)
        for axis in range(len(cells) - 1, -1, -1):
            size, count = cells[axis], shape[landmark, axis]
            lines //= size
            result = at(room, axis % 2 * room.shape[1]) if axis else at(costs, written)
            for i in range(count):
                x = first[landmark, axis] + i * step[landmark, axis]
                for tap in range(math.floor(x) - 1, math.floor(x) + 3):
                    weight = np.float32(_cubic_weight(x - tap))
                    source = 0 if tap < 0 else tap if tap < size else size - 1
                    for line in range(lines):
                        to, start = (line * count + i) * inner, (line * size + source) * inner
                        for j in range(inner):
                            term = weight * values[start + j]
                            result[to + j] = result[to + j] + term if tap >= math.floor(x) else term
            values, inner = result, inner * count
        written += inner
