"""What a format's reader is asked for, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from medmrf.files.images.placement import Placement
from medmrf.files.limits import check_voxel_count
from medmrf.runtime.arrays import Array

Purpose = Literal["image", "labels", "frames"]
SECONDS_PER_UNIT = {"": 1, "s": 1, "sec": 1, "ms": 1e-3, "msec": 1e-3, "min": 60}
# `chosen_by` puts a command's own option in place of these words.
HOW_TO_CHOOSE = "--series or a series column"


class Request(NamedTuple):
    """Labels keep their raw values and opacity. As frames, pages of no stated meaning are time points."""

    purpose: Purpose = "image"
    series: str | None = None

    @classmethod
    def of(cls, series: str | int | None, purpose: Purpose = "image") -> "Request":
        return cls(purpose, None if series is None else str(series).strip())


@dataclass(frozen=True, eq=False)
class Stored:
    """A file whose headers have been read: one volume for each frame and channel, channels running fastest.

    `read` takes rising numbers of volumes, and yields them one by one, in any shape that holds the voxels
    in order. A volume in colour starts with an axis of red, green, blue and perhaps opacity. With a
    `palette` of RGBA rows, the values are its indices. Frames that are not known to be time points
    may be channels, as along the fourth axis of a NIfTI file.
    """

    placement: Placement
    read: Callable[[Sequence[int]], Iterator[Array]]
    channels: tuple[str, ...] = ()
    frames: int = 1
    frames_are_time: bool = False
    times_s: tuple[float, ...] | None = None
    is_colour: bool = False
    palette: Array | None = None
    is_lossy: bool = False
    modality: str = ""
    # The header's free text, by key.
    fields: Mapping[str, str] = field(default_factory=dict)
    # A format that has applied the request's series itself says here what is left to choose from.
    choices: str | None = None

    @property
    def count(self) -> int:
        return self.frames * max(len(self.channels), 1)

    @property
    def has_colour(self) -> bool:
        return self.is_colour or self.palette is not None

    @cached_property
    def voxels(self) -> Array:
        """All volumes or colours, along a first axis."""
        check_voxel_count((*self.placement.shape[::-1], *[self.count] * (self.count > 1)))
        volumes = list(self.volumes(range(self.count)))
        return volumes[0] if len(volumes) == 1 else np.concatenate(volumes)

    def volumes(self, numbers: Sequence[int]) -> Iterator[Array]:
        """Yield volumes with a first axis, of colours or of length one."""
        for volume in self.read(numbers):
            # Numba takes neither half floats nor a foreign byte order.
            usable = np.float32 if volume.dtype.str[1:] == "f2" else volume.dtype.newbyteorder("=")
            yield np.ascontiguousarray(volume, usable).reshape(-1, *self.placement.shape)


def numbered(count: int) -> tuple[str, ...]:
    """Name channels that have no names, as `--series` counts them."""
    return tuple(str(number) for number in range(1, count + 1)) if count > 1 else ()


def named(names: Sequence[str], count: int) -> tuple[str, ...]:
    """Take a file's names for its channels, if they tell them apart."""
    return tuple(names) if len(names) == len(set(filter(None, names))) == count > 1 else numbered(count)


def even_times(count: int, step: float, unit: str = "s") -> tuple[float, ...] | None:
    """Return the frames' times in seconds, or None if the step or its unit is unknown."""
    seconds = step * SECONDS_PER_UNIT.get(unit, 0)
    return tuple(seconds * number for number in range(count)) if seconds > 0 else None


def inverted(values: Array, bits: int) -> Array:
    """Make bright what a file stores as dark."""
    if values.dtype.kind == "u":
        return (2**bits - 1) - values
    return ~values if values.dtype.kind == "i" else -values
