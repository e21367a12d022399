"""What the network is shown of an image: brightness and local contrast."""

from dataclasses import dataclass

import numpy as np

from medmrf.imaging.filters import smooth_in_place
from medmrf.imaging.separable import as_volume
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.kernels import finite_kernel, inline_kernel
from medmrf.shapes.boxes import Box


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
    _standardise(
        as_volume(np.ascontiguousarray(voxels, np.float32), 1),
        np.array(spans),
        np.array(settings.is_absolute),
        (settings.absolute_deviation, settings.faintest_image, settings.faintest_detail),
        settings.detail_sigma * min(spacing.tolist()),
        np.asarray(spacing, float),
        as_volume(inputs, 1),
    )
    return inputs


@finite_kernel
def _standardise(
    volumes: Floats,
    focus: Ints,
    is_absolute: Bools,
    deviations: tuple,
    sigma: float,
    spacing: Floats,
    inputs: Floats,
) -> None:
    absolute_deviation, faintest_image, faintest_detail = deviations
    shape, squares = volumes.shape[1:], np.empty(volumes[0].size, np.float32)
    for channel in range(len(volumes)):
        mean, deviation = 0.5, absolute_deviation
        if not is_absolute[channel]:
            mean, deviation = _mean_and_deviation(volumes[channel], focus)
            deviation += faintest_image
        values, brightness = volumes[channel].ravel(), inputs[channel].ravel()
        for i in range(len(values)):
            brightness[i] = squares[i] = (values[i] - np.float32(mean)) / np.float32(deviation)
        if len(inputs) > len(volumes):
            contrast = inputs[len(volumes) + channel].ravel()
            smooth_in_place(squares, shape, sigma, spacing)
            for i in range(len(values)):
                contrast[i] = detail = brightness[i] - squares[i]
                squares[i] = detail * detail
            smooth_in_place(squares, shape, 2 * sigma, spacing)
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
