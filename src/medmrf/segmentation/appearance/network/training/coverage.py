"""The targets of a warped patch: how much of each voxel each region covers."""

from typing import Any

import numpy as np

from medmrf.imaging.sampling import locate_row, row_buffers
from medmrf.runtime.arrays import Array, Ints
from medmrf.runtime.kernels import finite_kernel
from medmrf.segmentation.appearance.network.training.losses import UNKNOWN, WHOLE
from medmrf.segmentation.appearance.samples import IGNORED_CODE

ON_A_SLICE = np.float32(1e-3)


@finite_kernel
def add_coverage(
    volume: Array, owners: Ints, regions: int, lattice: Any, slots: Ints, targets: Array
) -> None:
    """Interpolate each region's mask linearly. Most cells hold one code, and need no weights."""
    (depth, height, width), length, one = volume.shape, slots.shape[1], np.float32(1)
    plane, line = np.uint64(height * width * (depth > 1)), np.uint64(width * (height > 1))
    (places, cells), codes, step = row_buffers(length), volume.reshape(-1), np.uint64(width > 1)
    for row in range(len(slots)):
        locate_row(lattice, row, np.intp(0), length, volume.shape, places, cells)
        for i in range(length):
            # Thick slices are met only to within rounding.
            down, over, along = places[3, i], places[4, i], places[5, i]
            first = np.uint64(cells[i]) + plane * np.uint64(down > one - ON_A_SLICE)
            last = np.uint64(cells[i]) + plane * np.uint64(down > ON_A_SLICE)
            code, differences = codes[first], 0
            for at in (first, first + line, last, last + line):
                differences |= (codes[at] ^ code) | (codes[at + step] ^ code)
            if not differences | code:
                continue
            for corner in range(8 if differences else 1):
                z, y, x = corner >> 2, corner >> 1 & 1, corner & 1
                share = (
                    (down if z else one - down) * (over if y else one - over) * (along if x else one - along)
                )
                code = codes[(last if z else first) + np.uint64(y) * line + np.uint64(x) * step]
                if code == IGNORED_CODE:
                    for region in range(regions):
                        targets[slots[row, i] + region] = UNKNOWN
                    break
                added = np.uint8(share * WHOLE + 0.5 if differences else WHOLE)
                for owner in range(owners.shape[1]):
                    region = owners[code, owner]
                    if region >= 0:
                        targets[slots[row, i] + region] += added
