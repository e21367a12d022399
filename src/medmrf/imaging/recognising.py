"""Telling a label map from a scan, where nobody has said which it is. No format does."""

import numpy as np

from medmrf.imaging.background import AIRY_HU
from medmrf.runtime.arrays import Array

# No scan has so few values.
FEW_VALUES = 16
# Teeth and vertebrae are numbered in their order, like the grey levels of a slope, but are fewer.
FEWEST_GREYS = 64
# Scaled labels come from bytes. Beyond that, labels are whole numbers.
MOST_FRACTIONS = 256
# Noise changes within this distance, even in a picture that was doubled in size.
NOISE_VOXELS = 2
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
    # A phantom's CT may have only air, water and bone.
    if ((values > AIRY_HU[0]) & (values < AIRY_HU[1])).any():
        return False
    if len(values) <= FEW_VALUES:
        return True
    if len(values) > MOST_FRACTIONS and (values % 1).any():
        return False
    # Look only at borders between two values, since a thin structure on its background is all border.
    is_inside = rows != values[counts.argmax()]
    is_border = is_inside[:, 1:] & is_inside[:, :-1] & (rows[:, 1:] != rows[:, :-1])
    is_noise = np.diff(np.flatnonzero(is_border)) <= NOISE_VOXELS
    # A smooth scan has wide plateaus too, but leaves each for the next grey level.
    sides = [np.searchsorted(values, side[is_border]) for side in (rows[:, 1:], rows[:, :-1])]
    is_slope = (np.abs(sides[0] - sides[1]) == 1) & (len(values) >= FEWEST_GREYS)
    return bool(is_noise.sum() <= 0.5 * len(is_noise) and is_slope.sum() <= 0.75 * len(is_slope))
