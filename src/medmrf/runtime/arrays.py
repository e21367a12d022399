"""Names for the array types that signatures use, the box around a mask, and a robust deviation."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Box: TypeAlias = tuple[slice, ...]


def median_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    """The median absolute deviation is scaled to a Gaussian's standard deviation."""
    median = float(np.median(values))
    return median, 1.4826 * float(np.median(np.abs(np.subtract(values, median))))


def bounding_box(mask: Bools, margin: Ints | int = 0) -> Box:
    """Return the box that holds a mask, with a margin as far as the array goes, or () if it is empty."""
    box: list[slice] = []
    for axis, spare in enumerate(np.broadcast_to(margin, mask.ndim).tolist()):
        filled = np.flatnonzero(mask[*box].any(axis=tuple(set(range(mask.ndim)) - {axis}))).tolist()
        if not filled:
            return ()
        box.append(slice(max(filled[0] - spare, 0), min(filled[-1] + 1 + spare, mask.shape[axis])))
    return tuple(box)
