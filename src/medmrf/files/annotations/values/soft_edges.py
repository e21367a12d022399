"""Telling the labels that someone drew from the values that blurring, resampling and JPEG leave between them.

A drawn value fills patches. A value on a soft edge lies scattered, beside other such values.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Array, Bools


@dataclass(frozen=True)
class EdgeSettings:
    """How soft edges are recognised. Brightness is a share of the drawn level."""

    # Share of a value's voxels that start a 2 × 2 patch of it. A line of one pixel has none, a disc most.
    solid_share: float = 0.2
    # Doubling a picture's size linearly leaves three values; a rim of one or two may be a class of its own.
    fewest_edge_values: int = 3
    # Share of the bright voxels at one value. A mask saved as JPEG keeps half, and a scan has a hundredth.
    plateau_share: float = 0.1
    # The steps of a blur with a sigma of up to 8 pixels are steeper than this.
    flat_brightness: float = 1 / 32
    # JPEG rings below the first and above the second, so a flat patch between them was drawn.
    middle_brightness: tuple[float, float] = (0.12, 0.85)
    # Voxels, and their share of the bright ones, that make a second level more than chance.
    fewest_voxels: int = 8
    second_level_share: float = 0.02
    # Share of those voxels at one level. Blurred thin lines are flat at every brightness, a tenth at each.
    peak_share: float = 0.3
    # Cosine between two colours. JPEG's coarse colour turns a hue by less, and red lies further from yellow.
    same_hue: float = 0.85


class Levels(NamedTuple):
    """The brightest drawn level, whether it is a plateau, and the lowest other level if there is one."""

    top: float
    is_plateau: bool
    lower: float | None


def scattered_values(values: Array, settings: EdgeSettings = EdgeSettings()) -> tuple[Array, Array]:
    """Return the values other than zero that lie scattered, and those that fill patches."""
    drawn, counts = np.unique(values[values != 0], return_counts=True)
    corners = _patches(values)
    starts = corners[0][(corners[0] != 0) & np.all([corner == corners[0] for corner in corners[1:]], axis=0)]
    is_solid = (
        np.bincount(np.searchsorted(drawn, starts), minlength=len(drawn)) >= settings.solid_share * counts
    )
    return drawn[~is_solid], drawn[is_solid]


def has_soft_edges(values: Array, settings: EdgeSettings = EdgeSettings()) -> bool:
    """Small lesions and thin vessels are scattered too, but touch the background rather than each other."""
    scattered, solid = scattered_values(values, settings)
    if len(scattered) < max(settings.fewest_edge_values, len(solid) + 1):
        return False
    touching = np.zeros(values.shape, bool)
    for axis in -1, -2:
        lines, marks = np.moveaxis(values, axis, 0), np.moveaxis(touching, axis, 0)
        differ = (lines[1:] != lines[:-1]) & (lines[1:] != 0) & (lines[:-1] != 0)
        marks[1:] |= differ
        marks[:-1] |= differ
    return bool(touching[np.isin(values, scattered)].mean() > 0.5)


def drawn_levels(brightness: Array, is_lossy: bool, settings: EdgeSettings = EdgeSettings()) -> Levels:
    """Find what was drawn before the edges went soft. The array must not be all zero."""
    bright = brightness[brightness > brightness.max() / 2]
    # Interpolated floats differ in their last digits.
    steps = np.rint(bright * (255 / float(brightness.max()))).astype(np.uint8)
    plateau = bright[steps == np.bincount(steps).argmax()]
    is_plateau = len(plateau) >= max(settings.fewest_voxels, settings.plateau_share * len(bright))
    # Thin lines reach their level only here and there.
    top = float(np.median(plateau) if is_plateau else np.percentile(bright, 95))
    if is_lossy and brightness.ndim == 2:
        from scipy import ndimage

        # JPEG's ringing leaves no small patch flat.
        brightness = ndimage.median_filter(brightness, 3)
    flat = brightness[_flat(brightness, settings.flat_brightness * top)]
    low, high = (share * top for share in settings.middle_brightness)
    others = flat[((flat > low) & (flat < high)) | (flat > top * top / high)]
    others = np.sort(others)
    reach = others + 2 * settings.flat_brightness * top
    peak = (np.searchsorted(others, reach, side="right") - np.arange(len(others))).max(initial=0)
    is_drawn = peak >= settings.peak_share * len(others) or len(others) > len(bright) / 2
    if not is_drawn or len(others) <= max(settings.fewest_voxels, settings.second_level_share * len(bright)):
        return Levels(top, is_plateau, None)
    lowest = float(np.percentile(others, 10))
    return Levels(max(top, float(others.max())), is_plateau, min(top, lowest))


def has_one_hue(colours: Array, inside: Bools, settings: EdgeSettings = EdgeSettings()) -> bool:
    """Tell whether a region has one colour. `colours` are differences from the ground, on the first axis."""
    brightness = np.abs(colours).max(axis=0)
    painted = colours[:, inside & _flat(brightness, settings.flat_brightness * brightness.max())].astype(
        float
    )
    if painted.shape[1] <= settings.fewest_voxels:
        return True
    hues = painted / np.linalg.norm(painted, axis=0)
    usual = np.percentile(hues, 50, axis=1, method="lower")
    others = np.count_nonzero(usual @ hues <= settings.same_hue * np.linalg.norm(usual))
    return bool(others <= max(settings.fewest_voxels, settings.second_level_share * hues.shape[1]))


def _patches(values: Array) -> list[Array]:
    """Return the four corners of each 2 × 2 patch within a slice. Thick slices make a third axis no guide."""
    return [values[..., :-1, :-1], values[..., :-1, 1:], values[..., 1:, :-1], values[..., 1:, 1:]]


def _flat(values: Array, tolerance: float) -> Bools:
    flat = np.zeros(values.shape, bool)
    flat[..., :-1, :-1] = np.ptp(_patches(values), axis=0) <= tolerance
    return flat
