"""Which voxels show anatomy, and hiding the rest so that it cannot pull."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.image import cell_affine
from medmrf.imaging.resample import interpolate_affine
from medmrf.registration.levels.pyramid import Outline, Pyramid
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.threads import run_tasks


@dataclass(frozen=True)
class MaskSettings:
    same_frame: float = 0.005  # empty parts that differ by less than this share are the scanner's frame
    ground_range: float = (
        0.08  # values this near the darkest or brightest, as a share of the range, are ground
    )
    ground_share: float = 0.4  # of the border that is ground, where an image shows a whole body
    size_ratio: float = 6.0  # no body has this many times the volume of another
    thinnest_air: float = -1100  # Hounsfield units: a corner under this is the padding of a CT
    flat_face: float = 0.85  # a cropped body keeps this share of its section over its last five slices
    speckle: float = 0.6  # graininess: ultrasound had 0.63 to 1.05, and CT and MR at most 0.52
    least_grain: float = 0.01  # as a share of the range: speckle had 0.015 or more, and film at most 0.006
    cone_share: float = 0.25  # of the box that an ultrasound leaves empty, at least


class FieldOfView(NamedTuple):
    seen: Bools | None  # the part that was really scanned, or None for all
    is_ultrasound: bool
    has_cone: bool  # whether it fills its box as an ultrasound would, whatever it is
    outline: Outline | None  # if its empty part was taken for air


def inpainted(channels: Floats, weights: Floats) -> Floats:
    """Continue the used voxels smoothly over the rest, so that a mask's edge is no edge in the image.

    `channels` have already been multiplied by their `weights`.
    """
    pyramid, ndim = Pyramid(np.concatenate([channels, weights[None]])), weights.ndim
    factor = 2 ** max(weights.shape).bit_length()
    halving = cell_affine([0.5] * ndim)
    filled = np.ones_like(pyramid[factor][:-1]) * (
        channels.mean(axis=tuple(range(1, ndim + 1)), keepdims=True) / weights.mean()
    )
    while factor := factor // 2:
        level = pyramid[factor]
        coarse = interpolate_affine(filled, halving, level.shape[1:])
        share = np.maximum(level[-1], np.float32(0.5))
        filled = level[:-1] / share + (1 - level[-1] / share) * coarse
    return filled


def within(seen: Bools | None, channels: Floats, mask: Floats | None) -> tuple[Floats, Floats | None]:
    """Narrow a mask to what was seen and hide the rest of the channels, unless nothing would be left."""
    if seen is None or not (narrowed := seen.astype(np.float32) if mask is None else mask * seen).any():
        return channels, mask
    return inpainted(channels * narrowed, narrowed), narrowed


def usual_range(voxels: Floats, step: int) -> Floats:
    """Return the values between which 99% of a thinned image lie."""
    return np.quantile(voxels[(slice(None, None, step),) * voxels.ndim], (0.005, 0.995))


def fields_of_view(
    pair: Sequence[Floats], modalities: Sequence[str], settings: MaskSettings
) -> list[FieldOfView]:
    """Tell what each image's scanner saw, and whether it was ultrasound.

    A constant ground may be air, whose edge is the body's outline, or else the empty part of the box. It
    is air if the other image shows a body of about that size on a ground too.
    """
    empties, views = run_tasks([partial(_empty_part, voxels) for voxels in pair]), []
    one, other = empties
    is_same_frame = (
        one is not None
        and other is not None
        and one.shape == other.shape
        and np.mean(one != other) < settings.same_frame * one.mean()
    )
    are_padded = [voxels.flat[0] < settings.thinnest_air for voxels in pair]
    modalities = ["CT" if is_padded else each for each, is_padded in zip(modalities, are_padded, strict=True)]
    are_grainy = [
        modality == "US" or (not modality and is_empty is not None and graininess(voxels) > settings.speckle)
        for voxels, modality, is_empty in zip(pair, modalities, empties, strict=True)
    ]
    for voxels, is_empty, is_grainy, is_padded, modality, partner in zip(
        pair, empties, are_grainy, are_padded, modalities, pair[::-1], strict=True
    ):
        body = (
            None
            if is_empty is None or is_padded
            else _body(partner, int(np.count_nonzero(~is_empty)), settings)
        )
        is_air, outline = body is not None, None
        # A noisy CT or MR is grainy too, but its outline is the body's.
        is_ultrasound = (
            modality == "US"
            or all(are_grainy)
            or (is_grainy and not is_air and _has_strong_grain(voxels, settings))
        )
        has_cone = is_empty is not None and not (is_air or modality) and is_empty.mean() > settings.cone_share
        if is_empty is not None and body is not None and not (is_same_frame or is_ultrasound):
            outline, is_empty = Outline(is_empty, body), _cropped_part(is_empty, settings)
        seen = None if is_empty is None else seen_part(voxels, is_empty)
        views.append(FieldOfView(seen, is_ultrasound, has_cone and seen is not None, outline))
    return views


def seen_part(voxels: Floats, is_empty: Bools) -> Bools | None:
    """Return what lies clear of the empty part, or None if the outline is all there is, as in a drawing."""
    seen = smooth(is_empty, 1.0) < 0.02
    return seen if seen.mean() > 0.01 and np.ptp(voxels[seen]) > 0.05 * np.ptp(voxels) else None


def graininess(voxels: Floats) -> float:
    """Return how much of an image's variation lies between neighbouring voxels: about 1 in speckle."""
    fine, coarse = _variations(voxels)
    return fine / (coarse + 1e-30)


def _has_strong_grain(voxels: Floats, settings: MaskSettings) -> bool:
    low, high = usual_range(voxels, 4)
    return bool(_variations(voxels)[0] > settings.least_grain * (high - low))


def _variations(voxels: Floats) -> tuple[float, float]:
    """Return the median variation over one voxel and over several, in the middle of an image."""
    middle = voxels[tuple(slice(max(size // 2 - 32, 0), size // 2 + 32) for size in voxels.shape)]
    near, is_used = smooth(middle, 0.8), smooth(middle == middle.min(), 2.0) < 0.01
    if not is_used.any():
        return 0, 0
    fine, coarse = (
        float(np.median(np.abs(each)[is_used])) for each in (middle - near, near - smooth(middle, 4.0))
    )
    return fine, coarse


def _empty_part(voxels: Floats) -> Bools | None:
    """Return the voxels that hold the corners' value, in unbroken lines from the border, if they are many."""
    values, counts = np.unique(voxels[np.ix_(*[[0, -1]] * voxels.ndim)], return_counts=True)
    is_ground, is_empty = voxels == values[counts.argmax()], np.zeros(voxels.shape, bool)
    if is_ground.mean() < 0.01:
        return None
    for axis, size in enumerate(voxels.shape):
        places = np.arange(size).reshape(-1, *[1] * (voxels.ndim - 1 - axis))
        is_empty |= places < is_ground.argmin(axis, keepdims=True)
        is_empty |= places >= size - np.flip(is_ground, axis).argmin(axis, keepdims=True)
        is_empty |= is_ground.all(axis, keepdims=True)
    return is_empty if 0.01 < is_empty.mean() < 1 else None


def _body(voxels: Floats, size: int, settings: MaskSettings) -> Bools | None:
    """Return which of every other voxel stand out of a plain ground, unless they are far more than `size`."""
    thinned = voxels[(slice(None, None, 2),) * voxels.ndim]
    border = np.concatenate([thinned.take([0, -1], axis).ravel() for axis in range(-2, 0)])
    low, high = usual_range(voxels, 2)
    for ground in low, high:
        if np.mean(np.abs(border - ground) < settings.ground_range * (high - low)) > settings.ground_share:
            body = np.abs(thinned - ground) > settings.ground_range * (high - low)
            return body if body.mean() * voxels.size < settings.size_ratio * size else None
    return None


def _cropped_part(is_empty: Bools, settings: MaskSettings) -> Bools | None:
    """Return the empty slabs at which the body does not taper, but ends in a flat face."""
    is_cropped = np.zeros(is_empty.shape, bool)
    for axis in range(is_empty.ndim):
        areas = np.count_nonzero(~is_empty, tuple(each for each in range(is_empty.ndim) if each != axis))
        for way in 1, -1:
            along = areas[::way]
            first = int(np.argmax(along > 0))
            if 0 < first < len(along) - 6 and along[first + 1] > max(
                settings.flat_face * along[first + 6], along.max() / 4
            ):
                np.moveaxis(is_cropped, axis, 0)[::way][:first] = True
    return is_cropped if is_cropped.any() else None
