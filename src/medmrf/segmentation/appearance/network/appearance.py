"""The network as an appearance model."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import finite_kernel, inline_kernel
from medmrf.segmentation.appearance.network.architecture import LANDMARK_LEVEL, Architecture
from medmrf.segmentation.appearance.network.unet import UNet, aligned_copy
from medmrf.segmentation.costs import Costs, View
from medmrf.segmentation.preprocessing import Box

NETWORKS_KEPT = 3  # by each thread: a picture is seen in a few shapes, and fresh memory is slow

_recent = threading.local()


@dataclass(frozen=True)
class PredictionSettings:
    """The numbers, other than weights, that a trained network's answers depend on."""

    # Local contrast: detail finer than this, in the finest voxels, over its strength within twice as far.
    detail_sigma: float = 3.0
    faintest_detail: float = 0.05  # in deviations of brightness; anything fainter is noise, and stays faint
    faintest_image: float = 0.01  # the same for the deviation of brightness, of values from 0 to 1
    # Past this cost the maps are untrained, so it grows only as a logarithm: springs can overrule a landmark.
    trusted_cost: float = 8.0
    # The maps are trained to be blurred by a cell, so they know a position better than their width says.
    sharpening: float = 3.0


def input_channels(voxels: Floats, focus: Box, spacing: Floats, settings: PredictionSettings) -> Floats:
    """Return standardised brightness and local contrast, (2, *shape)."""
    channels = np.empty((2, *voxels.shape), np.float32)
    brightness, contrast = channels
    sample = voxels[focus][..., ::2]
    np.subtract(voxels, sample.mean(), out=brightness)
    brightness /= sample.std() + np.float32(settings.faintest_image)
    sigmas = settings.detail_sigma * spacing.min() / spacing
    np.subtract(brightness, smooth(brightness, sigmas), out=contrast)
    contrast /= np.sqrt(smooth(contrast * contrast, 2 * sigmas) + np.float32(settings.faintest_detail**2))
    return channels


def thread_network(architecture: Architecture, shape: tuple[int, ...]) -> UNet:
    """Return buffers of the calling thread's own, reusing its last ones where they fit."""
    if not hasattr(_recent, "network"):
        _recent.network = lru_cache(NETWORKS_KEPT)(UNet)
    return _recent.network(architecture, shape)


@dataclass(frozen=True, eq=False)
class NetworkAppearance:
    stored_as: ClassVar[str] = "network"

    architecture: Architecture
    spacing: Floats  # of the training patches
    weights: dict[str, Floats]
    settings: PredictionSettings = PredictionSettings()

    def __post_init__(self) -> None:
        self.architecture.check(self.weights)
        object.__setattr__(self, "weights", aligned_copy(self.weights))

    def fits(self, landmark_count: int, region_count: int) -> bool:
        architecture = self.architecture
        return (architecture.landmark_count, architecture.region_count) == (landmark_count, region_count)

    def __call__(self, view: View) -> Costs:
        shape = view.image.grid.shape
        padded_shape = self.architecture.fitting_shape(shape)
        voxels = np.pad(view.image.voxels, [(0, spare) for spare in np.subtract(padded_shape, shape)], "edge")
        network = thread_network(self.architecture, padded_shape)
        maps = network.forward(self.weights, input_channels(voxels, view.focus, self.spacing, self.settings))
        regions, cell = maps.regions[:, *map(slice, shape)], np.array(self.architecture.cell(LANDMARK_LEVEL))
        if not self.architecture.landmark_count:
            return Costs(regions)
        scores = maps.landmarks[*map(slice, np.ceil(shape / cell).astype(int))]
        return Costs(regions, Heatmaps(scores, cell, self.settings))


@dataclass(frozen=True, eq=False)
class Heatmaps:
    scores: Floats  # (*cells, landmarks)
    cell: Ints  # in voxels
    settings: PredictionSettings = PredictionSettings()

    @cached_property
    def _costs(self) -> Floats:
        """Minus the log-probability of each cell, (landmarks, *cells)."""
        scores = np.moveaxis(self.scores, -1, 0).reshape(self.scores.shape[-1], -1)
        costs = np.ascontiguousarray(scores.max(axis=1, keepdims=True) - scores)
        costs += np.log(np.exp(-np.minimum(costs, 30)).sum(axis=1, keepdims=True))
        trusted = self.settings.trusted_cost
        costs = np.minimum(costs, trusted) + np.log1p(np.maximum(costs - trusted, 0))
        return costs.reshape(-1, *self.scores.shape[:-1])

    @property
    def chance_cost(self) -> float:
        return math.log(self._costs[0].size)

    def coarse_costs(self) -> tuple[LabelGrids, Floats]:
        count, *cells = self._costs.shape
        return LabelGrids(np.tile((self.cell - 1) / 2, (count, 1)), cells, self.cell), self._costs.reshape(
            count, -1
        )

    def landmark_costs(self, windows: LabelGrids) -> Floats:
        costs = np.empty(windows.label_counts.sum(), np.float32)
        first = (windows.origin - (self.cell - 1) / 2) / self.cell
        _interpolate_windows(self._costs, first, windows.step / self.cell, windows.shape, costs)
        return self.settings.sharpening * costs


@inline_kernel
def _cubic_weight(distance: float) -> float:
    """Catmull-Rom's, which reproduces the parabola that a Gaussian peak's cost is."""
    d = abs(distance)
    return (1.5 * d - 2.5) * d * d + 1 if d < 1 else ((2.5 - 0.5 * d) * d - 4) * d + 2


@finite_kernel
def _interpolate_windows(maps: Floats, first: Floats, step: Floats, shape: Ints, costs: Floats) -> None:
    _, height, width = maps.shape
    written = 0
    for landmark in range(len(maps)):
        rows, columns = shape[landmark]
        top = int(np.floor(first[landmark, 0])) - 1
        bottom = int(np.floor(first[landmark, 0] + (rows - 1) * step[landmark, 0])) + 3
        lines = np.zeros((bottom + 1 - top, columns), np.float32)
        for column in range(columns):
            x = first[landmark, 1] + column * step[landmark, 1]
            for tap in range(int(np.floor(x)) - 1, int(np.floor(x)) + 3):
                weight, source = np.float32(_cubic_weight(x - tap)), min(max(tap, 0), width - 1)
                for line in range(len(lines)):
                    lines[line, column] += (
                        weight * maps[landmark, min(max(top + line, 0), height - 1), source]
                    )
        for row in range(rows):
            y, total = first[landmark, 0] + row * step[landmark, 0], costs[written : written + columns]
            for column in range(columns):
                total[column] = 0
            for tap in range(int(np.floor(y)) - 1, int(np.floor(y)) + 3):
                weight, line = np.float32(_cubic_weight(y - tap)), min(max(tap - top, 0), len(lines) - 1)
                for column in range(columns):
                    total[column] += weight * lines[line, column]
            written += columns
