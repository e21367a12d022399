"""Names for the array types that signatures use, and the box around a mask."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Box: TypeAlias = tuple[slice, ...]


def bounding_box(mask: Bools) -> Box:
    """Return the least box that holds a mask, or () if it is empty."""
    box: list[slice] = []
    for axis in range(mask.ndim):
        filled = np.flatnonzero(mask[*box].any(axis=tuple(set(range(mask.ndim)) - {axis})))
        if not len(filled):
            return ()
        box.append(slice(int(filled[0]), int(filled[-1]) + 1))
    return tuple(box)
