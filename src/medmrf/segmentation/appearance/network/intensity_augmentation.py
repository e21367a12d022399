"""Intensity augmentation: values as another scanner, another export or a disease would make them."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.appearance.network.spatial_augmentation import KNOTS, smooth_field
from medmrf.segmentation.preprocessing import Box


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
    shadow_depth: float = 0.3
    widest_border: float = 0.2  # as a share of the patch's side


def augment_intensities(
    voxels: Floats, spacing: Floats, settings: IntensityAugmentation, random: np.random.Generator
) -> Floats:
    """Return a patch with other contrast, sharpness, noise, shadows and borders. May overwrite the input."""
    shape, per_axis = voxels.shape, spacing.min() / spacing
    if random.random() < settings.shadow_share:
        for _ in range(random.integers(1, 4)):
            voxels += _blob(shape, random) * np.float32(settings.shadow_depth * random.normal())
    voxels = np.clip(voxels, 1e-6, 1) ** np.float32(np.exp(settings.log_gamma * random.normal()))
    voxels += np.float32(settings.s_curve * random.normal()) * np.sin(np.float32(2 * np.pi) * voxels)
    voxels += smooth_field(
        random.normal(0, settings.bias_field * random.random(), (KNOTS,) * len(shape)), shape
    )
    focus = random.random()
    if focus < settings.blur_share:
        voxels = smooth(voxels, random.uniform(0.4, 1.5) * per_axis)
    elif focus < settings.blur_share + settings.sharpen_share:
        voxels += np.float32(random.uniform(0, 1.5)) * (
            voxels - smooth(voxels, random.uniform(1, 6) * per_axis)
        )
    if random.random() < settings.noise_share:
        voxels += np.float32(random.uniform(0, settings.most_noise)) * random.standard_normal(
            shape, np.float32
        )
    if random.random() < settings.cutout_share:
        sides = np.maximum(random.uniform(0.03, 0.2, len(shape)) * shape, 1)
        corner = random.uniform(0, shape - sides)
        voxels[*map(slice, corner.astype(int), (corner + sides).astype(int))] = random.random()
    if random.random() < settings.border_share:
        voxels = _with_borders(voxels, settings.widest_border, random)
    return voxels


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
    widths = np.zeros((voxels.ndim, 2), int)
    widths[-2:] = random.uniform(-widest, widest, (2, 2)).clip(0) * np.array(voxels.shape[-2:])[:, None]
    kept = voxels[
        *(slice(before, size - after) for size, (before, after) in zip(voxels.shape, widths, strict=True))
    ]
    if random.random() < 0.3:
        return np.pad(kept, widths, "edge")
    return np.pad(kept, widths, constant_values=random.choice([0, 0, 1, random.random()]))
