"""Moving the vertices of a mesh file, with its cells and its data kept as they are."""

import base64
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from medmrf.files.reading import reading
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

# meshio lacks VTK's polydata, so in these two the points are replaced where they stand.
POLYDATA_ENDINGS = (".vtp", ".vtk")
MESH_ENDINGS = (*POLYDATA_ENDINGS, ".stl", ".ply", ".obj", ".off", ".vtu")
# 3D Slicer says in a file's first lines if it is not in LPS.
RAS_MARK, HEADER_BYTES = b"SPACE=RAS", 512
RAS = np.array([-1.0, -1.0, 1.0])
LEGACY_POINTS = re.compile(rb"\nPOINTS +(\d+) +(float|double) *\r?\n")
XML_POINTS = re.compile(rb"<Points>\s*<DataArray([^>]*?)(?:/>|>([^<]*).*?</DataArray>)", re.DOTALL)

Move = Callable[[Floats], Floats]


def is_mesh_file(path: Path) -> bool:
    return path.suffix.lower() in MESH_ENDINGS


def check_mesh_endings(source: Path, target: Path) -> None:
    own, wanted = source.suffix.lower(), target.suffix.lower()
    allowed = (own,) if own in POLYDATA_ENDINGS else MESH_ENDINGS[len(POLYDATA_ENDINGS) :]
    if wanted not in allowed:
        raise InputError(f"{target}: this mesh is written as {', '.join(allowed)}")


def move_mesh(source: Path, target: Path, move: Move) -> None:
    """Write a mesh with `move` applied to its vertices, which it gets as (n, 3) in LPS."""
    with reading(source, "a mesh"):
        content = source.read_bytes()
        signs = RAS if RAS_MARK in content[:HEADER_BYTES] else 1
        if source.suffix.lower() == ".vtp":
            content = XML_POINTS.sub(lambda found: _moved_xml(content, found, move), content)
            # The normals are stale now. Without this name for them, viewers work out new ones.
            content = re.sub(rb'(<(?:Point|Cell)Data[^>]*?) Normals="[^"]*"', rb"\1", content)
        elif source.suffix.lower() == ".vtk":
            content = _moved_legacy(content, lambda points: move(points * signs) * signs)
        else:
            import meshio

            # STL's reader first tries a text file as binary, with a count that overflows.
            with np.errstate(over="ignore"):
                mesh = getattr(meshio, source.suffix.lower()[1:]).read(str(source))
            mesh.points = move(np.asarray(mesh.points[:, :3], float) * signs)
            for data in mesh.point_data, mesh.cell_data:
                for name in set(data) & {"obj:vn", "facet_normals", "Normals", "nx", "ny", "nz"}:
                    del data[name]
    if source.suffix.lower() in POLYDATA_ENDINGS:
        target.write_bytes(content)
    else:
        mesh.write(target, **({"binary": True} if target.suffix.lower() == ".stl" else {}))


def _moved_legacy(content: bytes, move: Move) -> bytes:
    if not (found := LEGACY_POINTS.search(content)):
        raise InputError("it lists no POINTS")
    count, head, rest = 3 * int(found[1]), content[: found.end()], content[found.end() :]
    if head.splitlines()[2].strip().upper() == b"BINARY":
        points = np.frombuffer(rest, ">f4" if found[2] == b"float" else ">f8", count)
        return (
            head
            + move(points.reshape(-1, 3).astype(float)).astype(points.dtype).tobytes()
            + rest[points.nbytes :]
        )
    words = rest.split(maxsplit=count)
    return head + b"\n".join([_text(move(np.array(words[:count], float).reshape(-1, 3))), *words[count:]])


def _moved_xml(content: bytes, found: re.Match[bytes], move: Move) -> bytes:
    own = _attributes(found[1])
    if own["format"] == "ascii":
        points = np.array(found[2].split(), float)
    else:
        file = _attributes(content[content.index(b"<VTKFile") :].partition(b">")[0])
        order: Literal["<", ">"] = ">" if file.get("byte_order") == "BigEndian" else "<"
        data, is_raw = (found[2] or b"").strip(), False
        if own["format"] == "appended":
            tag, _, appended = content[content.index(b"<AppendedData") :].partition(b"_")
            data, is_raw = appended[int(own["offset"]) :], _attributes(tag)["encoding"] == "raw"
        counts = np.dtype(file.get("header_type", "UInt32").lower()).newbyteorder(order)
        unpacked = _unpacked(data, counts, is_raw, "compressor" in file)
        points = np.frombuffer(unpacked, np.dtype(own["type"].lower()).newbyteorder(order))
    moved = _text(move(points.reshape(-1, 3).astype(float)))
    return b'<Points><DataArray type="Float32" NumberOfComponents="3" format="ascii">%b</DataArray>' % moved


def _unpacked(data: bytes, counts: np.dtype, is_raw: bool, is_compressed: bool) -> bytes:
    """Plain data follows its length. Zipped blocks follow their number, two sizes and each one's length."""

    def take(source: bytes, size: int) -> tuple[bytes, bytes]:
        end = size if is_raw else -(-size // 3) * 4
        return (source[:end] if is_raw else base64.b64decode(source[:end]))[:size], source[end:]

    first = int(np.frombuffer(take(data, counts.itemsize)[0], counts)[0])
    if not is_compressed:
        return take(data, counts.itemsize + first)[0][counts.itemsize :]
    header, rest = take(data, (3 + first) * counts.itemsize)
    _, block_bytes, _, *lengths = np.frombuffer(header, counts).tolist()
    blocks, starts = take(rest, sum(lengths))[0], np.cumsum([0, *lengths])
    return b"".join(
        zlib.decompressobj().decompress(blocks[start : start + length], block_bytes)
        for start, length in zip(starts, lengths, strict=False)
    )


def _attributes(tag: bytes) -> dict[str, str]:
    return dict(re.findall(r'(\w+)="([^"]*)"', tag.decode()))


def _text(points: Floats) -> bytes:
    return "\n".join(f"{x:.7g} {y:.7g} {z:.7g}" for x, y, z in points.tolist()).encode()
