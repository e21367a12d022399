"""TIFF through tifffile, with the axes and calibration of ImageJ, OME and nnU-Net. A dpi is no spacing."""

import json
import logging
import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from medmrf.files.images.formats import pictures
from medmrf.files.images.formats.axes import Axes
from medmrf.files.images.placement import Placement, mm_per
from medmrf.files.images.stored import Request, Stored, even_times, inverted, named
from medmrf.files.limits import MAX_PICTURE_PIXELS, check_voxel_count
from medmrf.files.reading import read_text, reading
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError

# tifffile's letters for an axis of pages whose meaning the file does not state.
UNKNOWN_AXES = "QI"
MM_PER_RESOLUTION_UNIT: dict[int, float] = {RESUNIT.INCH: pictures.MM_PER_INCH, RESUNIT.CENTIMETER: 10.0}


def open_stored(path: Path, request: Request) -> Stored:
    with _opened(path) as tiff:
        parts = _alike_series(tiff)
        page, ome = parts[0].keyframe, _ome_pixels(tiff)
        is_lossy = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
        is_colour = page.photometric == PHOTOMETRIC.RGB or (
            page.photometric == PHOTOMETRIC.YCBCR and is_lossy
        )
        if page.photometric > PHOTOMETRIC.PALETTE and not is_colour:
            # CMYK and the like.
            if len(parts) * len(parts[0]) > 1:
                raise InputError(
                    f"its pages are in {PHOTOMETRIC(page.photometric).name}; save them as RGB or grey"
                )
            return pictures.open_stored(path, request)
        sizes, letters = _axes(parts, bool(ome), request.purpose == "frames")
        orientation = page.tags.valueof("Orientation", 1)
        shape = pictures.turned_shape(
            tuple(sizes[letters.index(a)] for a in "ZYX" if a in letters), orientation
        )
        placement = _placement(path, tiff, ome, shape)
        imagej = tiff.imagej_metadata or {}
        palette = _palette(page.colormap) if page.photometric == PHOTOMETRIC.PALETTE else None
    has_opacity = bool({*page.extrasamples} & {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA})
    # Grey with opacity is read as the other pictures' is.
    samples = [0, 0, 0, 1] if has_opacity and page.samplesperpixel == 2 else [0, 1, 2, 3][: 3 + has_opacity]
    is_colour |= has_opacity and page.samplesperpixel == 2
    # A film is unpacked a frame at a time, where each frame has pages of its own.
    has_own_pages = len(parts) * len(parts[0]) % sizes[0] == 0 and letters[0] != "S"
    axes = Axes(sizes, letters if is_colour else letters.replace("S", "C"), has_own_pages)
    check_voxel_count(shape[:-3:-1], MAX_PICTURE_PIXELS)
    # Programs mark boolean arrays as WhiteIsZero by default, and mean nothing by it.
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE and page.bitspersample > 1

    def read_blocks(wanted: list[int]) -> Iterator[Array]:
        with _opened(path) as tiff:
            parts = _alike_series(tiff)
            yield from (_block(parts, number, axes.blocks) for number in wanted)

    def read(numbers: Sequence[int]) -> Iterator[Array]:
        for volume in axes.volumes(numbers, read_blocks):
            if is_inverted and request.purpose != "labels":
                volume = inverted(volume, page.bitspersample)
            yield pictures.turned(volume[samples] if is_colour else volume, orientation)

    step = float(imagej.get("finterval") or ome.get("TimeIncrement", 0)) if "T" in letters else 0
    times = even_times(axes.frames, step, imagej.get("tunit") or ome.get("TimeIncrementUnit", "s"))
    names = named(
        [str(each.get("Name", "")) for each in np.atleast_1d(ome.get("Channel", []))], axes.channels
    )
    return Stored(placement, read, names, axes.frames, "T" in letters, times, is_colour, palette, is_lossy)


def data_files(path: Path) -> list[Path]:
    """Return the JSON file in which nnU-Net keeps a case's spacing, if there is one."""
    stems = path.stem, re.sub(r"_\d{4}$", "", path.stem)
    return [file for stem in stems if (file := path.with_name(f"{stem}.json")).is_file()][:1]


def write(path: Path, image: Image) -> None:
    """Write a mask in one bit, and what Pillow could not open as float32."""
    if image.ndim != 2:
        raise InputError("a volume does not fit a picture; use .nii.gz")
    voxels = image.voxels
    if voxels.dtype not in (np.bool_, np.uint8, np.uint16):
        # An atlas's label numbers may be too large for a float to tell apart.
        voxels = voxels.astype(
            np.int32 if voxels.dtype.kind in "iu" and 2**24 < voxels.max() < 2**31 else "f4"
        )
    if image.is_colour:
        tifffile.imwrite(path, np.moveaxis(voxels, 0, -1), photometric="rgb")
    else:
        tifffile.imwrite(path, voxels, photometric="minisblack", metadata={"axes": "CYX"[-voxels.ndim :]})


@contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    """tifffile logs that pages are missing, and goes on without them. Raise that instead."""
    thread, logger = threading.get_ident(), logging.getLogger("tifffile")
    said: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            said.append(record.getMessage())
        return record.thread != thread

    logger.addFilter(keep)
    try:
        with tifffile.TiffFile(path) as tiff:
            announced = (tiff.imagej_metadata or {}).get("images", 0) * tiff.pages.first.size
            is_short = len(tiff.pages) < 1 or sum(each.size for each in tiff.series) < announced
            if is_short or any("invalid page offset" in message for message in said):
                raise EOFError("pages are missing")
            yield tiff
    finally:
        logger.removeFilter(keep)


def _alike_series(tiff: tifffile.TiffFile) -> list[Any]:
    """Leave out thumbnails and the like. Pages that were saved one by one each count as a series."""
    largest = max(tiff.series, key=lambda each: each.keyframe.size)
    return [each for each in tiff.series if (each.shape, each.dtype) == (largest.shape, largest.dtype)]


def _axes(parts: list[Any], is_ome: bool, as_frames: bool) -> tuple[list[int], str]:
    """Return the sizes and letters of the axes. Pages are slices, unless the file says otherwise."""
    stated = [(len(parts), "R" if is_ome else "Q"), *zip(parts[0].shape, parts[0].axes, strict=True)]
    sizes, letters = zip(*((size, axis) for size, axis in stated if size > 1 or axis in "YX"), strict=True)
    axes = list(letters)
    unknown = [n for n, axis in enumerate(axes) if axis in UNKNOWN_AXES]
    if unknown and "Z" not in axes and not (as_frames and len(unknown) == 1 and "T" not in axes):
        axes[unknown[-1]] = "Z"
    return list(sizes), "".join(axes)


def _block(parts: list[Any], number: int, count: int) -> Array:
    """Read one of `count` equal runs of pages."""
    if count <= len(parts):
        own = parts[number * len(parts) // count : (number + 1) * len(parts) // count]
        arrays = [each.asarray(maxworkers=1) for each in own]
        return arrays[0] if len(own) == 1 else np.stack(arrays)
    pages = len(parts[0]) // count
    return parts[0].asarray(key=slice(number * pages, (number + 1) * pages), maxworkers=1)


def _palette(colour_map: Array) -> Array:
    colours = colour_map.T >> 8 if colour_map.max() > 255 else colour_map.T
    return np.pad(colours.astype(np.uint8), ((0, 0), (0, 1)), constant_values=255)


def _ome_pixels(tiff: tifffile.TiffFile) -> dict[str, Any]:
    if not (tiff.is_ome and tiff.ome_metadata):
        return {}
    return np.atleast_1d(tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"])[0]["Pixels"]


def _spacing_beside(path: Path) -> list[float] | None:
    for file in data_files(path):
        with reading(file, "JSON with a spacing"):
            held = json.loads(read_text(file))
            if isinstance(held, dict) and np.size(held.get("spacing", 0)) == 3:
                return [float(step) for step in reversed(held["spacing"])]
    return None


def _placement(path: Path, tiff: tifffile.TiffFile, ome: dict[str, Any], shape: tuple[int, ...]) -> Placement:
    page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
    per_unit = [page.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY"]
    steps = [denominator / numerator if numerator else 0 for numerator, denominator in per_unit]
    unit_mm = MM_PER_RESOLUTION_UNIT.get(page.resolutionunit, 0)
    itk_spacing = (steps[0] * unit_mm, steps[1] * unit_mm) if unit_mm and min(steps) > 0 else None
    if len(shape) == 3 and (beside := _spacing_beside(path)):
        spacing = beside
    elif ome:
        sizes = ((ome.get(f"PhysicalSize{a}", 0), ome.get(f"PhysicalSize{a}Unit", "µm")) for a in "XYZ")
        spacing = [float(size) * (mm_per(unit) or 0) for size, unit in sizes]
    else:
        # ImageJ turns a dpi into inches, which `mm_per` does not know, and leaves out a slice spacing of 1.
        units = [imagej.get(key, imagej.get("unit")) or "pixel" for key in ("unit", "yunit", "zunit")]
        steps.append(abs(float(imagej.get("spacing", 1))))
        spacing = [step * (mm_per(str(unit)) or 0) for step, unit in zip(steps, units, strict=True)]
    placement, spacing = Placement.in_pixels(shape), spacing[: len(shape)]
    if all(0 < step < math.inf for step in spacing):
        placement, itk_spacing = placement.with_spacing(spacing), itk_spacing or (1.0, 1.0)
    return replace(placement, itk_spacing=itk_spacing)
