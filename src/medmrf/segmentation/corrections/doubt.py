"""Where a reviewer should look first."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from medmrf.runtime.arrays import Floats
from medmrf.segmentation.corrections.correction import Correction
from medmrf.segmentation.corrections.windows import Window

# One unsure landmark says little, so doubt is averaged over so many neighbours.
NEIGHBOURS = 6
MOST_SAMPLES = 2**21


def most_doubtful(correction: Correction, expected_dice: Mapping[str, float]) -> Floats:
    """Return the voxel among the least sure landmarks, or else in the midst of the least sure structure."""
    grid, masks, confidence = correction.image.grid, correction.masks, correction.of_kind("confidence")
    # An absent structure's landmarks have no confidence, and mark nothing.
    landmarks = {
        name: points for name, points in correction.of_kind("landmarks").items() if confidence[name].any()
    }
    sample = Window.whole(grid, MOST_SAMPLES)
    for name in sorted(masks, key=lambda name: (expected_dice.get(name, 1), name not in landmarks)):
        if name in landmarks:
            break
        layer, value = masks.places[name]
        if len(voxels := np.argwhere(sample.cut(masks.layers[layer]) == value) * sample.steps):
            return voxels[
                np.linalg.norm((voxels - np.median(voxels, axis=0)) * grid.spacing, axis=1).argmin()
            ]
    if not landmarks:
        return np.array(grid.shape) // 2
    points = np.concatenate(list(landmarks.values()))
    sureness = np.concatenate([confidence[name] for name in landmarks])
    count = min(NEIGHBOURS if len(masks) else 1, len(points))
    around = KDTree(points * grid.spacing).query(points * grid.spacing, range(1, count + 1))[1]
    return np.clip(np.rint(points[sureness[around].mean(axis=1).argmin()]), 0, np.subtract(grid.shape, 1))
