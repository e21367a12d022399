"""Intensity augmentation: values as another scanner, another export or a disease would make them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from medmrf.imaging.filters import smooth_in_place
from medmrf.imaging.separable import as_volume, mix_rows
from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import finite_kernel
from medmrf.runtime.simd import as_index
from medmrf.segmentation.appearance.network.training.patch_splines import KNOTS, PatchLattice, random_planes
from medmrf.segmentation.appearance.samples import VALUE_STEP
from medmrf.segmentation.preprocessing import BRIGHTEST
from medmrf.shapes.boxes import Box

CURVE_STEPS = 256


class IntensityAugmentation(NamedTuple):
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
    voxels: Floats,
    patch: PatchLattice,
    channels: Sequence[IntensityAugmentation],
    random: np.random.Generator,
) -> None:
    """Change a patch (channels, *shape) in place: each channel by itself, but for what hides them all.

    The values come in units of `VALUE_STEP`, and leave in those of a normalised image.
    """
    for values, settings in zip(voxels, channels, strict=True):
        _change_channel(as_volume(values), patch, settings, random)
    settings, shape = channels[0], voxels.shape[1:]
    if random.random() < settings.cutout_share:
        sides = [max(random.uniform(0.03, 0.2) * size, 1) for size in shape]
        corner = [random.uniform(0, size - side) for size, side in zip(shape, sides, strict=True)]
        box = (slice(int(first), int(first + side)) for first, side in zip(corner, sides, strict=True))
        voxels[:, *box] = random.random()
    if random.random() < settings.border_share:
        _paint_borders(voxels, settings.widest_border, random)


def random_focus(shape: tuple[int, ...], random: np.random.Generator) -> Box:
    """Draw the part of a patch that sets its brightness and contrast."""
    return tuple(
        slice(int(size * random.uniform(0, 0.2)), size - int(size * random.uniform(0, 0.2))) for size in shape
    )


@finite_kernel
def _change_channel(
    volume: Floats, patch: PatchLattice, settings: IntensityAugmentation, random: np.random.Generator
) -> None:
    values, spare = volume.ravel(), np.empty(volume.size, np.float32)
    if random.random() < settings.shadow_share:
        for _ in range(int(random.uniform(1.0, 4.0))):
            _add_blob(volume, settings.shadow_depth / VALUE_STEP * random.standard_normal(), random)
    _bend_tones(values, settings, random)
    planes = random_planes(patch, np.full(1, settings.bias_field * random.random()), random)[1]
    length, first = patch.shape[0], patch.first
    mix_rows(
        as_index(0),
        length,
        planes.reshape(1, KNOTS, -1),
        first.starts,
        first.weights,
        spare.reshape(1, length, -1),
    )
    for i in range(len(values)):
        values[i] = spare[i] = values[i] + spare[i]
    focus = random.random()
    if focus < settings.blur_share + settings.sharpen_share:
        sigma, detail_gain = random.uniform(0.4, settings.most_blur), -1.0
        if focus >= settings.blur_share:
            sigma, detail_gain = random.uniform(1.0, 6.0), settings.most_sharpening * random.random()
        smooth_in_place(spare, patch.shape, sigma, patch.spacing)
        for i in range(len(values)):
            values[i] += np.float32(detail_gain) * (values[i] - spare[i])
    if random.random() < settings.noise_share:
        deviation = settings.most_noise * random.random()
        for i in range(len(values)):
            values[i] += deviation * random.standard_normal()


@finite_kernel
def _bend_tones(values: Floats, settings: IntensityAugmentation, random: np.random.Generator) -> None:
    """Apply a gamma and an S-curve. Their table is spaced by square roots, since they bend most near zero."""
    gamma = np.exp(settings.log_gamma * random.standard_normal())
    s_curve, table = settings.s_curve * random.standard_normal(), np.empty(CURVE_STEPS + 2, np.float32)
    for step in range(len(table)):
        tone = (settings.brightest * (step / CURVE_STEPS) ** 2) ** gamma
        table[step] = tone + s_curve * np.sin(2 * np.pi * tone)
    for i in range(len(values)):
        share = min(
            max(values[i] * np.float32(VALUE_STEP / settings.brightest), np.float32(0)), np.float32(1)
        )
        values[i] = np.sqrt(share) * np.float32(CURVE_STEPS)
    for i in range(len(values)):
        below = np.uint32(values[i])
        low, high = table[below], table[below + np.uint32(1)]
        values[i] = low + (values[i] - np.float32(below)) * (high - low)


@finite_kernel
def _add_blob(volume: Floats, peak: float, random: np.random.Generator) -> None:
    profiles = np.ones((3, max(volume.shape)), np.float32)
    for axis, size in enumerate(volume.shape):
        centre, width = random.random(), random.uniform(0.03, 0.2)
        for i in range(size if size > 1 else 0):
            profiles[axis, i] = np.exp(-min(((i / size - centre) / width) ** 2, 15.0))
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
