"""What the network is shown of an image: brightness and local contrast."""

import math
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.filters import smooth_in_place
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import finite_kernel
from medmrf.runtime.simd import keep_compact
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
    if (len(voxels), voxels.ndim - 1) != (len(settings.is_absolute), len(spacing)):
        raise InputError("the network was made for other channels or another dimension")
    shape, flat = voxels.shape[1:], np.ascontiguousarray(voxels, np.float32).reshape(len(voxels), -1)
    inputs = np.empty((settings.input_count, flat.shape[1]), np.float32)
    spans = [(0, 1), *(side.indices(size)[:2] for side, size in zip(focus, shape, strict=True))][-3:]
    lattice = np.array(shape), settings.detail_sigma * min(spacing.tolist()), np.asarray(spacing, float)
    deviations = settings.absolute_deviation, settings.faintest_image, settings.faintest_detail
    _standardise(flat, np.array(spans), np.array(settings.is_absolute), deviations, *lattice, inputs)
    return inputs.reshape(-1, *shape)


@finite_kernel
def _standardise(
    channels: Floats,
    focus: Ints,
    is_absolute: Bools,
    deviations: tuple,
    shape: Ints,
    sigma: float,
    spacing: Floats,
    inputs: Floats,
) -> None:
    (count, size), (absolute_deviation, faintest_image, faintest_detail) = channels.shape, deviations
    keep_compact()
    blurred = np.empty(size, np.float32)
    for channel in range(count):
        mean, deviation = 0.5, absolute_deviation
        if not is_absolute[channel]:
            seen, total, squares = 0, 0.0, 0.0
            for z in range(focus[0, 0], focus[0, 1]):
                for y in range(focus[1, 0], focus[1, 1]):
                    for x in range(focus[2, 0], focus[2, 1], 2):
                        value = np.float64(channels[channel, (z * shape[-2] + y) * shape[-1] + x])
                        seen, total, squares = seen + 1, total + value, squares + value * value
            mean = total / seen
            deviation = math.sqrt(max(squares / seen - mean * mean, 0.0)) + faintest_image
        centre, unit = np.float32(mean), np.float32(deviation)
        for i in range(size):
            inputs[channel, i] = blurred[i] = (channels[channel, i] - centre) / unit
        if len(inputs) > count:
            contrast = inputs[count + channel]
            smooth_in_place(blurred, shape, sigma, spacing)
            for i in range(size):
                contrast[i] = detail = inputs[channel, i] - blurred[i]
                blurred[i] = detail * detail
            smooth_in_place(blurred, shape, 2 * sigma, spacing)
            for i in range(size):
                contrast[i] /= math.sqrt(blurred[i] + np.float32(faintest_detail * faintest_detail))
