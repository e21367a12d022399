"""Where a stack of slices lies. Uneven gaps are resampled, but a missing slice is never made up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from medmrf.files.images.dicom.stacks import Stack, heights_of, same_position_mm
from medmrf.files.images.dicom.tags import uid_digest
from medmrf.files.images.placement import Placement
from medmrf.files.limits import check_voxel_count
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError

# A slice may lie this share of a gap away from its place in an even stack.
EVEN_GAP_SHARE = 0.1
# A gap this many times as wide as those on both sides has lost a slice.
MISSING_GAP_RATIO = 1.5


def placement_of(stack: Stack) -> Placement:
    placement, first = _geometry(stack), stack[0]
    check_voxel_count(placement.shape[::-1])
    return replace(
        placement,
        frame_of_reference=first.frame_of_reference
        if len({f.frame_of_reference for f in stack}) == 1
        else "",
        series_digest=uid_digest(first.series_uid),
        instances=tuple((uid_digest(frame.instance_uid), frame.index) for frame in stack),
        itk_spacing=first.itk_spacing if len(stack) == 1 else None,
    )


def evened(slices: Array, heights: Sequence[float], as_labels: bool) -> Array:
    """Resample slices that lie at these indices of the even grid: linearly, or labels by the nearest."""
    places = np.interp(np.arange(round(heights[-1]) + 1), heights, np.arange(len(heights)))
    if as_labels:
        return slices[np.rint(places).astype(int)]
    even = np.empty((len(places), *slices.shape[1:]), slices.dtype)
    for target, place in zip(even, places, strict=True):
        below = min(int(place), len(slices) - 2)
        share = np.float32(place - below)
        blend = (1 - share) * slices[below] + share * slices[below + 1]
        target[:] = blend if slices.dtype.kind == "f" else np.rint(blend)
    return even


def _geometry(stack: Stack) -> Placement:
    first, plane, shape = stack[0], stack[0].plane, (len(stack), *stack[0].shape)
    if len(stack) == 1:
        return first.placement()
    if first.position is None:
        if not plane.has_spacing or first.thickness is None:
            return Placement.in_pixels(shape)
        return Placement.from_steps(
            shape, np.column_stack([plane.steps, plane.normal * first.thickness]), np.zeros(3)
        )
    positions, heights = np.array([frame.position for frame in stack]), heights_of(stack)
    gaps, span = np.diff(heights), positions[-1] - positions[0]
    if gaps.min() <= same_position_mm(first):
        raise InputError(
            f"only some positions repeat, as at {heights[gaps.argmin()]:.6g} mm; a phase is incomplete"
        )
    shares, tolerance = (heights - heights[0]) / np.ptp(heights), EVEN_GAP_SHARE / len(gaps)
    if np.linalg.norm(
        positions[0] + np.outer(shares, span) - positions, axis=1
    ).max() > tolerance * np.linalg.norm(span):
        raise InputError("its slices are shifted sideways against each other, so they make no regular volume")
    count, slice_heights = len(gaps), ()
    if np.abs(shares - np.linspace(0, 1, len(stack))).max() > tolerance:
        _check_none_missing(stack, heights)
        # The finest gap that occurs twice running: where two runs meet, a gap may be anything.
        runs = gaps[1:][np.isclose(gaps[1:], gaps[:-1], rtol=EVEN_GAP_SHARE)]
        count = max(round(np.ptp(heights) / (runs.min() if len(runs) else np.median(gaps))), count)
        slice_heights = tuple((shares * count).tolist())
    steps = np.column_stack([plane.steps, span / count])
    placement = Placement.from_steps((count + 1, *first.shape), steps, positions[0], plane.has_spacing)
    return replace(placement, slice_heights=slice_heights)


def _check_none_missing(stack: Stack, heights: Floats) -> None:
    """A scan may change its gap. But a lone wide gap, or one where the numbering skips too, is a loss."""
    gaps = np.diff(heights)
    beside = np.maximum(np.r_[0, gaps[:-1]], np.r_[gaps[1:], 0])
    is_lost = gaps >= MISSING_GAP_RATIO * beside
    skips = np.abs(np.diff([frame.repeat.instance_number for frame in stack]))
    if skips.min() > 0:
        each = gaps / skips
        is_usual = np.isclose(each[:, None], each[skips == skips.min()], rtol=EVEN_GAP_SHARE).any(axis=1)
        is_lost |= (skips > skips.min()) & is_usual
    elif np.isclose(gaps[0], gaps[-1], rtol=EVEN_GAP_SHARE):
        # With no numbers to tell, a scan that returns to its first gap has more likely lost some slices.
        is_lost |= gaps >= MISSING_GAP_RATIO * gaps[0]
    if is_lost.any():
        odd, usual = int(is_lost.argmax()), np.sort(gaps)[(len(gaps) - 1) // 2]
        raise InputError(
            f"there is a gap of {gaps[odd]:.4g} mm between the slices at {heights[odd]:.6g} and "
            f"{heights[odd + 1]:.6g} mm, where others are {usual:.4g} mm apart; a slice is missing"
        )
