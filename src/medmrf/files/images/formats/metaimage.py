"""MetaImage through SimpleITK.

Its C++ reader tells of a damaged file only by printing, and may return zeros. So each file is found
whole here before it gets there.
"""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from medmrf.files.images.formats.streams import PIECE_BYTES, listed_files
from medmrf.files.images.placement import Placement, as_itk_stores, mm_per
from medmrf.files.images.stored import Request, Stored, numbered
from medmrf.files.limits import check_voxel_count
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError

ELEMENT_TYPE = re.compile(r"MET_(U?(CHAR|SHORT|INT|LONG|LONG_LONG)|FLOAT|DOUBLE)(_ARRAY)?")
# ITK always writes a spacing, so our files say where it means nothing.
PIXELS_KEY = "SpacingUnits"
TRUE = ("T", "t", "1")
ZLIB_OR_GZIP = 32 + isal_zlib.MAX_WBITS


def open_stored(path: Path, request: Request) -> Stored:
    fields, files, start = _read_header(path)
    size = [int(side) for side in fields["DimSize"].split()]
    channels = int(fields.get("ElementNumberOfChannels", 1))
    check_voxel_count([*size, channels] if channels != 1 else size)
    if not 2 <= len(size) == int(fields["NDims"]) or not ELEMENT_TYPE.fullmatch(fields["ElementType"]):
        raise InputError("it holds no image of real numbers with two axes or more")
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    scale = mm_per(fields.get(PIXELS_KEY) or fields.get("DistanceUnits", "").strip("?"))
    has_spacing = bool(scale) and ("ElementSpacing" in fields or "ElementSize" in fields)
    steps = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing() * (scale or 1)
    origin = np.array(reader.GetOrigin()[:3]) * (scale or 1)
    placement = Placement.from_steps(tuple(size[:3][::-1]), steps[:3, :3], origin, has_spacing)
    # The format has no word for colour, and ITK programs save a photograph so.
    is_colour = channels in (3, 4) and len(size) == 2 and "UCHAR" in fields["ElementType"]

    def read(numbers: Sequence[int]) -> Iterator[Array]:
        width = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        _check_whole(fields, files, start, math.prod(size) * channels, width)
        voxels = sitk.GetArrayFromImage(reader.Execute()).reshape(-1, *placement.shape, channels)
        volumes = np.moveaxis(voxels, -1, 1).reshape(-1, channels if is_colour else 1, *placement.shape)
        return (volumes[number] for number in numbers)

    modality = fields.get("Modality", "").removeprefix("MET_MOD_")
    return Stored(
        placement,
        read,
        () if is_colour else numbered(channels),
        math.prod(size[3:]),
        is_colour=is_colour,
        modality=modality if len(modality) == 2 else fields.get("0008|0060", ""),
    )


def data_files(path: Path) -> list[Path]:
    return [file for file in _read_header(path)[1] if file != path]


def write(path: Path, image: Image) -> None:
    voxels, affine = as_itk_stores(image)
    written = sitk.GetImageFromArray(voxels, isVector=image.channel_count > 1)
    steps = affine[:-1, -2::-1]
    spacing = np.linalg.norm(steps, axis=0)
    written.SetSpacing(spacing.tolist())
    written.SetDirection((steps / spacing).ravel().tolist())
    written.SetOrigin(affine[:-1, -1].tolist())
    if not image.grid.has_spacing:
        written.SetMetaData(PIXELS_KEY, "pixel")
    # ITK would print, not raise, what is wrong with the folder or the disk.
    with path.open("wb") as file:
        file.truncate(voxels.nbytes)
    try:
        sitk.WriteImage(written, str(path), imageIO="MetaImageIO")
    except RuntimeError as error:
        raise OSError(str(error).strip().splitlines()[-1]) from error
    if path.stat().st_size <= voxels.nbytes:
        raise OSError("the disk is full")


def _read_header(path: Path) -> tuple[dict[str, str], list[Path], int]:
    """Return the fields, the files that hold the voxels, and where these start."""
    fields = {}
    with path.open("rb") as file:
        for line in file:
            key, mark, value = (part.strip() for part in line.decode(errors="replace").partition("="))
            if key and not (mark and key.isprintable()):
                raise ValueError("a line of the header is no field")
            fields[key] = value
            if key == "ElementDataFile" and value.upper() == "LOCAL":
                return fields, [path], file.tell()
            if key == "ElementDataFile":
                names = file.read().decode(errors="replace").splitlines() if value.startswith("LIST") else []
                return fields, listed_files(path, value, names, int(fields["DimSize"].split()[-1])), 0
    raise EOFError("the header ends early")


def _check_whole(fields: dict[str, str], files: list[Path], start: int, count: int, width: int) -> None:
    """Check that the files hold `count` values of `width` bytes."""
    if missing := [file.name for file in files if not file.is_file()]:
        raise InputError(f"its voxels, {missing[0]}, are missing")
    start = max(start, int(fields.get("HeaderSize", 0)))
    for file in files:
        if not fields.get("BinaryData", "True").startswith(TRUE):
            held = np.array(file.read_bytes()[start:].split(), float).size
        elif fields.get("CompressedData", "").startswith(TRUE):
            held = _unpacked_bytes(file, start, int(fields.get("CompressedDataSize", 0))) // width
        else:
            held = (file.stat().st_size - start) // width
        if held * len(files) < count:
            raise EOFError("the voxels end early")


def _unpacked_bytes(path: Path, start: int, stated_size: int) -> int:
    unpacker, count = isal_zlib.decompressobj(ZLIB_OR_GZIP), 0
    with path.open("rb") as file:
        file.seek(start)
        # Small pieces, as each may unpack to a thousand times its size.
        while not unpacker.eof and (piece := file.read(PIECE_BYTES >> 4)):
            count += len(unpacker.decompress(piece))
        size = file.tell() - len(unpacker.unused_data) - start
    # Without a stated size, ITK unpacks a file from its first byte.
    return count if unpacker.eof and stated_size in (size, 0 if start == 0 else size) else 0
