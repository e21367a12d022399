"""Voxels that lie in a file one after another, perhaps compressed."""

import math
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


def read_volumes(
    file: Any, start: int, shape: Sequence[int], dtype: np.dtype, numbers: Sequence[int]
) -> Iterator[Array]:
    """Yield some of the volumes that lie from `start` on, in one pass."""
    for number in numbers:
        file.seek(start + number * math.prod(shape) * dtype.itemsize)
        yield read_array(file, shape, dtype)
    # Reaching the end makes gzip compare its checksum.
    file.read(1)
