"""NIfTI-1 and NIfTI-2. The sform places the voxels where its code is set, else the qform.

NiBabel reads and writes the header. The voxels go through ISA-L, whose gzip is several times faster.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal import igzip, igzip_threaded
from nibabel import Nifti1Header, Nifti2Header

from medmrf.files.images.formats.streams import read_array, unzipped
from medmrf.files.images.placement import RAS_TO_LPS, Placement
from medmrf.files.images.stored import Request, Stored, numbered
from medmrf.files.limits import check_voxel_count
from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import thread_count

# What a placement keeps of the header, with the fields that make up each entry.
KEPT_FIELDS = {
    **{name: (name,) for name in ("pixdim", "xyzt_units", "qform_code", "sform_code", "toffset")},
    "quatern": ("quatern_b", "quatern_c", "quatern_d"),
    "qoffset": ("qoffset_x", "qoffset_y", "qoffset_z"),
    "srow": ("srow_x", "srow_y", "srow_z"),
}
SPACE_BITS, TIME_BITS, SECOND = 0b111, 0b111000, 8
# By the unit's code. Most programs leave the unit unset, and mean millimetres and seconds.
MM_PER_UNIT = {1: 1000.0, 3: 0.001}
SECONDS_PER_UNIT = {0: 1.0, SECOND: 1.0, 16: 1e-3, 24: 1e-6}
RGB_INTENT, RGBA_INTENT = 2003, 2004
# The format has no field to say this, so it goes into the description.
NO_SPACING = b"no spacing: distances are in pixels"
# From this size on, packing is worth threads of its own.
THREADED_BYTES = 2**23
GZIP_LEVEL = 1


def open_stored(path: Path, request: Request) -> Stored:
    header = read_header(path)
    start = max(header.get_data_offset(), header.single_vox_offset)
    return stored_by(header, path, start, placement_of(header))


def read_header(path: Path, *other_kinds: Any) -> Any:
    with unzipped(path) as file:
        block = file.read(Nifti2Header.sizeof_hdr)
    for kind in (Nifti1Header, Nifti2Header, *other_kinds):
        if kind.may_contain_header(block):
            # NiBabel's own check would print what it finds, and refuses files that other programs open.
            return kind(block[: kind.sizeof_hdr], check=False)
    raise ValueError("no known header")


def size_of(header: Any) -> tuple[int, ...]:
    size = tuple(header["dim"][1 : header["dim"][0] + 1].tolist())
    if len(size) < 2:
        raise InputError("it holds no image of two axes or more")
    check_voxel_count(size[:3] if min(size) > 0 else size)
    return size


def spacing_of(header: Any) -> tuple[Array, bool]:
    """Return the steps along x, y and z, or 1 for none, and whether all that matter are stated."""
    stated, size = np.abs(header["pixdim"][1:4].astype(float)), np.array([*size_of(header), 1][:3])
    is_stated = np.isfinite(stated) & (stated > 0)
    return np.where(is_stated, stated, 1), bool(is_stated[size > 1].all())


def stored_by(header: Any, path: Path, start: int, placement: Placement) -> Stored:
    """Describe the voxels that a NIfTI or Analyze header announces. The fifth axis holds channels."""
    size, dtype = size_of(header), header.get_data_dtype()
    if dtype.kind not in "iuf" and not dtype.names:
        raise InputError("it holds no real numbers; save the magnitude")
    count = math.prod(size[3:])
    is_vector = math.prod(size[4:]) > 1
    has_planes = (
        count in (3, 4) and "intent_code" in header and header["intent_code"] in (RGB_INTENT, RGBA_INTENT)
    )
    shape = (count, *placement.shape) if has_planes else placement.shape
    slope, intercept = (float(header[name]) for name in ("scl_slope", "scl_inter"))
    intercept = intercept if math.isfinite(intercept) else 0
    is_scaled = math.isfinite(slope) and slope != 0 and (slope, intercept) != (1, 0)

    def read(numbers: Sequence[int]) -> Iterator[Array]:
        with unzipped(path) as file:
            for number in numbers:
                file.seek(start + number * math.prod(shape) * dtype.itemsize)
                volume = read_array(file, shape, dtype)
                if dtype.names:
                    yield np.stack([volume[colour] for colour in dtype.names])
                else:
                    yield volume * np.float32(slope) + np.float32(intercept) if is_scaled else volume
            # Reaching the end makes gzip compare its checksum.
            file.read(1)

    if has_planes or is_vector:
        channels = () if has_planes else numbered(count)
        return Stored(placement, read, channels, is_colour=has_planes or bool(dtype.names))
    times = _times(placement.nifti_fields, count) if placement.nifti_fields and count > 1 else None
    return Stored(placement, read, frames=count, times_s=times, is_colour=bool(dtype.names))


def placement_of(header: Any) -> Placement:
    shape = size_of(header)[:3][::-1]
    fields = {
        key: np.squeeze([header[name] for name in names]).tolist() for key, names in KEPT_FIELDS.items()
    }
    sform, unit = np.array(fields["srow"]), fields["xyzt_units"] & SPACE_BITS
    spacing, has_spacing = spacing_of(header)
    has_sform = fields["sform_code"] > 0 and np.isfinite(sform).all()
    # Some programs give a lone slice no thickness.
    axes = 2 if len(shape) == 2 or (shape[0] == 1 and has_sform and not sform[:, 2].any()) else 3
    if has_sform and np.linalg.matrix_rank(sform[:, :axes]) == axes:
        to_lps, has_spacing = RAS_TO_LPS @ sform, True
    elif fields["qform_code"] > 0:
        sound = header.copy()
        sound["pixdim"][:4] = (-1 if fields["pixdim"][0] < 0 else 1, *spacing)
        to_lps = RAS_TO_LPS @ sound.get_qform()[:3]
    else:
        to_lps = np.eye(3, 4) * spacing[:, None]
        # With no form and no unit, steps of 1 are what a blank header holds.
        has_spacing &= bool(unit or (spacing != 1).any())
    # A program that gives our file a spacing may copy its description.
    if header["descrip"] == NO_SPACING and not unit and np.isclose(spacing[:2].min(), 1):
        has_spacing = False
    to_lps = to_lps * MM_PER_UNIT.get(unit, 1.0)
    placement = Placement.from_steps(shape, to_lps[:, :axes], to_lps[:, 3], has_spacing)
    return replace(placement, nifti_fields=fields)


def header_of(placement: Placement, kind: Any = Nifti1Header) -> Any:
    """Give the true geometry as the sform. Where that shears, ITK falls back on the qform, which cannot."""
    header = kind()
    if placement.nifti_fields:
        for key, values in placement.nifti_fields.items():
            names = KEPT_FIELDS[key]
            for name, value in zip(names, values if len(names) > 1 else [values], strict=True):
                header[name] = value
    else:
        to_ras = np.diag([*RAS_TO_LPS.diagonal(), 1])
        header.set_sform(to_ras @ placement.affine[:, [2, 1, 0, 3]], "scanner")
        header.set_qform(to_ras @ placement.without_shear().affine[:, [2, 1, 0, 3]], "scanner")
        header.set_xyzt_units("mm" if placement.has_spacing else None)
    if not placement.has_spacing:
        header["descrip"] = NO_SPACING
    return header


def write(path: Path, image: Image) -> None:
    """Write channels along the fourth axis, and colour so that viewers show it."""
    placement, voxels = Placement.of(image.grid), image.stacked
    if image.is_colour and voxels.dtype == np.uint8:
        rgb = np.rec.fromarrays(voxels, [(colour, "u1") for colour in "RGB"])
        write_volumes(path, [rgb], placement, (), rgb.dtype)
    elif image.is_colour:
        write_volumes(path, voxels, placement, (1, 3), voxels.dtype, intent=RGB_INTENT)
    else:
        write_volumes(path, voxels, placement, (len(voxels),) if len(voxels) > 1 else (), voxels.dtype)


def write_volumes(
    path: Path,
    volumes: Iterable[Array],
    placement: Placement,
    further_axes: tuple[int, ...],
    dtype: np.dtype,
    times_s: Sequence[float] | None = None,
    intent: int = 0,
) -> None:
    size = (*placement.volume_shape[::-1], *further_axes) if further_axes else placement.shape[::-1]
    header = header_of(placement, Nifti1Header if max(size) <= np.iinfo(np.int16).max else Nifti2Header)
    dtype = dtype.newbyteorder("=")
    header.set_data_dtype(dtype)
    header["dim"] = (len(size), *size, *[1] * (7 - len(size)))
    header["intent_code"] = intent
    if times_s is not None and tuple(times_s) != _times(header, len(times_s)):
        header["xyzt_units"] = header["xyzt_units"] & SPACE_BITS | SECOND
        header["toffset"], header["pixdim"][4] = times_s[0], np.ptp(times_s) / max(len(times_s) - 1, 1)
    with path.open("wb") as raw:
        size_bytes = math.prod(size) * dtype.itemsize
        with _packing(raw, size_bytes) if path.suffix.lower() == ".gz" else raw as file:
            header.write_to(file)
            for volume in volumes:
                # Slice by slice, so that no compressed copy of the whole is held.
                for part in np.ascontiguousarray(volume, dtype).reshape(-1, size[0] * size[1]):
                    file.write(part.view(np.uint8).data)


def _packing(raw: BinaryIO, size_bytes: int) -> Any:
    """Either way, the bytes depend neither on the time nor on the number of threads."""
    if size_bytes < THREADED_BYTES:
        return igzip.IGzipFile("", "wb", GZIP_LEVEL, raw, mtime=0)
    return igzip_threaded.open(raw, "wb", GZIP_LEVEL, threads=thread_count())


def _times(fields: Any, count: int) -> tuple[float, ...] | None:
    unit, step = int(fields["xyzt_units"]) & TIME_BITS, float(fields["pixdim"][4])
    if unit not in SECONDS_PER_UNIT or not 0 < step < math.inf or (unit, step) == (0, 1):
        return None
    return tuple(
        ((np.nan_to_num(fields["toffset"]) + step * np.arange(count)) * SECONDS_PER_UNIT[unit]).tolist()
    )
