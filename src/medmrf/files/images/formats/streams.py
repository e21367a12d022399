"""Voxels that lie in a file one after another, perhaps compressed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip

from medmrf.runtime.arrays import Array

GZIP_MAGIC = b"\x1f\x8b"
# Compressed bytes are unpacked into a copy first, which this keeps within the processor's cache.
PIECE_BYTES = 2**20
# A pattern as in C, and then perhaps the first and last number and the step.
NUMBERED_FILES = re.compile(r"(.*%\d*d\S*)((?:\s+-?\d+)*)")
MAX_DATA_FILES = 100_000


def listed_files(header: Path, field: str, lines: list[str], slices: int = 1) -> list[Path]:
    """Return a NRRD or MetaImage header's data files: one, a numbered run, or the `lines` below."""
    if numbered := NUMBERED_FILES.fullmatch(field):
        given = [int(word) for word in numbered[2].split()][:3]
        first = given[0] if given else 1
        first, last, step = given + [first, first + slices - 1, 1][len(given) :]
        numbers = range(first, last + (1 if step > 0 else -1), step)[:MAX_DATA_FILES]
        return [header.parent / (numbered[1] % number) for number in numbers]
    names = lines if re.fullmatch(r"LIST(\s+\dD?)?", field) else [field]
    return [header.parent / name.strip() for name in names if name.strip()]


@contextmanager
def unzipped(path: Path) -> Iterator[Any]:
    """Open a file that may be gzipped, whatever its name says."""
    with path.open("rb") as raw:
        yield igzip.IGzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP_MAGIC) else raw


def read_array(file: Any, shape: Sequence[int], dtype: np.dtype) -> Array:
    voxels = np.empty(shape, dtype)
    flat = voxels.reshape(-1).view(np.uint8)
    for start in range(0, len(flat), PIECE_BYTES):
        piece = flat[start : start + PIECE_BYTES]
        if file.readinto(piece) < len(piece):
            raise EOFError("the voxels end early")
    return voxels
