"""Images, to and from any supported format."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from medmrf.files.atomic import replacing_file
from medmrf.files.images.formats.registry import FORMATS, format_and_ending, reader_of
from medmrf.files.images.selection import channels_of, image_of, narrowed, unchosen
from medmrf.files.images.stored import HOW_TO_CHOOSE, Request, Stored
from medmrf.files.reading import reading
from medmrf.imaging.image import Grid, Image, LabelMap
from medmrf.imaging.recognising import looks_like_labels
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError, blaming


def format_of(path: str | Path) -> str:
    return format_and_ending(Path(path))[0].name


def is_picture(path: str | Path) -> bool:
    return format_of(path) == "picture"


def output_suffix(path: str | Path, ndim: int = 2) -> str:
    """Return the ending for masks and other results that lie on the grid of this input."""
    return ".png" if is_picture(path) and ndim == 2 else ".nii.gz"


def stem_of(path: str | Path) -> str:
    """Return the name without its format's ending. The dots of a DICOM UID stay."""
    path = Path(path)
    name = path.resolve().name if path.name in ("", "..") else path.name
    return name[: len(name) - len(format_and_ending(path)[1])]


def read_image(
    path: str | Path,
    *,
    series: str | int | None = None,
    spacing_mm: float | Sequence[float] | None = None,
    channels: bool = False,
) -> Image:
    """Read a 2D or 3D image in its stored type.

    Parameters
    ----------
    path : str or Path
        A file in one of the [formats](formats.md#images), or a folder of DICOM files.
    series : str or int, optional
        Which series of a DICOM folder, or which channel or time point, by name or counted from 1.
    spacing_mm : float or sequence of float, optional
        One number, or one for each of x, y[, z], for a file that states no spacing.
    channels : bool, optional
        Keep colour, and all channels of a file that has several. By default the image has one channel:
        colour becomes brightness, and other channels need `series`.

    Returns
    -------
    Image
        A `LabelMap` where the values are plainly labels: 16 at most, or constant within each region.

    Examples
    --------
    >>> medmrf.write_image("heart.nii.gz", medmrf.heart_phantom(0).image)
    >>> medmrf.read_image("heart.nii.gz").ndim
    3
    """
    path = Path(path)
    request = Request.of(series)
    stored = open_image(path, request, spacing_mm)
    with reading_image(path):
        stored, grid = narrowed(stored, request.series), stored.placement.grid()
        names = channels_of(stored)
        if stored.count > 1 and not (channels and len(names) == stored.count and not stored.is_colour):
            raise unchosen(stored)
        if channels and stored.palette is not None and not names and looks_like_labels(stored.voxels):
            return LabelMap(stored.voxels.reshape(grid.shape), grid)
        image = image_of(stored, stored.voxels, grid, names)
        image = image if channels else image.grey()
        is_labels = not stored.is_lossy and all(map(looks_like_labels, image.stacked))
        return LabelMap(image.voxels, grid, image.channels, image.modalities) if is_labels else image


def read_grid(path: str | Path, *, series: str | int | None = None) -> Grid:
    """Find where an image's voxels lie, from its headers alone.

    Parameters
    ----------
    path : str or Path
        As for `read_image`.
    series : str or int, optional
        Which series of a DICOM folder.

    Returns
    -------
    Grid
        The grid that `read_image` gives.
    """
    stored = open_image(Path(path), Request.of(series))
    with reading_image(Path(path)):
        return stored.placement.grid()


def write_image(path: str | Path, image: Image) -> None:
    """Write an image whole or not at all, in the format that the name's ending gives.

    Parameters
    ----------
    path : str or Path
        Ends in ``.nii.gz``, ``.nii``, ``.nrrd`` or ``.mha``; for a 2D image also in ``.png`` or ``.tif``.
    image : Image
        A boolean mask becomes white in a picture, and 1 elsewhere. A PNG takes colour, but no other channels.
    """
    path = Path(path)
    kind = next((each for each in FORMATS if path.name.lower().endswith(each.written_endings)), None)
    if kind is None:
        endings = ", ".join(ending for each in FORMATS for ending in each.written_endings)
        raise InputError(f"{path}: an image's name must end in one of {endings}")
    if kind.name != "picture":
        image = image.with_voxels(_viewable(image.voxels))
    with replacing_file(path) as partial, blaming(path):
        kind.module.write(partial, image)


def read_stored(path: Path, *, series: str | int | None = None, as_labels: bool = False) -> Stored:
    """Read all that a file holds, into `voxels`."""
    stored = open_image(path, Request.of(series, "labels" if as_labels else "image"))
    with reading_image(path):
        _ = stored.voxels
    return stored


def open_image(path: Path, request: Request, spacing_mm: float | Sequence[float] | None = None) -> Stored:
    """Read a file's headers. Read its voxels within `reading_image`."""
    with reading_image(path):
        stored = reader_of(path).open_stored(path, request)
        if spacing_mm is None:
            return stored
        return replace(stored, placement=stored.placement.with_spacing(np.ravel(spacing_mm).tolist()))


def reading_image(path: Path) -> AbstractContextManager[None]:
    return reading(path, "a picture" if is_picture(path) else format_of(path))


@contextmanager
def chosen_by(option: str) -> Iterator[None]:
    """Name the running command's own option in a message that asks which series to read."""
    try:
        yield
    except InputError as error:
        if HOW_TO_CHOOSE not in str(error):
            raise
        raise InputError(str(error).replace(HOW_TO_CHOOSE, option)) from error


def _viewable(voxels: Array) -> Array:
    """Viewers open neither bits, half floats nor 64-bit integers."""
    if voxels.dtype in (np.bool_, np.float16):
        return voxels.view(np.uint8) if voxels.dtype == bool else voxels.astype(np.float32)
    fits = voxels.dtype == np.int64 and -(2**31) <= voxels.min() <= voxels.max() < 2**31
    return voxels.astype(np.int32) if fits else voxels
