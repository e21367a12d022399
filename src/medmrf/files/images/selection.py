"""From a file's volumes to one image: which of them `series` names, and which may be its channels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from medmrf.files.images.stored import HOW_TO_CHOOSE, Stored, numbered
from medmrf.imaging.image import COLOURS, Grid, Image
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError


def narrowed(stored: Stored, series: str | None) -> Stored:
    """Keep the time point, channel or colour that `series` names. 3_2 is channel 2 of time point 3."""
    if series is None or stored.choices is not None:
        return stored
    if stored.count == 1:
        if not stored.has_colour or (colour := _index(series, COLOURS)) is None:
            return stored
        shades = (_colours(stored, volume)[colour] for volume in stored.volumes([0]))
        return replace(stored, read=lambda _: shades, is_colour=False, palette=None)
    width = len(stored.channels) or 1
    time, _, channel = series.partition("_") if stored.frames > 1 else ("1", "", series)
    frame = _index(time, numbered(stored.frames) or ["1"])
    first = _index(channel, stored.channels) if channel else 0
    if frame is None or first is None:
        raise unchosen(stored)
    return replace(
        stored,
        read=lambda numbers: stored.read([frame * width + first + number for number in numbers]),
        channels=stored.channels[first : first + 1] if channel else stored.channels,
        frames=1,
    )


def channels_of(stored: Stored) -> tuple[str, ...]:
    """Name what each time point holds. Frames of no stated meaning count, as in a 4D file of MR contrasts."""
    is_ambiguous = not (stored.frames_are_time or stored.has_colour)
    return stored.channels or (numbered(stored.frames) if is_ambiguous else ())


def unchosen(stored: Stored) -> InputError:
    frames, names = stored.frames, stored.channels
    if frames == 1:
        held, choice = f"has {len(names)} channels", f"from 1 to {len(names)}"
        choice += f" or by name: {', '.join(names)}" if names != numbered(len(names)) else ""
    elif names:
        held = f"has {frames} time points of {len(names)} channels"
        choice = f"from 1 to {frames}, or as 1_2 for a channel too"
    else:
        held = f"is 4D, with {frames} time points{'' if stored.frames_are_time else ' or channels'}"
        choice = f"from 1 to {frames}"
    return InputError(stored.choices or f"it {held}; choose one with {HOW_TO_CHOOSE}, {choice}")


def image_of(stored: Stored, voxels: Array, grid: Grid, names: tuple[str, ...] = ()) -> Image:
    """Make an image of one volume, or of those with these `names`. Grey that was saved as colour is grey."""
    if stored.has_colour and (stored.is_colour or not stored.channels):
        colours = _colours(stored, voxels)
        voxels, names = (colours[:1], ()) if (colours[1:] == colours[0]).all() else (colours, COLOURS)
    values = (voxels.view(np.uint8) if voxels.dtype == bool else voxels).reshape(-1, *grid.shape)
    return Image(values if names else values[0], grid, names, (stored.modality,) * len(values))


def _colours(stored: Stored, volume: Array) -> Array:
    if stored.palette is None:
        return volume[:3]
    return stored.palette[:, :3].T[:, volume[0].astype(np.intp, copy=False)]


def _index(wanted: str, names: Sequence[str]) -> int | None:
    """Find a name, or a number counted from 1."""
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    return next((index for index, name in enumerate(names) if name.casefold() == wanted.casefold()), None)
