"""Random changes to a patch's values, as another scanner, another export or a disease would make them."""

from functools import reduce

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.appearance.network.spatial_augmentation import KNOTS, smooth_field
from medmrf.segmentation.views import Box

# How often each change is made.
BLUR_SHARE, SHARPEN_SHARE, NOISE_SHARE, SHADOW_SHARE, COVER_SHARE, BORDER_SHARE = 0.2, 0.3, 0.3, 0.4, 0.2, 0.3
# Sizes of the changes, for values that run from 0 to 1.
LOG_GAMMA, S_CURVE, UNEVEN_LIGHT, MOST_NOISE, SHADOW_DEPTH = 0.35, 0.05, 0.1, 0.04, 0.3
WIDEST_BORDER = 0.2  # as a share of the patch's side


def distorted(voxels: Floats, spacing: Floats, random: np.random.Generator) -> Floats:
    """Return a patch with other contrast, sharpness, noise, shadows and borders. May overwrite the input."""
    shape, per_axis = voxels.shape, spacing.min() / spacing
    if random.random() < SHADOW_SHARE:
        for _ in range(random.integers(1, 4)):
            voxels += _blob(shape, random) * np.float32(SHADOW_DEPTH * random.normal())
    voxels = np.clip(voxels, 1e-6, 1) ** np.float32(np.exp(LOG_GAMMA * random.normal()))
    voxels += np.float32(S_CURVE * random.normal()) * np.sin(np.float32(2 * np.pi) * voxels)
    voxels += smooth_field(random.normal(0, UNEVEN_LIGHT * random.random(), (KNOTS,) * len(shape)), shape)
    focus = random.random()
    if focus < BLUR_SHARE:
        voxels = smooth(voxels, random.uniform(0.4, 1.5) * per_axis)
    elif focus < BLUR_SHARE + SHARPEN_SHARE:
        voxels += np.float32(random.uniform(0, 1.5)) * (
            voxels - smooth(voxels, random.uniform(1, 6) * per_axis)
        )
    if random.random() < NOISE_SHARE:
        voxels += np.float32(random.uniform(0, MOST_NOISE)) * random.standard_normal(shape, np.float32)
    if random.random() < COVER_SHARE:
        sides = np.maximum(random.uniform(0.03, 0.2, len(shape)) * shape, 1)
        corner = random.uniform(0, shape - sides)
        voxels[*map(slice, corner.astype(int), (corner + sides).astype(int))] = random.random()
    if random.random() < BORDER_SHARE:
        voxels = _with_borders(voxels, random)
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


def _with_borders(voxels: Floats, random: np.random.Generator) -> Floats:
    """Cut the picture's sides off, and fill them as a collimator, an export or our own resampling would."""
    widths = np.zeros((voxels.ndim, 2), int)
    widths[-2:] = (
        random.uniform(-WIDEST_BORDER, WIDEST_BORDER, (2, 2)).clip(0) * np.array(voxels.shape[-2:])[:, None]
    )
    kept = voxels[
        *(slice(before, size - after) for size, (before, after) in zip(voxels.shape, widths, strict=True))
    ]
    if random.random() < 0.3:
        return np.pad(kept, widths, "edge")
    return np.pad(kept, widths, constant_values=random.choice([0, 0, 1, random.random()]))
