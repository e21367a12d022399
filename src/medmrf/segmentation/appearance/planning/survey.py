"""What planning needs to know of each training case: nnU-Net calls this the data set's fingerprint."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Bools, Box, Floats, bounding_box
from medmrf.runtime.errors import InputError
from medmrf.segmentation.appearance.plan import Symmetry
from medmrf.segmentation.normalisation import ranked_sample

BOUNDARY_POINTS = 500  # kept of a structure: enough for its extent, and for patches to be drawn from
OCCUPANCY_BINS = 12  # along each axis, of the map of where a structure lies
STRUCTURE_PERCENTILES = (5, 95)


class StructureSurvey(NamedTuple):
    box: Box
    boundary: Floats  # some of its outermost voxels, in the world
    size: float  # area or volume, in world units
    thickness: float  # twice the size over the boundary's size
    values: dict[str, Floats]  # each channel's usual range inside


class ChannelSurvey(NamedTuple):
    modality: str
    least: float
    greatest: float
    share_at_least: float


class CaseSurvey(NamedTuple):
    """`structures` has those that are labelled and present."""

    id: str
    grid: Grid
    channels: dict[str, ChannelSurvey]
    structures: dict[str, StructureSurvey]

    def boundary(self, names: Sequence[str]) -> Floats:
        own = [one.boundary for name, one in self.structures.items() if name in names]
        return np.concatenate([np.empty((0, self.grid.ndim)), *own])


def survey_case(case: Case, regions: Sequence[str]) -> CaseSurvey:
    image = case.image
    if image.is_colour and all(np.array_equal(image.voxels[0], other) for other in image.voxels[1:]):
        image = image.grey()
    planes = dict(zip(image.channels if image.channel_count > 1 else ("",), image.stacked, strict=True))
    channels, structures = {}, {}
    for (name, voxels), modality in zip(planes.items(), image.modalities, strict=True):
        least, greatest = float(voxels.min()), float(voxels.max())
        if not math.isfinite(least + greatest):
            raise InputError(f"case {case.id}: the image holds NaN or infinite values")
        modality = "CT" if (name or "".join(image.channels)).upper() == "CT" else modality
        channels[name] = ChannelSurvey(modality, least, greatest, np.mean(ranked_sample(voxels) == least))
    for name in regions:
        if name in case.masks and (box := bounding_box(mask := case.masks[name])):
            inside = mask[box]
            values = {
                channel: np.percentile(
                    ranked_sample(voxels[box][inside]).astype(float), STRUCTURE_PERCENTILES
                )
                for channel, voxels in planes.items()
            }
            structures[name] = _survey_structure(inside, box, image.grid, values)
    return CaseSurvey(case.id, image.grid, channels, structures)


def _survey_structure(inside: Bools, box: Box, grid: Grid, values: dict[str, Floats]) -> StructureSurvey:
    padded, is_outermost, surface = np.pad(inside, 1), np.zeros(inside.shape, bool), 0.0
    for axis, step in enumerate(grid.spacing):
        for shift in (-1, 1):
            is_exposed = inside > np.roll(padded, shift, axis)[(slice(1, -1),) * grid.ndim]
            is_outermost |= is_exposed
            surface += np.count_nonzero(is_exposed) / step
    points, count = np.argwhere(is_outermost), np.count_nonzero(inside)
    drawn = np.random.default_rng(0).choice(len(points), min(len(points), BOUNDARY_POINTS), replace=False)
    kept = points[np.concatenate([drawn, points.argmin(axis=0), points.argmax(axis=0)])]
    boundary = grid.to_world(kept + [side.start for side in box])
    return StructureSurvey(box, boundary, count * grid.voxel_size, 2 * count / surface, values)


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
