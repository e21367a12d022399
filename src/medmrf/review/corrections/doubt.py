"""Where a reviewer should look."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from medmrf.review.corrections.correction import Correction
from medmrf.review.corrections.windows import Window
from medmrf.runtime.arrays import Floats, Ints

# One unsure landmark says little, so doubt is averaged over so many neighbours.
NEIGHBOURS = 6
MOST_SAMPLES = 2**22
MOST_PLACES = 500


def most_doubtful(correction: Correction, expected_dice: Mapping[str, float]) -> Floats:
    """Return the voxel among the least sure landmarks, or else in the midst of the least sure structure."""
    grid, masks, confidence = correction.image.grid, correction.masks, correction.of_kind("confidence")
    # An absent structure's landmarks have no confidence, and mark nothing.
    landmarks = {
        name: points for name, points in correction.of_kind("landmarks").items() if confidence[name].any()
    }
    for name in sorted(masks, key=lambda name: (expected_dice.get(name, 1), name not in landmarks)):
        if name in landmarks:
            landmarks = {name: landmarks[name]} if expected_dice else landmarks
            break
        if places := places_of(correction, name):
            return places[0].astype(float)
    if not landmarks:
        return np.array(grid.shape) // 2
    points = np.concatenate(list(landmarks.values()))
    sureness = np.concatenate([confidence[name] for name in landmarks])
    count = min(NEIGHBOURS if len(masks) else 1, len(points))
    around = KDTree(points * grid.spacing).query(points * grid.spacing, range(1, count + 1))[1]
    return np.clip(np.rint(points[sureness[around].mean(axis=1).argmin()]), 0, np.subtract(grid.shape, 1))


def places_of(correction: Correction, name: str) -> list[Ints]:
    """Return a voxel amid each piece of a structure, largest first; or, if it has no mask, its landmarks."""
    grid, masks = correction.image.grid, correction.masks
    if name not in masks:
        points = correction.arrays.get(("landmarks", name), np.empty((0, grid.ndim)))
        return list(np.clip(np.rint(points), 0, np.subtract(grid.shape, 1)).astype(int))
    sample, (layer, value) = Window.whole(grid, MOST_SAMPLES), masks.places[name]
    pieces = ndimage.label(sample.cut(masks.layers[layer]) == value, np.ones((3,) * grid.ndim))[0]
    members = (
        np.transpose(at) * sample.steps for at in ndimage.value_indices(pieces, ignore_value=0).values()
    )
    return [
        voxels[np.linalg.norm((voxels - np.median(voxels, axis=0)) * grid.spacing, axis=1).argmin()]
        for voxels in sorted(members, key=len, reverse=True)[:MOST_PLACES]
    ]
