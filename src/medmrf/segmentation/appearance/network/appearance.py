"""The network as an appearance."""

import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.segmentation.appearance.network.architecture import Architecture
from medmrf.segmentation.appearance.network.heatmaps import Heatmaps
from medmrf.segmentation.appearance.network.inputs import PredictionSettings, input_channels
from medmrf.segmentation.appearance.network.unet import UNet, aligned_copy
from medmrf.segmentation.costs import Costs, View

NETWORKS_KEPT = {2: 8, 3: 3}  # by each thread and dimension: images are seen in a few shapes

_recent = threading.local()


def thread_network(architecture: Architecture, shape: tuple[int, ...], is_bfloat16: bool = False) -> UNet:
    """Return buffers of the calling thread's own, reusing its last ones where they fit."""
    if not hasattr(_recent, "networks"):
        _recent.networks = {ndim: lru_cache(count)(UNet) for ndim, count in NETWORKS_KEPT.items()}
    return _recent.networks[len(shape)](architecture, shape, is_bfloat16)


@dataclass(frozen=True, eq=False)
class NetworkAppearance:
    """A U-Net, and perhaps a second one for the `fine` views of a cascade. Predictions are in float32."""

    stored_as: ClassVar[str] = "network"

    architecture: Architecture
    spacing: Floats  # of the training patches
    weights: dict[str, Floats]
    settings: PredictionSettings = PredictionSettings()
    fine: "NetworkAppearance | None" = None
    twin_weights: dict[str, Floats] = field(default_factory=dict)  # of any second network to average with

    def __post_init__(self) -> None:
        for name in ("weights", "twin_weights")[: 1 + bool(self.twin_weights)]:
            self.architecture.check(getattr(self, name), self.settings.input_count)
            object.__setattr__(self, name, aligned_copy(getattr(self, name)))

    def network_for(self, is_fine: bool) -> "NetworkAppearance":
        return (is_fine and self.fine) or self

    def fits(self, landmark_count: int, region_count: int) -> bool:
        architecture = self.architecture
        return architecture.region_count == region_count and architecture.landmark_count in (
            0,
            landmark_count,
        )

    def __call__(self, view: View) -> Costs:
        if view.is_fine and self.fine:
            return self.fine(view)
        architecture, settings, shape = self.architecture, self.settings, view.image.grid.shape
        padded_shape = architecture.fitting_shape(shape)
        voxels = np.pad(view.image.stacked, [(0, n) for n in (0, *np.subtract(padded_shape, shape))], "edge")
        network = thread_network(architecture, padded_shape)
        network.forward(self.weights, inputs := input_channels(voxels, view.focus, self.spacing, settings))
        regions, scores = network.maps()
        if self.twin_weights:
            network.forward(self.twin_weights, inputs)
            regions, scores = ((a + b) / 2 for a, b in zip((regions, scores), network.maps(), strict=True))
        heatmaps = None
        if architecture.landmark_count:
            cell = np.array(architecture.cell(architecture.landmark_level))
            scores = scores[*map(slice, -(-np.array(shape) // cell))]
            heatmaps = Heatmaps(scores, cell, settings.trusted_cost, settings.sharpening)
        return Costs(regions[:, *map(slice, shape)], heatmaps)
