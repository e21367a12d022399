"""The network as an appearance."""

import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar

import numpy as np

from medmrf.imaging.filters import Gaussian, gaussian_for, smooth_into
from medmrf.imaging.separable import as_volume
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.kernels import finite_kernel, inline_kernel
from medmrf.segmentation.appearance.network.architecture import Architecture
from medmrf.segmentation.appearance.network.heatmaps import Heatmaps
from medmrf.segmentation.appearance.network.unet import UNet, aligned_copy
from medmrf.segmentation.costs import Costs, View
from medmrf.shapes.boxes import Box

NETWORKS_KEPT = {2: 8, 3: 3}  # by each thread and dimension: images are seen in a few shapes

_recent = threading.local()


@dataclass(frozen=True)
class PredictionSettings:
    """The numbers, other than weights, that a trained network's answers depend on."""

    # For each channel, whether its values mean the same in all views, as those of CT and z-scores do.
    is_absolute: tuple[bool, ...] = (False,)
    absolute_deviation: float = 0.2  # of such values from the middle of their range
    has_contrast: bool = True
    # Local contrast: detail finer than this, in the finest voxels, over its strength within twice as far.
    detail_sigma: float = 3.0
    faintest_detail: float = 0.05  # in deviations of brightness; anything fainter is noise, and stays faint
    faintest_image: float = 0.01  # the same for the deviation of brightness, of values from 0 to 1
    # Past this cost the maps are untrained, so it grows only as a logarithm: springs can overrule a landmark.
    trusted_cost: float = 8.0
    # The maps are trained to be blurred by a cell, so they know a position better than their width says.
    sharpening: float = 3.0

    @property
    def input_count(self) -> int:
        return len(self.is_absolute) * (1 + self.has_contrast)


def input_channels(voxels: Floats, focus: Box, spacing: Floats, settings: PredictionSettings) -> Floats:
    """Return the standardised brightness of each channel of `voxels`, and then each one's local contrast."""
    inputs, shape = np.empty((settings.input_count, *voxels.shape[1:]), np.float32), voxels.shape[1:]
    spans = [(0, 1), *(side.indices(size)[:2] for side, size in zip(focus, shape, strict=True))][-3:]
    steps = spacing.tolist()
    sigmas = [settings.detail_sigma * min(steps) / step for step in steps]
    gaussians = (gaussian_for(shape, tuple(times * sigma for sigma in sigmas)) for times in (1, 2))
    _standardise(
        as_volume(np.ascontiguousarray(voxels, np.float32), 1),
        np.array(spans),
        np.array(settings.is_absolute),
        (settings.absolute_deviation, settings.faintest_image, settings.faintest_detail),
        *gaussians,
        as_volume(inputs, 1),
    )
    return inputs


@finite_kernel
def _standardise(
    volumes: Floats,
    focus: Ints,
    is_absolute: Bools,
    deviations: tuple,
    near: Gaussian,
    far: Gaussian,
    inputs: Floats,
) -> None:
    absolute_deviation, faintest_image, faintest_detail = deviations
    strengths = np.empty_like(inputs[0])
    for channel in range(len(volumes)):
        mean, deviation = 0.5, absolute_deviation
        if not is_absolute[channel]:
            mean, deviation = _mean_and_deviation(volumes[channel], focus)
            deviation += faintest_image
        values, brightness = volumes[channel].ravel(), inputs[channel].ravel()
        for i in range(len(values)):
            brightness[i] = (values[i] - np.float32(mean)) / np.float32(deviation)
        if len(inputs) > len(volumes):
            contrast, squares = inputs[len(volumes) + channel].ravel(), strengths.ravel()
            smooth_into(inputs[channel], near, strengths)
            for i in range(len(values)):
                contrast[i] = detail = brightness[i] - squares[i]
                squares[i] = detail * detail
            smooth_into(strengths, far, strengths)
            for i in range(len(values)):
                contrast[i] /= np.sqrt(squares[i] + np.float32(faintest_detail * faintest_detail))


@inline_kernel
def _mean_and_deviation(volume: Floats, box: Ints) -> tuple[float, float]:
    """Every second voxel of a row will do."""
    count, total, squares = 0, 0.0, 0.0
    for z in range(box[0, 0], box[0, 1]):
        for y in range(box[1, 0], box[1, 1]):
            for x in range(box[2, 0], box[2, 1], 2):
                value = np.float64(volume[z, y, x])
                count, total, squares = count + 1, total + value, squares + value * value
    mean = total / count
    return mean, np.sqrt(max(squares / count - mean * mean, 0.0))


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
