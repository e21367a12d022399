"""Distances between the outlines of two masks.

An outline is the set of faces between voxels inside and outside the mask. Each face stands for its
length or area, so thick slices and thin ones give the same answer.
"""

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Bools, Floats, bounding_box


def outline_distances(first: Bools, second: Bools, grid: Grid) -> dict[str, float]:
    """Compare two masks, neither of them empty, in world units.

    `contour_distance` is the mean of the two directed means, and `hd95` the larger directed 95th percentile.
    """
    from scipy.spatial import KDTree

    outlines = _faces(first, grid), _faces(second, grid)
    means, percentiles = [], []
    for (centres, sizes), (others, _) in (outlines, outlines[::-1]):
        distances = KDTree(others, balanced_tree=False).query(centres)[0]
        means.append(np.average(distances, weights=sizes))
        percentiles.append(np.percentile(distances, 95, weights=sizes, method="inverted_cdf"))
    return {"contour_distance": float(np.mean(means)), "hd95": float(max(percentiles))}


def _faces(mask: Bools, grid: Grid) -> tuple[Floats, Floats]:
    """Return the world position and the size of each face of a mask's outline."""
    box = bounding_box(mask)
    padded = np.pad(mask[box], 1)
    corner = np.array([side.start - 1 for side in box])
    centres, sizes = [], []
    for axis, half_step in enumerate(np.eye(mask.ndim) / 2):
        before = np.argwhere(np.diff(padded, axis=axis))
        centres.append(before + corner + half_step)
        sizes.append(np.full(len(before), grid.voxel_size / grid.spacing[axis]))
    return grid.to_world(np.concatenate(centres)), np.concatenate(sizes)
