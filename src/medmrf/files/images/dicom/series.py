"""From a DICOM file or folder to the volumes of one scan."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from medmrf.files.images.dicom.choosing import choices, chosen_scan
from medmrf.files.images.dicom.frames import Frame
from medmrf.files.images.dicom.geometry import evened, placement_of
from medmrf.files.images.dicom.pixels import LOSSY_JPEG, frame_values
from medmrf.files.images.dicom.stacks import Stack
from medmrf.files.images.stored import Request, Stored, named
from medmrf.files.reading import reading, without_warnings
from medmrf.runtime.arrays import Array
from medmrf.runtime.threads import map_in_threads


def open_stored(path: Path, request: Request) -> Stored:
    labelled, as_labels = chosen_scan(path, request.series), request.purpose == "labels"
    with without_warnings():
        table = _by_time_and_channel(list(labelled.values()))
        stacks = [stack for row in table for stack in row]
        first, placement = stacks[0][0], placement_of(stacks[0])
        channels = named([f"b{stack[0].repeat.b_value}" for stack in table[0]], len(table[0]))
        times = _times([row[0][0] for row in table]) if len(table) > 1 else None

    def read(numbers: Sequence[int]) -> Iterator[Array]:
        for number in numbers:
            with without_warnings():
                slices = _slices(stacks[number], as_labels)
            if placement.slice_heights:
                slices = evened(slices, placement.slice_heights, as_labels)
            yield np.moveaxis(slices, -1, 0) if slices.ndim == 4 else slices

    return Stored(
        placement,
        read,
        channels,
        len(table),
        # Only a clock or a count of phases says that repeats are times.
        frames_are_time=bool(times) or len({row[0][0].repeat.time for row in table}) > 1,
        times_s=times,
        is_colour=first.coding.is_colour(as_labels),
        is_lossy=first.coding.syntax in LOSSY_JPEG,
        modality=first.modality,
        choices=choices(labelled),
    )


def _by_time_and_channel(stacks: list[Stack]) -> list[Sequence[Stack]]:
    """Give a row of channels for each time point. Where they make no such table, all are channels."""
    if len(stacks) == 1:
        return [stacks]
    stacks.sort(key=lambda stack: stack[0].repeat.meaning)
    channels: dict[object, list[Stack]] = {}
    for stack in stacks:
        channels.setdefault(stack[0].repeat.channel, []).append(stack)
    is_table = len({len(times) for times in channels.values()}) == 1
    return list(zip(*channels.values(), strict=True)) if is_table else [stacks]


def _times(frames: Sequence[Frame]) -> tuple[float, ...] | None:
    for clock in zip(*(frame.repeat.clocks_s for frame in frames), strict=True):
        if None not in clock and (np.diff(clock) > 0).all():
            return tuple(time - clock[0] for time in clock)
    return None


def _slices(stack: Stack, as_labels: bool) -> Array:
    mosaic_values = lru_cache(maxsize=1)(frame_values)

    def values(frame: Frame) -> Array:
        with reading(frame.path, "DICOM"):
            if frame.corner is None:
                return frame_values(frame.coding, frame.index, frame.rescale, as_labels)
            whole = mosaic_values(frame.coding, frame.index, frame.rescale, as_labels)
        return whole[frame.corner[0] :, frame.corner[1] :][: frame.shape[0], : frame.shape[1]]

    if len(stack) == 1:
        return values(stack[0])[None]
    # Decoders work without Python's lock. Plain slices come faster than threads can pass them on.
    each = map_in_threads(values, stack) if stack[0].coding.syntax.is_compressed else map(values, stack)
    for number, pixels in enumerate(each):
        if number == 0:
            volume = np.empty((len(stack), *pixels.shape), pixels.dtype)
        elif not np.can_cast(pixels.dtype, volume.dtype):
            volume = volume.astype(np.promote_types(pixels.dtype, volume.dtype))
        volume[number] = pixels
    return volume
