"""How large an input may be. Each limit is checked before the data is unpacked."""

import math
from collections.abc import Sequence
from pathlib import Path

from medmrf.runtime.errors import InputError

# A whole-body CT of 1024 × 1024 × 2000 fits.
MAX_VOXELS = 2**31
# Fifty times a large radiograph. Pillow's own guard stops at about the same size.
MAX_PICTURE_PIXELS = 170_000_000
# About what a spreadsheet holds.
MAX_TABLE_ROWS = 1_000_000
# Tables and landmark files; a million rows of 250 characters fit.
MAX_TEXT_BYTES = 256 * 2**20
# More values than an atlas has: such a file is an image, and a mask for each would fill the memory.
MAX_STRUCTURES = 200
# Models are a few tens of megabytes.
MAX_UNPACKED_BYTES = 2**31


def check_voxel_count(size: Sequence[int], limit: int = MAX_VOXELS) -> None:
    """Refuse an image whose header announces no voxels, or too many. `size` runs x, y, z."""
    sides = " × ".join(str(side) for side in size)
    if min(size, default=0) < 1:
        raise InputError(f"its header gives the size {sides}, which holds no voxels")
    if math.prod(int(side) for side in size) > limit:
        raise InputError(f"its size, {sides}, is past the limit of {limit:,} voxels")


def check_bytes(path: Path, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{path}: it holds {count / 2**20:,.0f} MiB, past the limit of {limit >> 20:,} MiB")
