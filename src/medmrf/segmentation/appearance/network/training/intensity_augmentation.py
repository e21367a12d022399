"""Intensity augmentation: values as another scanner, another export or a disease would make them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.appearance.network.training.spatial_augmentation import KNOTS, smooth_field
from medmrf.shapes.boxes import Box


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
    brightest=np.inf,
)


def augment_intensities(
    voxels: Floats, spacing: Floats, channels: Sequence[IntensityAugmentation], random: np.random.Generator
) -> Floats:
    """Change a patch (channels, *shape) in place: each channel by itself, but for what hides them all."""
    for values, settings in zip(voxels, channels, strict=True):
        _change_channel(values, spacing.min() / spacing, settings, random)
    settings, shape = channels[0], voxels.shape[1:]
    if random.random() < settings.cutout_share:
        sides = np.maximum(random.uniform(0.03, 0.2, len(shape)) * shape, 1)
        corner = random.uniform(0, shape - sides)
        voxels[:, *map(slice, corner.astype(int), (corner + sides).astype(int))] = random.random()
    if random.random() < settings.border_share:
        voxels = _with_borders(voxels, settings.widest_border, random)
    return voxels


def _change_channel(
    values: Floats, per_axis: Floats, settings: IntensityAugmentation, random: np.random.Generator
) -> None:
    shape = values.shape
    if random.random() < settings.shadow_share:
        for _ in range(random.integers(1, 4)):
            values += _blob(shape, random) * np.float32(settings.shadow_depth * random.normal())
    np.clip(values, 1e-6, settings.brightest, out=values)
    values **= np.float32(np.exp(settings.log_gamma * random.normal()))
    values += np.float32(settings.s_curve * random.normal()) * np.sin(np.float32(2 * np.pi) * values)
    values += smooth_field(
        random.normal(0, settings.bias_field * random.random(), (KNOTS,) * len(shape)), shape
    )
    focus = random.random()
    if focus < settings.blur_share:
        values[...] = smooth(values, random.uniform(0.4, settings.most_blur) * per_axis)
    elif focus < settings.blur_share + settings.sharpen_share:
        detail = values - smooth(values, random.uniform(1, 6) * per_axis)
        values += np.float32(random.uniform(0, settings.most_sharpening)) * detail
    if random.random() < settings.noise_share:
        values += np.float32(random.uniform(0, settings.most_noise)) * random.standard_normal(
            shape, np.float32
        )


def random_focus(shape: tuple[int, ...], random: np.random.Generator) -> Box:
    """Draw the part of a patch that sets its brightness and contrast."""
    return tuple(
        slice(int(size * random.uniform(0, 0.2)), size - int(size * random.uniform(0, 0.2))) for size in shape
    )


def _blob(shape: tuple[int, ...], random: np.random.Generator) -> Floats:
    profiles = [
        np.exp(-np.minimum(((np.arange(size) / size - random.random()) / random.uniform(0.03, 0.2)) ** 2, 15))
        for size in shape
    ]
    return reduce(np.multiply.outer, (profile.astype(np.float32) for profile in profiles))


def _with_borders(voxels: Floats, widest: float, random: np.random.Generator) -> Floats:
    """Cut the picture's sides off, and fill them as a collimator, an export or our own resampling would."""
    sizes = np.array(voxels.shape[-2:])
    cuts = (random.uniform(-widest, widest, (2, 2)).clip(0) * sizes[:, None]).astype(int)
    kept = voxels[..., cuts[0, 0] : sizes[0] - cuts[0, 1], cuts[1, 0] : sizes[1] - cuts[1, 1]]
    widths = np.pad(cuts, [(voxels.ndim - 2, 0), (0, 0)])
    if random.random() < 0.3:
        return np.pad(kept, widths, "edge")
    return np.pad(kept, widths, constant_values=random.choice([0, 0, 1, random.random()]))
