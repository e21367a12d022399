"""PNG, JPEG, BMP and GIF through Pillow. A picture has no spacing, whatever dpi it states."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ExifTags

from medmrf.files.images.placement import Placement
from medmrf.files.images.stored import Request, Stored, even_times
from medmrf.files.limits import MAX_PICTURE_PIXELS, check_voxel_count
from medmrf.files.reading import without_warnings
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError

# Several times faster than the default level, for files a little larger.
PNG_COMPRESSION = 1
GREY_MODES = ("1", "L", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")
# The axes that EXIF's orientations 1 to 4 reverse. From 5 on, rows and columns are swapped first.
REVERSED_AXES = ((), (-1,), (-2, -1), (-2,))
PNG_DEPTH_BYTE = 24
PNG_SCALE = re.compile(rb"sCAL[\1\2]([\d.eE+-]+)\0([\d.]+(?:[eE][+-]?\d+)?)")
MM_PER_INCH = 25.4


def open_stored(path: Path, request: Request) -> Stored:
    with _opened(path) as picture, path.open("rb") as file:
        start = file.read(1024)
        # Pillow turns a TIFF itself, and would unpack a PNG to look for an orientation behind its pixels.
        has_exif = picture.format not in ("PNG", "TIFF") or any("exif" in str(key) for key in picture.info)
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
        # Further pictures in a JPEG are previews.
        frames = getattr(picture, "n_frames", 1) if picture.format in ("GIF", "PNG") else 1
        has_palette = picture.mode == "P" and frames == 1
        is_colour = picture.mode not in GREY_MODES and not has_palette
        is_deep = is_colour and picture.format == "PNG" and start[PNG_DEPTH_BYTE] == 16
        has_opacity = request.purpose == "labels" and picture.has_transparency_data
        placement = Placement.in_pixels(turned_shape(picture.size[::-1], orientation))
        placement = replace(placement, itk_spacing=_itk_spacing(picture, start))
        palette = _palette(picture) if has_palette else None

    def read(numbers: Sequence[int]) -> Iterator[Array]:
        with _opened(path) as picture:
            for number in numbers:
                picture.seek(number)
                if is_deep:
                    values = _deep_colours(path)[: 3 + has_opacity]
                elif is_colour:
                    values = np.moveaxis(np.asarray(picture.convert("RGBA" if has_opacity else "RGB")), -1, 0)
                else:
                    # Pillow keeps a set bit as the byte 255, which is no valid NumPy bool.
                    values = np.array(picture.convert("L")) > 0 if picture.mode == "1" else np.array(picture)
                yield turned(values, orientation)

    return Stored(
        placement,
        read,
        frames=frames,
        frames_are_time=True,
        times_s=even_times(frames, picture.info.get("duration", 0), "ms"),
        is_colour=is_colour,
        palette=palette,
        is_lossy=picture.format in ("JPEG", "MPO"),
    )


def turned(values: Array, orientation: int) -> Array:
    """Show the last two axes as viewers do."""
    if orientation not in range(1, 9):
        return values
    return np.flip(
        values.swapaxes(-1, -2) if orientation > 4 else values, REVERSED_AXES[(orientation - 1) % 4]
    )


def turned_shape(shape: tuple[int, ...], orientation: int) -> tuple[int, ...]:
    return turned(np.broadcast_to(0, shape), orientation).shape


def write(path: Path, image: Image) -> None:
    """Write a PNG, with values rounded to 8 or 16 bits, or a mask in one bit."""
    voxels = np.moveaxis(image.voxels, 0, -1) if image.is_colour else image.voxels
    if image.ndim != 2 or (image.channel_count > 1 and not image.is_colour):
        raise InputError(
            f"{'a volume does' if image.ndim != 2 else 'channels do'} not fit a PNG; use .nii.gz"
        )
    if voxels.dtype not in (np.uint8, np.uint16) and (voxels.dtype != bool or image.is_colour):
        if not -0.5 <= voxels.min() <= voxels.max() < 2**16 - 0.5:
            raise InputError(
                f"values from {voxels.min():g} to {voxels.max():g} do not fit a PNG; use .nii.gz"
            )
        voxels = np.rint(voxels).astype(np.min_scalar_type(round(float(voxels.max()))))
    if image.is_colour and voxels.dtype == np.uint16:
        from imagecodecs import png_encode

        path.write_bytes(png_encode(np.ascontiguousarray(voxels), level=PNG_COMPRESSION))
    else:
        PIL.Image.fromarray(voxels).save(path, "PNG", compress_level=PNG_COMPRESSION)


@contextmanager
def _opened(path: Path) -> Iterator[PIL.Image.Image]:
    try:
        # Given a name, Pillow maps a plain TIFF into memory, and scrambles one with a quarter turn.
        with path.open("rb") as file:
            with without_warnings():
                picture = PIL.Image.open(file)
            check_voxel_count(picture.size, MAX_PICTURE_PIXELS)
            yield picture
    except PIL.UnidentifiedImageError as error:
        raise ValueError("no known header") from error
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"it is past the limit of {MAX_PICTURE_PIXELS:,} pixels") from error


def _palette(picture: PIL.Image.Image) -> Array:
    """Return all 256 entries as RGBA, wherever the file keeps their opacity."""
    entries = picture.crop((0, 0, 256, 1))
    entries.putdata(range(256))
    return np.asarray(entries.convert("RGBA"))[0]


def _deep_colours(path: Path) -> Array:
    """Read a PNG of 16 bits a sample as RGB(A). Pillow keeps only 8 of them."""
    from imagecodecs import png_decode

    samples = np.moveaxis(png_decode(path.read_bytes()), -1, 0)
    return samples[[0, 0, 0, 1]] if len(samples) == 2 else samples


def _itk_spacing(picture: PIL.Image.Image, start: bytes) -> tuple[float, float] | None:
    if picture.format == "PNG":
        scale = PNG_SCALE.search(start)
        return scale and (float(scale[1]), float(scale[2]))
    per_unit = picture.info.get("jfif_density", (0, 0))
    unit_mm = {1: MM_PER_INCH, 2: 10.0}.get(picture.info.get("jfif_unit", 0))
    return (unit_mm / per_unit[0], unit_mm / per_unit[1]) if unit_mm and min(per_unit) > 0 else None
