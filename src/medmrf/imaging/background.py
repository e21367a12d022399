"""What an image would show beyond its edge."""

import math

import numpy as np

from medmrf.imaging.image import Image, LabelMap
from medmrf.runtime.arrays import Array

AIR_HU = -1000
# A file that does not name its modality is a CT if this share of it lies in the range of air and lung.
AIRY_HU, AIRY_SHARE = (-1050, -700), 0.02
# A border is plain if half of it lies within this share of the image's range from its median.
PLAIN_SHARE = 0.05
SAMPLED_VOXELS = 200_000


def background(image: Image) -> list[float]:
    """Return each channel's background: air for a CT, else a plain border's value, else the least value."""
    if image.voxels.dtype == bool:
        return [0] * image.channel_count
    if isinstance(image, LabelMap):
        return list(map(_ground, image.stacked))
    return list(map(_background, image.stacked, image.modalities))


def _ground(labels: Array) -> float:
    """Return 0, unless one value surrounds all others, as the white paper of a drawing does."""
    corner = labels.flat[0].item()
    is_around = corner and all((labels.take([0, -1], axis) == corner).all() for axis in range(labels.ndim))
    return corner if is_around and (labels != corner).any() else 0


def _background(voxels: Array, modality: str) -> float:
    step = math.ceil((voxels.size / SAMPLED_VOXELS) ** (1 / voxels.ndim))
    thinned = voxels[np.ix_(*(np.r_[0 : size - 1 : step, size - 1] for size in voxels.shape))].astype(float)
    values = thinned[np.isfinite(thinned)]
    if not values.size:
        return 0
    is_airy = np.mean((values > AIRY_HU[0]) & (values < AIRY_HU[1])) > AIRY_SHARE and values.min() < -900
    if is_airy or (modality == "CT" and voxels.dtype.kind != "u"):
        return AIR_HU
    # The first and last slices of a thin stack cut through the body.
    sides = [axis for axis, size in enumerate(voxels.shape) if 4 * size > max(voxels.shape)]
    border = np.concatenate([thinned.take([0, -1], axis).ravel() for axis in sides])
    middle = np.sort(border)[len(border) // 2]
    is_plain = np.mean(np.abs(border - middle) <= PLAIN_SHARE * np.ptp(values)) > 0.5
    return float(middle if is_plain else values.min())
