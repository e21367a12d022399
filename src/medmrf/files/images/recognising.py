"""Telling a label map from a scan, once, as a file is read. No format says which it holds."""

import numpy as np

from medmrf.runtime.arrays import Array

# No scan has so few values.
FEW_VALUES = 16
# Scaled labels come from bytes. Beyond that, labels are whole numbers.
MOST_FRACTIONS = 256
# The first sample is enough to know a scan, which is what most files are.
SAMPLED_ROWS = (32, 1024)


def looks_like_labels(voxels: Array) -> bool:
    """Labels are few, or else constant within each structure, with a jump where two meet."""
    rows = voxels.reshape(-1, voxels.shape[-1])
    if not _is_piecewise_constant(rows[:: -(-len(rows) // SAMPLED_ROWS[0])]):
        return False
    varied = np.flatnonzero(rows.min(axis=1) != rows.max(axis=1))
    if not len(varied):
        return _is_piecewise_constant(rows[None, :, 0])
    return _is_piecewise_constant(rows[varied[:: -(-len(varied) // SAMPLED_ROWS[1])]])


def _is_piecewise_constant(rows: Array) -> bool:
    values, counts = np.unique(rows, return_counts=True)
    if len(values) <= FEW_VALUES:
        return True
    background = values[counts.argmax()]
    is_inside = (rows[:, 1:] != background) & (rows[:, :-1] != background)
    left, right = rows[:, :-1][is_inside], rows[:, 1:][is_inside]
    differs = left != right
    if differs.sum() > len(differs) / 2 or (len(values) > MOST_FRACTIONS and (values % 1).any()):
        return False
    # A smooth scan has plateaus too, but leaves each for the next grey level.
    steps = np.abs(np.searchsorted(values, left[differs]) - np.searchsorted(values, right[differs]))
    return bool((steps == 1).sum() <= 0.75 * len(steps))
