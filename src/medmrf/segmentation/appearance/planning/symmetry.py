"""The mirrors and turns that a data set's masks allow as augmentation."""

from collections.abc import Sequence

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.appearance.plan import Symmetry
from medmrf.segmentation.appearance.planning.survey import CaseSurvey

OCCUPANCY_BINS = 12  # along each axis, of the map of where a structure lies


def find_symmetry(surveys: Sequence[CaseSurvey], frames: Sequence[Grid], tolerance: float) -> Symmetry:
    """Find the changes after which every structure lies in its image as it does in the other cases."""
    ndim, by_structure = frames[0].ndim, {}  # type: ignore[var-annotated]
    for survey, frame in zip(surveys, frames, strict=True):
        for name, structure in survey.structures.items():
            shares = (frame.to_index(structure.boundary) + 0.5) / frame.shape
            occupancy = smooth(np.histogramdd(shares, OCCUPANCY_BINS, [(0, 1)] * ndim)[0], 1.0)
            by_structure.setdefault(name, []).append(occupancy / np.linalg.norm(occupancy))
    stacks = [np.array(maps) for maps in by_structure.values() if len(maps) > 1]

    def likeness(changed: Floats, maps: Floats) -> float:
        """The mean, over pairs of different cases, of the cosine between their maps."""
        pairs = np.vdot(changed.sum(axis=0), maps.sum(axis=0)) - np.vdot(changed, maps)
        return float(pairs / len(maps) / (len(maps) - 1))

    def allows(changed: Sequence[Floats]) -> bool:
        pairs = zip(changed, stacks, strict=True)
        return bool(stacks) and all(likeness(a, b) >= (1 - tolerance) * likeness(b, b) for a, b in pairs)

    axes = tuple(axis for axis in range(ndim) if allows([np.flip(maps, axis + 1) for maps in stacks]))
    in_plane = {ndim - 2, ndim - 1} <= set(axes)
    return Symmetry(axes, in_plane and allows([maps.swapaxes(-1, -2) for maps in stacks]))
