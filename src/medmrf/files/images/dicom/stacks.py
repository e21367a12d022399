"""Sorting frames into stacks of slices. What is not space is never stacked."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from medmrf.files.images.dicom.frames import Frame
from medmrf.files.reading import reading

Stack = list[Frame]
# Stacks with the same slices: the echoes, b-values or phases of one scan.
Scan = list[Stack]

# Headers round positions and directions to a few decimals.
SAME_POSITION_MM = 0.01
SAME_STEP_SHARE = 0.002


def scans_of(frames: Sequence[Frame]) -> list[Scan]:
    series: dict[tuple[object, ...], list[Stack]] = {}
    frames = _without_twins(frames)
    sizes = Counter(frame.series_uid for frame in frames)
    for frame in frames:
        # Without positions, only the frames of one file stack up.
        owner: object = frame.path if frame.position is None else frame.series_uid
        if frame.position is not None and sizes[frame.series_uid] == 1:
            # Some anonymisers give each slice a series of its own.
            owner = (frame.path.parent, frame.patient_digest, frame.modality, frame.description)
        groups = series.setdefault((owner, frame.series_number, frame.shape, len(frame.coding.shape)), [])
        for group in groups:
            own, other = frame.plane, group[0].plane
            if own is other or np.abs(own.steps - other.steps).max() < SAME_STEP_SHARE * max(own.spacing):
                group.append(frame)
                break
        else:
            groups.append([frame])
    return [scan for groups in series.values() for group in groups for scan in _scans(group)]


def heights_of(frames: Sequence[Frame]) -> np.ndarray:
    """Return how far along the normal the frames lie, in the direction in which their file counts slices."""
    first = frames[0]
    if first.position is None:
        return np.array([float(frame.level) for frame in frames])
    return np.array([frame.position for frame in frames]) @ first.plane.normal * np.sign(first.thickness or 1)


def same_position_mm(frame: Frame) -> float:
    return min(SAME_POSITION_MM, 0.1 * min(frame.plane.spacing))


def _scans(frames: Stack) -> list[Scan]:
    """Sort frames along their normal. The second frame at each position goes to a second stack, and so on."""
    heights = heights_of(frames)
    order = np.argsort(heights, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(heights[order]) > same_position_mm(frames[0])) + 1)
    levels = [[frames[number] for number in run] for run in runs]
    if len({frame.series_uid for frame in frames}) > 1 and not _are_one_series(levels):
        return [[[frame]] for frame in frames]
    if len(levels) == len(frames):
        return [[[level[0] for level in levels]]]
    for level in levels:
        level.sort(key=lambda frame: (frame.repeat.meaning, frame.repeat.instance_number, frame.index))
    levels = _without_resent(levels)
    if len({len(level) for level in levels}) == 1:
        return [[list(stack) for stack in zip(*levels, strict=True)]]
    return [[stack] for stack in _split_by_tags(levels)]


def _are_one_series(levels: Sequence[Stack]) -> bool:
    """Two lone slices may be two scans, unless they share a world."""
    worlds = {frame.frame_of_reference for level in levels for frame in level}
    return len(levels) > 2 or (len(levels) == 2 and len(worlds) == 1 and "" not in worlds)


def _split_by_tags(levels: Sequence[Stack]) -> list[Stack]:
    """Counting would mix up stacks of unequal length, so only tags that keep them apart can sort them."""
    frames = [frame for level in levels for frame in level]
    most, count = max(map(len, levels)), len(frames[0].repeat.meaning)
    for part in [*(slice(n, n + 1) for n in range(count)), *(slice(n + 1) for n in range(count))]:
        keys = sorted({frame.repeat.meaning[part] for frame in frames})
        if len(keys) == most and all(
            len({f.repeat.meaning[part] for f in level}) == len(level) for level in levels
        ):
            return [[frame for frame in frames if frame.repeat.meaning[part] == key] for key in keys]
    return [frames]


def _without_twins(frames: Sequence[Frame]) -> list[Frame]:
    """Exports often hold a file twice."""
    places = [(f.instance_uid, f.index, None if f.position is None else f.position.tobytes()) for f in frames]
    return _distinct(frames, places)


def _without_resent(levels: list[Stack]) -> list[Stack]:
    """Drop slices that an archive sent again. Blank slices of two phases are equal too, and stay."""

    def distinct(level: Stack) -> Stack:
        return _distinct(level, [(frame.repeat.meaning, frame.index) for frame in level])

    # An archive may change the tags of what it sends again. A few slices with equal pixels are no phase.
    if min(map(len, levels)) == 1:
        alone = [_distinct(level, [None] * len(level)) for level in levels]
        if all(len(level) == 1 for level in alone):
            return alone
    fullest = max(levels, key=len)
    if len(distinct(fullest)) == len(fullest):
        return levels
    fewer = [distinct(level) for level in levels]
    was_even, is_even = (len({len(level) for level in each}) == 1 for each in (levels, fewer))
    return levels if was_even and not is_even else fewer


def _distinct(frames: Sequence[Frame], keys: Sequence[object]) -> list[Frame]:
    """Keep the first of frames with the same key and the same pixels."""
    counts, kept = Counter(keys), dict[object, Frame]()
    for frame, key in zip(frames, keys, strict=True):
        kept.setdefault((key, counts[key] > 1 and (_digest(frame), frame.rescale)), frame)
    return list(kept.values())


def _digest(frame: Frame) -> bytes:
    with reading(frame.path, "DICOM"):
        return hashlib.sha256(frame.coding.stored(frame.index).tobytes()).digest()
