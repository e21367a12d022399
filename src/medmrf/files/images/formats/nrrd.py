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

from medmrf.files.images.folders import listed_files
from medmrf.files.images.formats.streams import read_array
from medmrf.files.images.placement import Placement, mm_per
from medmrf.files.images.stored import Request, Stored, named
from medmrf.files.limits import check_voxel_count
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError

SPACE_KINDS = ("domain", "space", "???", "none")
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
    # Slowest first, as in NumPy.
    others = [axis for axis in reversed(range(len(sizes))) if axis not in space and sizes[axis] > 1]
    frames = [axis for axis in others if kinds[axis] in (*SPACE_KINDS, "time")]
    channels = [axis for axis in others if axis not in frames]
    count = math.prod(sizes[axis] for axis in channels)
    # A probe for the type, whose many spellings pynrrd knows.
    blank = {**header, "dimension": 1, "sizes": np.zeros(1, int), "encoding": "raw", "byte skip": 0}
    dtype = nrrd.read_data(blank, io.BytesIO()).dtype
    # ITK programs save a photograph as a vector.
    is_photograph = len(placement.shape) == 2 and dtype == np.uint8 and "vector" in kinds
    is_colour = count in (3, 4) and (is_photograph or bool({"rgb-color", "rgba-color", "3-color"} & {*kinds}))
    order = [*frames, *channels, *(axis for axis in reversed(range(len(sizes))) if axis not in others)]
    # Where the frames lie one after another in one file, they are unpacked one at a time.
    blocks = sizes[-1] if order[0] == len(sizes) - 1 and others and not (is_colour and not frames) else 1
    block_sizes = [*sizes[:-1], sizes[-1] // blocks]
    check_voxel_count(block_sizes)

    def read(numbers: Sequence[int]) -> Iterator[Array]:
        wanted, counter = set(numbers), itertools.count()
        for block in _blocks(header, files, start, dtype, blocks):
            turned = block.reshape(block_sizes[::-1]).T.transpose(order)
            for volume in turned.reshape(-1, count if is_colour else 1, *placement.shape):
                if next(counter) in wanted:
                    yield volume

    is_time = "time" in kinds and sizes[kinds.index("time")] > 1
    return Stored(
        placement,
        read,
        () if is_colour else named(header.get(NAMES_KEY, "").split("|"), count),
        math.prod(sizes[axis] for axis in frames),
        is_time,
        _times(header, kinds.index("time")) if is_time and len(frames) == 1 else None,
        is_colour,
        modality=header.get("modality", header.get("0008|0060", "")),
        fields={key: value for key, value in header.items() if isinstance(value, str)},
    )


def data_files(path: Path) -> list[Path]:
    return [file for file in _read_header(path)[1] if file != path]


def write(path: Path, image: Image) -> None:
    """Write the header ourselves, as pynrrd's holds the time of day."""
    placement = Placement.of(image.grid)
    shape = placement.shape if image.grid.plane is None else placement.volume_shape
    ndim, voxels = len(shape), np.moveaxis(image.stacked.reshape(-1, *shape), 0, -1)
    channel_kind = ["RGB-color" if image.is_colour else "list"] if image.channel_count > 1 else []
    directions = [np.full(ndim, np.nan)] * len(channel_kind) + list(placement.steps[:ndim, :ndim].T)
    fields = {
        "type": {"float32": "float", "float64": "double"}.get(voxels.dtype.name, voxels.dtype.name),
        "dimension": len(directions),
        **({"space": "left-posterior-superior"} if ndim == 3 else {"space dimension": 2}),
        "sizes": nrrd.format_number_list(np.array(voxels.shape[: len(directions)][::-1])),
        "space directions": nrrd.format_optional_matrix(np.array(directions)),
        "kinds": " ".join(channel_kind + ["domain"] * ndim),
        "endian": "little",
        "encoding": "raw",
        "space origin": nrrd.format_vector(placement.affine[:ndim, 3]),
        **({} if placement.has_spacing else {"space units": " ".join(['"pixel"'] * ndim)}),
    }
    lines = ["NRRD0004", *(f"{key}: {value}" for key, value in fields.items())]
    lines += [f"{NAMES_KEY}:={' '.join('|'.join(image.channels).split())}"] * len(channel_kind)
    with path.open("wb") as file:
        file.write("\n".join([*lines, "\n"]).encode())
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


def _times(header: dict[str, Any], axis: int) -> tuple[float, ...] | None:
    step, unit = _aligned_axes(header)[0][axis], header["units"][axis] if "units" in header else "s"
    seconds = step * {"s": 1, "sec": 1, "": 1, "ms": 1e-3, "msec": 1e-3}.get(unit, np.nan)
    return tuple((seconds * np.arange(header["sizes"][axis])).tolist()) if seconds > 0 else None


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
