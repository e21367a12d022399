"""PNG, TIFF, JPEG and BMP. A picture has no spacing, whatever dpi it states."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ExifTags, ImageOps, ImageSequence

from medmrf.files.images.placement import Placement, Stored, grey_of, is_grey
from medmrf.files.limits import MAX_PICTURE_PIXELS, check_voxel_count
from medmrf.runtime.arrays import Array, Bools
from medmrf.runtime.errors import InputError

# Several times faster than the default level, for files a little larger.
PNG_COMPRESSION = 1
# In a mask of 0 and 255, JPEG noise and soft brush edges are cut here.
HALF_WHITE = 128
# The EXIF orientations that swap width and height.
QUARTER_TURNS = (5, 6, 7, 8)
BEYOND_PILLOW = (np.int8, np.uint32, np.int64, np.uint64, np.float16, np.float64)
GREY_MODES = ("1", "L", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")


def read_picture(path: Path, as_labels: bool = False) -> Stored:
    """Read grey values, or a palette's indices `as_labels`. The pages of a TIFF make a volume."""
    if (voxels := _tiff_beyond_pillow(path)) is not None:
        return Stored(voxels, _placement(voxels.shape[-3:]))
    with _opened(path) as picture:
        pages = []
        for number in _page_numbers(path, picture):
            picture.seek(number)
            pages.append(_values(picture, as_labels))
    voxels = pages[0] if len(pages) == 1 else np.stack(pages)
    return Stored(voxels, _placement(voxels.shape))


def read_picture_placement(path: Path) -> Placement:
    if (voxels := _tiff_beyond_pillow(path)) is not None:
        return _placement(voxels.shape[-3:])
    with _opened(path) as picture:
        shape = picture.size[::-1]
        # Pillow has already turned a TIFF's size.
        if picture.format != "TIFF" and picture.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
            shape = picture.size
        count = len(_page_numbers(path, picture))
    return _placement(shape if count == 1 else (count, *shape))


def read_picture_mask(path: Path) -> Stored:
    """Read a mask drawn in any colour on black, on a transparent ground or on a palette's first entry."""
    if _tiff_beyond_pillow(path) is None:
        with _opened(path) as picture:
            if picture.mode not in GREY_MODES:
                inside = _painted(picture)
                return Stored(inside, _placement(inside.shape))
    voxels, placement = read_picture(path)
    return Stored(_bright(voxels), placement)


def unfit_for_picture(path: Path, voxels: Array) -> str | None:
    """Say why these voxels cannot go into this picture, if so."""
    if voxels.ndim != 2:
        return "a volume does not fit a picture"
    if path.suffix.lower() == ".png" and not -0.5 <= voxels.min() <= voxels.max() < 2**16 - 0.5:
        return f"values from {voxels.min():g} to {voxels.max():g} do not fit a PNG"
    return None


def write_picture(path: Path, voxels: Array) -> None:
    """Write a mask in one bit. A PNG rounds other values to 8 or 16 bits; a TIFF keeps fractions."""
    if voxels.dtype not in (np.bool_, np.uint8, np.uint16):
        if path.suffix.lower() == ".png":
            voxels = np.rint(voxels).astype(np.min_scalar_type(round(voxels.max())))
        else:
            voxels = voxels.astype(np.float32)
    PIL.Image.fromarray(voxels).save(path, compress_level=PNG_COMPRESSION)


@contextmanager
def _opened(path: Path) -> Iterator[PIL.Image.Image]:
    try:
        # Given a name, Pillow maps a plain TIFF into memory, and scrambles one with a quarter turn.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            PIL.Image.open(file) as picture,
        ):
            check_voxel_count(path, picture.size, MAX_PICTURE_PIXELS)
            yield picture
    except PIL.UnidentifiedImageError as error:
        raise ValueError("no known header") from error
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"it is past the limit of {MAX_PICTURE_PIXELS:,} pixels") from error


def _tiff_beyond_pillow(path: Path) -> Array | None:
    """Read a TIFF of a type that NumPy users save and Pillow lacks. Any other file gives None."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return None
    import tifffile

    # It logs what is wrong with a file and then raises, which would give two messages.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        if series.dtype not in BEYOND_PILLOW:
            return None
        check_voxel_count(path, series.shape[::-1])
        return grey_of(series.asarray()) if series.axes.endswith("S") else series.asarray()


def _page_numbers(path: Path, picture: PIL.Image.Image) -> list[int]:
    """List a TIFF's pages, without the thumbnails that scanners add."""
    if picture.format != "TIFF":
        return [0]
    sizes = [page.size for page in ImageSequence.Iterator(picture)]
    check_voxel_count(path, (*sizes[0], len(sizes)))
    return [number for number, size in enumerate(sizes) if size == sizes[0]]


def _placement(shape: tuple[int, ...]) -> Placement:
    return Placement.from_steps(shape, np.eye(3), np.zeros(3), has_spacing=False)


def _values(page: PIL.Image.Image, as_labels: bool) -> Array:
    ImageOps.exif_transpose(page, in_place=True)
    if page.mode in GREY_MODES or (as_labels and page.mode == "P"):
        # Pillow keeps a set bit as the byte 255, which is no valid NumPy bool.
        return np.array(page.convert("L")) // 255 if page.mode == "1" else np.array(page)
    colours = np.asarray(page.convert("RGB"))
    if as_labels and not is_grey(colours):
        raise InputError("a label map must be grey or have a palette, but this one has RGB colours")
    return grey_of(colours)


def _painted(picture: PIL.Image.Image) -> Bools:
    ImageOps.exif_transpose(picture, in_place=True)
    colours = np.asarray(picture.convert("RGBA"))
    opacity, brightness = colours[..., 3], colours[..., :3].max(axis=-1)
    if opacity.min() == 0:
        lit = _bright(brightness * _bright(opacity))
        return lit if lit.any() else _bright(opacity)
    if picture.mode == "P" and brightness.min() > 0:
        return np.asarray(picture) != 0
    return _bright(brightness)


def _bright(values: Array) -> Bools:
    return values >= HALF_WHITE if values.max() == 255 else values != 0
