"""A 4D image or a film, one frame at a time, so that memory does not grow with its length."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from medmrf.files.atomic import replacing_file
from medmrf.files.images.folders import images_in
from medmrf.files.images.image_files import format_of, open_image, read_image, reading_image
from medmrf.files.images.placement import Placement
from medmrf.files.images.selection import image_of
from medmrf.files.images.stored import Request, Stored
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError


class Frames:
    """The frames of a time series, as `read_frames` gives them. None is kept in memory.

    It has a length, and ``frames[n]`` reads one `Image`. A loop over it reads the file once, which for a
    compressed file is much quicker than asking for each.

    Attributes
    ----------
    grid : Grid
        Where every frame lies.
    times_s : tuple of float or None
        Each frame's time in seconds, where the file states it.
    """

    def __init__(self, path: Path, stored: Stored, numbers: range) -> None:
        self._path, self._stored, self._numbers = path, stored, numbers
        self.grid: Grid = stored.placement.grid()
        self.times_s = stored.times_s if len(numbers) == stored.frames else None

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Image]:
        return self._read(self._numbers)

    def __getitem__(self, index: int) -> Image:
        (image,) = self._read([self._numbers[index]])
        return image

    def _read(self, numbers: Sequence[int]) -> Iterator[Image]:
        with reading_image(self._path):
            for volume in self._stored.volumes(numbers):
                yield image_of(self._stored, volume, self.grid).grey()


def read_frames(
    path: str | Path,
    *,
    series: str | int | None = None,
    channel: str | int | None = None,
    spacing_mm: float | Sequence[float] | None = None,
) -> Frames:
    """Open a time series: a 4D image, a DICOM cine or multi-phase series, or a film in a TIFF or GIF.

    A file with channels but no time points, such as a diffusion scan, gives its channels as frames.
    Colour becomes brightness.

    Parameters
    ----------
    path : str or Path
        As for `read_image`; or a folder with a file for each frame, in the order of their numbers.
    series : str or int, optional
        Which series of a DICOM folder.
    channel : str or int, optional
        Which channel, by name or counted from 1, where each time point has several.
    spacing_mm : float or sequence of float, optional
        As for `read_image`.

    Returns
    -------
    Frames
        An ordinary image has one.

    Examples
    --------
    >>> images = [medmrf.Image.from_array(np.full((4, 5), n), spacing_mm=2) for n in range(3)]
    >>> medmrf.write_frames("film.nii.gz", images, 3, times_s=[0, 0.5, 1])
    >>> frames = medmrf.read_frames("film.nii.gz")
    >>> [float(frame.voxels.max()) for frame in frames], frames.times_s
    ([0.0, 1.0, 2.0], (0.0, 0.5, 1.0))
    """
    path = Path(path)
    if files := images_in(path):
        return Frames(path, _joined(files, channel, spacing_mm), range(len(files)))
    stored = open_image(path, Request.of(series, "frames"), spacing_mm)
    with reading_image(path):
        names = stored.channels
        if stored.frames == 1 or not names:
            return Frames(path, stored, range(stored.count))
        for first, name in enumerate(names):
            if str(channel).casefold() in (name.casefold(), str(first + 1)):
                return Frames(path, stored, range(first, stored.count, len(names)))
        raise InputError(f"each time point has {len(names)} channels; choose one of {', '.join(names)}")


def _joined(
    files: list[Path], channel: str | int | None, spacing_mm: float | Sequence[float] | None
) -> Stored:
    """Take each file as a frame, with 2.png before 10.png."""
    files = sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.name))
    placement = open_image(files[0], Request(), spacing_mm).placement

    def read(numbers: Sequence[int]) -> Iterator[Array]:
        for number in numbers:
            image = read_image(files[number], series=channel, spacing_mm=spacing_mm)
            if not image.grid.matches(placement.grid()):
                raise InputError(f"{files[number]}: it lies on another grid than {files[0].name}")
            yield image.voxels

    return Stored(placement, read, frames=len(files))


def write_frames(
    path: str | Path,
    images: Iterable[Image],
    count: int,
    times_s: Sequence[float] | None = None,
    dtype: DTypeLike = np.float32,
) -> None:
    """Write a time series as 4D NIfTI, each frame as it comes, and the file whole or not at all.

    Parameters
    ----------
    path : str or Path
        Ends in ``.nii.gz`` or ``.nii``.
    images : iterable of Image
        The frames, of one channel each and on one grid. A generator keeps only one in memory.
    count : int
        How many there are, which the header must say first.
    times_s : sequence of float, optional
        Each frame's time in seconds. NIfTI keeps the first and the mean step. Frames on the grid of a
        NIfTI file keep its timing by default.
    dtype : data type, optional
        The type to store. Values are rounded for whole numbers, and must fit.
    """
    from medmrf.files.images.formats.nifti import write_volumes

    if format_of(path) != "NIfTI":
        raise InputError(f"{path}: a time series' name must end in .nii.gz or .nii")
    if times_s is not None and len(times_s) != count:
        raise InputError(f"{path}: {count} frames need as many times, not {len(times_s)}")
    rest, stored_type = iter(images), np.dtype(dtype)
    if (first := next(rest, None)) is None:
        raise InputError(f"{path}: there are no frames to write")
    grid = first.grid

    def volumes() -> Iterator[Array]:
        for number, image in itertools.zip_longest(range(1, count + 1), itertools.chain([first], rest)):
            if number is None or image is None:
                raise InputError(f"{path}: there are {'fewer' if number else 'more'} frames than {count}")
            if image.channel_count > 1 or not grid.matches(image.grid):
                raise InputError(f"{path}: frame {number} has channels, or another grid than the first")
            values = image.voxels
            if stored_type.kind in "iu":
                values, limits = (
                    np.rint(values) if values.dtype.kind == "f" else values,
                    np.iinfo(stored_type.name),
                )
                if not limits.min <= values.min() <= values.max() <= limits.max:
                    raise InputError(f"{path}: the values of frame {number} do not fit {stored_type}")
            yield values

    with replacing_file(path) as partial:
        write_volumes(partial, volumes(), Placement.of(grid), (count,), stored_type, times_s)
