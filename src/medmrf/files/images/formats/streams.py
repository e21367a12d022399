"""Voxels that lie in a file one after another, perhaps compressed."""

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
