"""NRRD. pynrrd parses the header. It unpacks neither lists of files nor one frame at a time, so we do."""

import bz2
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from isal import igzip

from medmrf.files.images.formats.axes import Axes
from medmrf.files.images.formats.streams import listed_files, read_array
from medmrf.files.images.placement import Placement, as_itk_stores, mm_per
from medmrf.files.images.stored import Request, Stored, even_times, named
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError

SPACE_KINDS = ("domain", "space", "???", "none")
COLOUR_KINDS = ("rgb-color", "rgba-color", "3-color")
# A space is LPS unless its name starts so.
SIGNS_TO_LPS = {("ras", "right-anterior"): (-1, -1, 1), ("las", "left-anterior"): (1, -1, 1)}
# The specification allows these without their space.
SPELLINGS = {
    "datafile": "data file",
    "lineskip": "line skip",
    "byteskip": "byte skip",
    "axismins": "axis mins",
}
NAMES_KEY = "channel names"


def open_stored(path: Path, request: Request) -> Stored:
    header, files, start = _read_header(path)
    sizes = header["sizes"].tolist()
    kinds = [kind.lower() for kind in header.get("kinds", ["???"] * len(sizes))]
    space, placement = _placement(header, kinds)
    dtype = _type_of(header)
    # ITK programs save a photograph as a vector.
    colours = (*COLOUR_KINDS, "vector") if len(placement.shape) == 2 and dtype == np.uint8 else COLOUR_KINDS

    def letter(axis: int) -> str:
        if axis in space:
            return "XYZ"[space.index(axis)]
        if kinds[axis] in SPACE_KINDS or kinds[axis] == "time":
            return "T" if kinds[axis] == "time" and sizes[axis] > 1 else "Q"
        return "S" if kinds[axis] in colours and sizes[axis] in (3, 4) else "C"

    letters = "".join(map(letter, range(len(sizes))))
    axes = Axes(sizes[::-1], letters[::-1], may_split=True)

    def read_blocks(wanted: list[int]) -> Iterator[Array]:
        is_wanted = np.isin(np.arange(axes.blocks), wanted)
        return itertools.compress(_blocks(header, files, start, dtype, axes.blocks), is_wanted)

    time, times = letters.find("T"), None
    if time >= 0 and sizes[time] == axes.frames:
        unit = header["units"][time] if "units" in header else "s"
        times = even_times(axes.frames, float(_aligned_axes(header)[0][time]), unit)
    return Stored(
        placement,
        lambda numbers: axes.volumes(numbers, read_blocks),
        named(header.get(NAMES_KEY, "").split("|"), axes.channels),
        axes.frames,
        "T" in letters,
        times,
        "S" in letters,
        modality=header.get("modality", header.get("0008|0060", "")),
        fields={key: value for key, value in header.items() if isinstance(value, str)},
    )


def read_values(path: Path, shape: tuple[int, ...]) -> Array | None:
    """Return the values as they lie, or None unless the file itself holds an array of this shape."""
    header, files, start = _read_header(path)
    if tuple(header["sizes"]) != shape[::-1] or files != [path]:
        return None
    (values,) = _blocks(header, files, start, _type_of(header), 1)
    return values.reshape(shape)


def data_files(path: Path) -> list[Path]:
    return [file for file in _read_header(path)[1] if file != path]


def write(path: Path, image: Image) -> None:
    voxels, affine = as_itk_stores(image)
    more = [] if image.grid.has_spacing else ["space units:" + ' "pixel"' * (len(affine) - 1)]
    if image.channel_count > 1:
        more.append(f"{NAMES_KEY}:={' '.join('|'.join(image.channels).split())}")
    write_array(path, voxels, affine, "RGB-color" if image.is_colour else "list", more)


def write_array(path: Path, voxels: Array, affine: Floats, kind: str, more: Sequence[str] = ()) -> None:
    """Write voxels, and any last axis as this `kind`. pynrrd would copy them, and add the time of day."""
    ndim = len(affine) - 1
    further = voxels.ndim - ndim
    names = {"float32": "float", "float64": "double"}
    header = [
        "NRRD0004",
        f"type: {names.get(voxels.dtype.name, voxels.dtype.name)}",
        f"dimension: {voxels.ndim}",
        "space: left-posterior-superior" if ndim == 3 else "space dimension: 2",
        f"sizes: {nrrd.format_number_list(voxels.shape[::-1])}",
        f"space directions: {'none ' * further}{nrrd.format_matrix(affine[:-1, :-1].T[::-1])}",
        f"kinds: {' '.join([kind] * further + ['domain'] * ndim)}",
        "endian: little",
        "encoding: raw",
        f"space origin: {nrrd.format_vector(affine[:-1, -1])}",
    ]
    with path.open("wb") as file:
        file.write("\n".join([*header, *more, "\n"]).encode())
        file.write(np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("<")).data)


def _read_header(path: Path) -> tuple[dict[str, Any], list[Path], int]:
    """Return the fields, the files that hold the voxels, and where these start."""
    with path.open("rb") as file:
        if not file.peek(4).startswith(b"NRRD"):
            raise ValueError("no NRRD header")
        lines = [line.decode(errors="replace").strip() for line in itertools.takewhile(bytes.strip, file)]
        start = file.tell()
    # Names of files may follow the field that announces them.
    end = next(
        (n + 1 for n, line in enumerate(lines) if line.replace(" ", "").startswith("datafile:LIST")), None
    )
    header = {SPELLINGS.get(key, key): value for key, value in nrrd.read_header(lines[:end]).items()}
    if "data file" not in header:
        return header, [path], start
    return header, listed_files(path, header.pop("data file"), lines[end:] if end else []), 0


def _type_of(header: dict[str, Any]) -> np.dtype:
    """Read no values, since pynrrd knows the type's many spellings."""
    blank = {**header, "dimension": 1, "sizes": np.zeros(1, int), "encoding": "raw", "byte skip": 0}
    return nrrd.read_data(blank, io.BytesIO()).dtype


def _placement(header: dict[str, Any], kinds: list[str]) -> tuple[list[int], Placement]:
    """Return which axes are space, and where they lie."""
    sizes = header["sizes"].tolist()
    axes = [axis for axis, kind in enumerate(kinds) if kind in SPACE_KINDS]
    has_spacing = bool(np.nan_to_num(header.get("space directions", 0)).any())
    if has_spacing:
        directions = np.array(header["space directions"], float)[:, :3]
        axes = [axis for axis in axes if np.nan_to_num(directions[axis]).any()][:3]
        steps, units = directions[axes].T, header.get("space units", [""] * 3)[: directions.shape[1]]
        origin = np.nan_to_num(header.get("space origin", np.zeros(3))[: len(steps)])
    else:
        spacing, origin = _aligned_axes(header)
        stated = [axis for axis in axes if np.isfinite(spacing[axis])]
        # Beside three stated axes, or ahead of two, an axis with no spacing is no space.
        is_rest_apart = len(stated) >= 3 or (len(stated) == 2 and stated[0] > 0)
        axes = (stated if is_rest_apart else axes)[:3]
        has_spacing = all(axis in stated or sizes[axis] == 1 for axis in axes)
        steps, origin = (
            np.diag(np.nan_to_num(spacing[axes], nan=1) if has_spacing else np.ones(len(axes))),
            origin[axes],
        )
        units = [header.get("units", [""] * len(sizes))[axis] for axis in axes]
    if len(axes) < 2:
        raise InputError("it holds no image of two axes or more")
    scales, name = [mm_per(unit) for unit in units], header.get("space", "").lower()
    signs = next((signs for starts, signs in SIGNS_TO_LPS.items() if name.startswith(starts)), (1, 1, 1))
    to_lps = np.array([scale or 1 for scale in scales]) * signs[: len(steps)]
    shape = (*[1] * (len(steps) - len(axes)), *(sizes[axis] for axis in reversed(axes)))
    return axes, Placement.from_steps(
        shape, to_lps[:, None] * steps, to_lps * origin, has_spacing and all(scales)
    )


def _aligned_axes(header: dict[str, Any]) -> tuple[Floats, Floats]:
    """Return each axis's step, or NaN, and its first sample, for a header with no directions."""
    unknown = np.full(len(header["sizes"]), np.nan)
    low, high, spacing = (header.get(key, unknown) for key in ("axis mins", "axis maxs", "spacings"))
    is_cell = np.array(header.get("centerings", header.get("centers", ["cell"] * len(unknown)))) != "node"
    spacing = np.where(
        np.isnan(spacing), (high - low) / np.maximum(header["sizes"] - 1 + is_cell, 1), spacing
    )
    return np.where(spacing == 0, np.nan, spacing), np.nan_to_num(low + is_cell * spacing / 2)


def _blocks(
    header: dict[str, Any], files: list[Path], start: int, dtype: np.dtype, count: int
) -> Iterator[Array]:
    """Yield the values in `count` equal, flat blocks."""
    total, parts = math.prod(header["sizes"].tolist()), math.lcm(count, len(files))
    if total % parts:
        raise ValueError(f"its {len(files)} data files do not fit its size")
    pieces = (
        piece
        for file in files
        for piece in _pieces(header, file, start, dtype, total // parts, parts // len(files))
    )
    for _ in range(count):
        own = list(itertools.islice(pieces, parts // count))
        yield own[0] if len(own) == 1 else np.concatenate(own)
    next(pieces, None)


def _pieces(
    header: dict[str, Any], path: Path, start: int, dtype: np.dtype, size: int, count: int
) -> Iterator[Array]:
    encoding, skip = header["encoding"].lower(), header.get("byte skip", 0)
    with path.open("rb") as raw:
        raw.seek(start)
        for _ in zip(range(header.get("line skip", 0)), raw, strict=False):
            pass
        file: Any = raw
        if encoding in ("gzip", "gz", "bzip2", "bz2"):
            file = igzip.IGzipFile(fileobj=raw) if encoding[0] == "g" else bz2.BZ2File(raw)
        elif encoding == "hex":
            file = io.BytesIO(bytes.fromhex(raw.read().decode()))
        elif encoding != "raw":
            file = io.BytesIO(np.array(raw.read().replace(b",", b" ").split(), dtype).tobytes())
        file.seek(-size * count * dtype.itemsize, io.SEEK_END) if skip < 0 else file.read(skip)
        for _ in range(count):
            yield read_array(file, [size], dtype)
        # Reaching the end makes gzip compare its checksum.
        file.read(1)
