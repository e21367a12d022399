"""Intensity augmentation: values as another scanner, another export or a disease would make them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from medmrf.imaging.filters import Gaussian, gaussian_for, smooth_into
from medmrf.imaging.separable import apply_bands, as_volume
from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import finite_kernel, inline_kernel
from medmrf.segmentation.appearance.network.training.spatial_augmentation import KNOTS, spline_bands
from medmrf.segmentation.preprocessing import BRIGHTEST
from medmrf.shapes.boxes import Box

CURVE_STEPS = 256


@dataclass(frozen=True)
class IntensityAugmentation:
    """A share says how often a change is made. Sizes are for values that run from 0 to 1."""

    blur_share: float = 0.2
    sharpen_share: float = 0.3
    noise_share: float = 0.3
    shadow_share: float = 0.4
    cutout_share: float = 0.2
    border_share: float = 0.3
    log_gamma: float = 0.35
    s_curve: float = 0.05
    bias_field: float = 0.1
    most_noise: float = 0.04
    most_blur: float = 1.5  # in voxels
    most_sharpening: float = 1.5
    shadow_depth: float = 0.3
    widest_border: float = 0.2  # as a share of the patch's side
    brightest: float = 1.0


# Hounsfield units and z-scores mean the same in every scan, and small structures would not survive more.
OF_ABSOLUTE_VALUES = IntensityAugmentation(
    blur_share=0.15,
    sharpen_share=0.1,
    noise_share=0.2,
    shadow_share=0.0,
    cutout_share=0.0,
    border_share=0.0,
    log_gamma=0.15,
    s_curve=0.025,
    bias_field=0.05,
    most_blur=0.9,
    most_sharpening=0.7,
    brightest=BRIGHTEST,
)


def augment_intensities(
    voxels: Floats, spacing: Floats, channels: Sequence[IntensityAugmentation], random: np.random.Generator
) -> Floats:
    """Change a patch (channels, *shape) in place: each channel by itself, but for what hides them all."""
    for values, settings in zip(voxels, channels, strict=True):
        _change_channel(values, (spacing.min() / spacing).tolist(), settings, random)
    settings, shape = channels[0], voxels.shape[1:]
    if random.random() < settings.cutout_share:
        sides = np.maximum(random.uniform(0.03, 0.2, len(shape)) * shape, 1)
        corner = random.uniform(0, shape - sides)
        voxels[:, *map(slice, corner.astype(int), (corner + sides).astype(int))] = random.random()
    if random.random() < settings.border_share:
        _paint_borders(voxels, settings.widest_border, random)
    return voxels


def _change_channel(
    values: Floats, per_axis: list[float], settings: IntensityAugmentation, random: np.random.Generator
) -> None:
    shape, shadows = values.shape, []
    if random.random() < settings.shadow_share:
        for _ in range(random.integers(1, 4)):
            spans = [(0, 1), *((random.random(), random.uniform(0.03, 0.2)) for _ in shape)][-3:]
            shadows.append([*chain(*spans), settings.shadow_depth * random.normal()])
    curve = (
        math.exp(settings.log_gamma * random.normal()),
        settings.s_curve * random.normal(),
        settings.brightest,
    )
    biases = random.normal(0, settings.bias_field * random.random(), (KNOTS,) * len(shape))
    sigma, detail_gain, focus = 0.0, 0.0, random.random()
    # The deviations are rounded, so that their filters are built once.
    if focus < settings.blur_share:
        sigma, detail_gain = round(random.uniform(0.4, settings.most_blur), 1), -1.0
    elif focus < settings.blur_share + settings.sharpen_share:
        sigma, detail_gain = round(random.uniform(1, 6), 1), random.uniform(0, settings.most_sharpening)
    gaussian = gaussian_for(shape, tuple(sigma * share for share in per_axis))
    bias = apply_bands(biases, spline_bands(shape)).ravel()
    _change_tones(as_volume(values), np.reshape(shadows, (-1, 7)), curve, bias, gaussian, detail_gain)
    if random.random() < settings.noise_share:
        values += np.float32(random.uniform(0, settings.most_noise)) * random.standard_normal(
            shape, np.float32
        )


def random_focus(shape: tuple[int, ...], random: np.random.Generator) -> Box:
    """Draw the part of a patch that sets its brightness and contrast."""
    return tuple(
        slice(int(size * random.uniform(0, 0.2)), size - int(size * random.uniform(0, 0.2))) for size in shape
    )


@finite_kernel
def _change_tones(
    volume: Floats, shadows: Floats, curve: tuple, bias: Floats, gaussian: Gaussian, detail_gain: float
) -> None:
    for shadow in shadows:
        _add_blob(volume, shadow)
    # The curve's table is spaced by square roots, since a gamma bends it most near zero.
    (gamma, s_curve, brightest), table, values = curve, np.empty(CURVE_STEPS + 2, np.float32), volume.ravel()
    for step in range(len(table)):
        tone = (brightest * (step / CURVE_STEPS) ** 2) ** gamma
        table[step] = tone + s_curve * np.sin(2 * np.pi * tone)
    for i in range(len(values)):
        share = min(max(values[i] * np.float32(1 / brightest), np.float32(0)), np.float32(1))
        values[i] = np.sqrt(share) * np.float32(CURVE_STEPS)
    for i in range(len(values)):
        below = np.uint32(values[i])
        low, high = table[below], table[below + np.uint32(1)]
        values[i] = low + (values[i] - np.float32(below)) * (high - low) + bias[i]
    if detail_gain:
        blurred = np.empty_like(values)
        smooth_into(volume, gaussian, blurred.reshape(volume.shape))
        for i in range(len(values)):
            values[i] += np.float32(detail_gain) * (values[i] - blurred[i])


@inline_kernel
def _add_blob(volume: Floats, blob: Floats) -> None:
    """A Gaussian `blob` holds its centre and its width for each axis, as shares of the side, and its peak."""
    profiles, peak = np.empty((3, max(volume.shape)), np.float32), blob[6]
    for axis, size in enumerate(volume.shape):
        for i in range(size):
            profiles[axis, i] = np.exp(-min(((i / size - blob[2 * axis]) / blob[2 * axis + 1]) ** 2, 15.0))
    for z in range(len(volume)):
        for y in range(volume.shape[1]):
            height = np.float32(peak) * profiles[0, z] * profiles[1, y]
            for x in range(volume.shape[2]):
                volume[z, y, x] += height * profiles[2, x]


def _paint_borders(voxels: Floats, widest: float, random: np.random.Generator) -> None:
    """Fill the picture's sides as a collimator, an export or our own resampling would."""
    views = voxels, voxels[..., ::-1, :], voxels.swapaxes(-1, -2), voxels.swapaxes(-1, -2)[..., ::-1, :]
    cuts = [int(max(random.uniform(-widest, widest), 0) * view.shape[-2]) for view in views]
    fill = None if random.random() < 0.3 else (0, 0, 1, random.random())[random.integers(4)]
    for view, cut in zip(views, cuts, strict=True):
        view[..., :cut, :] = view[..., cut : cut + 1, :] if fill is None else fill
