"""NIfTI-1 and NIfTI-2. The sform places the voxels where its code is set, else the qform.

Importing NiBabel takes many times longer than reading a volume, so the few fields that matter
are read here, and the tests hold them against it.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip

from medmrf.files.images.placement import RAS_TO_LPS, Placement, Stored, grey_of
from medmrf.files.limits import check_voxel_count
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError

# Each field's type and offset in NIfTI-1, then in NIfTI-2.
FIELDS = {
    "sizeof_hdr": (("i4", 0), ("i4", 0)),
    "magic": (("S4", 344), ("S8", 4)),
    "dim": (("(8,)i2", 40), ("(8,)i8", 16)),
    "datatype": (("i2", 70), ("i2", 12)),
    "bitpix": (("i2", 72), ("i2", 14)),
    "pixdim": (("(8,)f4", 76), ("(8,)f8", 104)),
    "vox_offset": (("f4", 108), ("i8", 168)),
    "scl_slope": (("f4", 112), ("f8", 176)),
    "scl_inter": (("f4", 116), ("f8", 184)),
    "xyzt_units": (("u1", 123), ("i4", 500)),
    "qform_code": (("i2", 252), ("i4", 344)),
    "sform_code": (("i2", 254), ("i4", 348)),
    "quatern": (("(3,)f4", 256), ("(3,)f8", 352)),
    "qoffset": (("(3,)f4", 268), ("(3,)f8", 376)),
    "srow": (("(3,4)f4", 280), ("(3,4)f8", 400)),
}
HEADERS = [
    np.dtype(
        {
            "names": list(FIELDS),
            "formats": [layouts[version][0] for layouts in FIELDS.values()],
            "offsets": [layouts[version][1] for layouts in FIELDS.values()],
            "itemsize": size,
        }
    )
    for version, size in enumerate((348, 540))
]
MAGIC = (b"n+1", b"n+2\0\r\n\x1a\n")
GEOMETRY_FIELDS = ("pixdim", "xyzt_units", "qform_code", "sform_code", "quatern", "qoffset", "srow")
DATA_TYPES = {
    **{
        2: "u1",
        4: "i2",
        8: "i4",
        16: "f4",
        64: "f8",
        256: "i1",
        512: "u2",
        768: "u4",
        1024: "i8",
        1280: "u8",
    },
    **{128: "(3,)u1", 2304: "(4,)u1"},
}
# Four bytes after the header say whether extensions follow.
EXTENSION_FLAG_BYTES = 4
SCANNER_FORM = 1
MILLIMETRE = 2
# By the unit's code; an unknown unit is taken as the millimetre.
MM_PER_UNIT = {1: 1000.0, 3: 0.001}
GZIP_MAGIC = b"\x1f\x8b"
GZIP_LEVEL = 1


def read_nifti(path: Path) -> Stored:
    with _opened(path) as (file, header, size):
        stored_type = np.dtype(DATA_TYPES[header["datatype"]])
        voxels = np.empty(size[::-1], stored_type.newbyteorder(header.dtype["datatype"].byteorder))
        file.read(max(int(header["vox_offset"]) - header.itemsize, EXTENSION_FLAG_BYTES))
        if file.readinto(voxels.reshape(-1).view(np.uint8)) < voxels.nbytes:
            raise EOFError("the voxels end early")
        # Reaching the end makes gzip compare its checksum.
        file.read(1)
    if stored_type.shape:
        voxels = grey_of(voxels)
    slope, intercept = np.nan_to_num([header["scl_slope"], header["scl_inter"]]).astype(np.float32)
    if slope != 0 and (slope, intercept) != (1, 0):
        voxels = voxels * slope + intercept
    return Stored(voxels, _placement(header, size))


def read_nifti_placement(path: Path) -> Placement:
    with _opened(path) as (_, header, size):
        return _placement(header, size)


def write_nifti(path: Path, voxels: Array, placement: Placement) -> None:
    version = int(max(voxels.shape) > np.iinfo(np.int16).max)
    start = bytearray(HEADERS[version].itemsize + EXTENSION_FLAG_BYTES)
    header = np.frombuffer(start, HEADERS[version], count=1)
    voxels = np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("="))
    fields = {
        "sizeof_hdr": header.itemsize,
        "magic": MAGIC[version],
        "dim": (voxels.ndim, *voxels.shape[::-1], *[1] * (7 - voxels.ndim)),
        "datatype": next(code for code, name in DATA_TYPES.items() if np.dtype(name) == voxels.dtype),
        "bitpix": 8 * voxels.itemsize,
        "vox_offset": len(start),
        "scl_slope": 1,
        **(placement.nifti_fields or _geometry_fields(placement)),
    }
    for name, value in fields.items():
        header[name] = value
    with path.open("wb") as raw:
        packed = path.suffix.lower() == ".gz"
        with igzip.IGzipFile("", "wb", GZIP_LEVEL, raw, mtime=0) if packed else raw as file:
            file.write(start)
            # Slice by slice, so that no compressed copy of the whole is held.
            for part in voxels.reshape(-1, voxels.shape[-2] * voxels.shape[-1]):
                file.write(part.view(np.uint8).data)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any, tuple[int, ...]]]:
    """Yield the file at the end of its header, the header, and the size along x, y, z and beyond."""
    with path.open("rb") as raw:
        file = igzip.IGzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP_MAGIC) else raw
        header = _read_header(file)
        size = tuple(header["dim"][1 : header["dim"][0] + 1].tolist())
        check_voxel_count(path, size)
        if len(size) < 2 or header["datatype"] not in DATA_TYPES:
            raise InputError("it holds no image of real numbers with two axes or more")
        yield file, header, size


def _read_header(file: Any) -> Any:
    start = file.read(4)
    for layout, magic in zip(HEADERS, MAGIC, strict=True):
        for order in ("<", ">"):
            if start == np.array(layout.itemsize, f"{order}i4").tobytes():
                header = np.frombuffer(start + file.read(layout.itemsize - 4), layout.newbyteorder(order))[0]
                if header["magic"][:3] == magic[:3] and 0 < header["dim"][0] <= 7:
                    return header
    raise ValueError("no NIfTI header")


def _placement(header: Any, size: tuple[int, ...]) -> Placement:
    shape = size[:3][::-1]
    spacing = np.abs(np.where(header["pixdim"][1:4] == 0, 1, header["pixdim"][1:4]))
    if header["sform_code"] > 0 and np.linalg.matrix_rank(header["srow"][:, :3]) >= len(shape):
        to_lps = RAS_TO_LPS @ header["srow"]
    elif header["qform_code"] > 0:
        steps = _rotation(header["quatern"]) * spacing * (1, 1, -1 if header["pixdim"][0] < 0 else 1)
        to_lps = RAS_TO_LPS @ np.column_stack([steps, header["qoffset"]])
    else:
        to_lps = np.eye(3, 4) * spacing[:, None]
    to_lps = to_lps * MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    placement = Placement.from_steps(shape, to_lps[:, : len(shape)], to_lps[:, 3])
    return dataclasses.replace(
        placement, nifti_fields={name: header[name].tolist() for name in GEOMETRY_FIELDS}
    )


def _geometry_fields(placement: Placement) -> dict[str, Any]:
    """Give the true geometry as the sform. Where that shears, ITK falls back on the qform, which cannot."""
    origin = RAS_TO_LPS @ placement.affine[:3, 3]
    spacing = np.linalg.norm(placement.steps, axis=0)
    axes = RAS_TO_LPS @ placement.without_shear().steps / spacing
    handedness = np.sign(np.linalg.det(axes))
    return {
        "pixdim": (handedness, *spacing, 1, 1, 1, 1),
        "xyzt_units": MILLIMETRE if placement.has_spacing else 0,
        "qform_code": SCANNER_FORM,
        "sform_code": SCANNER_FORM,
        "quatern": _quaternion(axes * (1, 1, handedness)),
        "qoffset": origin,
        "srow": np.column_stack([RAS_TO_LPS @ placement.steps, origin]),
    }


def _rotation(vector: Floats) -> Floats:
    """Return the rotation of the unit quaternion with this vector part."""
    vector = vector.astype(float)
    square = 1 - vector @ vector
    # Near a half turn, float32 rounding would otherwise come back as a tilt.
    real = np.sqrt(square) if square > 3 * np.finfo(np.float32).eps else 0.0
    cross = np.cross(np.eye(3), vector)
    return np.eye(3) + 2 * (real * cross + cross @ cross) / (real**2 + vector @ vector)


def _quaternion(rotation: Floats) -> Floats:
    """Return the vector part of a rotation's unit quaternion, whose real part is not negative."""
    trace = np.trace(rotation)
    # This is 4 q qᵀ, and its largest row is the best conditioned multiple of q.
    outer = np.empty((4, 4))
    outer[0, 0] = 1 + trace
    outer[0, 1:] = outer[1:, 0] = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    outer[1:, 1:] = rotation + rotation.T + (1 - trace) * np.eye(3)
    row = outer[np.argmax(np.diag(outer))]
    return row[1:] / np.linalg.norm(row) * (-1 if row[0] < 0 else 1)
