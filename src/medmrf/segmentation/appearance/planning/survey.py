"""One pass that checks and measures the training cases: nnU-Net calls this the data set's fingerprint."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Array, Bools, Box, Floats, Ints, bounding_box
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.segmentation.appearance.plan import each_case
from medmrf.segmentation.contours.annotations import is_no_contour
from medmrf.segmentation.preprocessing import ranked_sample
from medmrf.shapes.pieces import ends_of, piece_sizes

# A mask with more of its surface against ignored voxels does not show its structure's whole shape.
MOST_UNKNOWN_BORDER = 0.03
BOUNDARY_POINTS = 500  # kept of a structure: enough for its extent, and for patches to be drawn from
STRUCTURE_PERCENTILES = (5, 95)


class Extent(NamedTuple):
    """One structure in one case. Sizes are in the world's units."""

    box: Box
    size: float
    surface: float  # of its voxels' faces
    piece_shares: Floats  # of its size, largest first
    centre: Floats
    is_cut: bool  # whether it reaches the image's edge
    boundary: Floats  # some of its outermost voxels, in the world
    values: dict[str, Floats]  # each channel's usual range inside


class ChannelSurvey(NamedTuple):
    modality: str
    least: float
    greatest: float
    share_at_least: float


class Contact(NamedTuple):
    overlap: float  # as a share of the smaller one's size
    border: float  # as a share of the larger one's surface


class CaseSurvey(NamedTuple):
    id: str
    grid: Grid
    channels: Mapping[str, ChannelSurvey]
    structures: Mapping[str, Extent]  # those that are present
    extents: Mapping[str, Extent | None]  # None if absent, and without the masks that run into ignored voxels
    contacts: Mapping[frozenset[str], Contact]  # of each pair that is present
    landmark_forms: Mapping[str, str]  # "contour", a self-crossing "tangle", or "points" too few for either
    label_values: Mapping[str, int]
    has_probabilities: bool

    def boundary(self, names: Sequence[str]) -> Floats:
        own = [one.boundary for name, one in self.structures.items() if name in names]
        return np.concatenate([np.empty((0, self.grid.ndim)), *own])


@dataclass(frozen=True)
class Survey:
    cases: Sequence[CaseSurvey]

    @classmethod
    def of(cls, cases: Sequence[Case], progress: Progress) -> "Survey":
        first_id, ndim = cases[0].id, cases[0].image.ndim
        return cls(
            each_case(lambda _, case: _surveyed(case, first_id, ndim), cases, "Measuring masks", progress)
        )

    @property
    def ndim(self) -> int:
        return self.cases[0].grid.ndim

    @property
    def masked(self) -> list[str]:
        return list(dict.fromkeys(name for case in self.cases for name in (*case.extents, *case.structures)))

    @property
    def marked(self) -> list[str]:
        """The structures that have landmarks."""
        return list(dict.fromkeys(name for case in self.cases for name in case.landmark_forms))

    def has_contours(self, name: str) -> bool:
        """Tell whether a structure is learnt from landmarks: it has no masks, or all cases have some."""
        return name in self.marked and (
            name not in self.masked or all(case.landmark_forms for case in self.cases)
        )

    def extents(self, name: str) -> list[Extent]:
        return [extent for case in self.cases if (extent := case.extents.get(name))]

    def contact(self, one: str, other: str) -> Contact | None:
        """Return the mean contact of two structures, if any case shows both."""
        pair = frozenset((one, other))
        found = [case.contacts[pair] for case in self.cases if pair in case.contacts]
        return Contact(*np.mean(found, axis=0).tolist()) if found else None


def _surveyed(case: Case, first_id: str, ndim: int) -> CaseSurvey:
    image, grid, ignored = case.image, case.image.grid, case.ignored
    if grid.ndim != ndim:
        raise InputError(f"case {case.id} is {grid.ndim}D, but case {first_id} is {ndim}D")
    if not case.has_truth:
        raise InputError(f"case {case.id} has neither landmarks nor masks")
    if image.is_colour and all(np.array_equal(image.voxels[0], other) for other in image.voxels[1:]):
        image = image.grey()
    planes = dict(zip(image.channels if image.channel_count > 1 else ("",), image.stacked, strict=True))
    channels, masks, present, extents = {}, {}, {}, dict[str, Extent | None].fromkeys(case.masks)
    for (name, voxels), modality in zip(planes.items(), image.modalities, strict=True):
        least, greatest = float(voxels.min()), float(voxels.max())
        if not math.isfinite(least + greatest):
            raise InputError(f"case {case.id}: the image holds NaN or infinite values")
        modality = "CT" if (name or "".join(image.channels)).upper() == "CT" else modality
        channels[name] = ChannelSurvey(modality, least, greatest, np.mean(ranked_sample(voxels) == least))
    if all(one.least == one.greatest for one in channels.values()):
        raise InputError(f"case {case.id}: the image is blank")
    for name, mask in case.masks.items():
        if box := bounding_box(mask, 1):
            masks[name] = own = mask[box].copy()
            extents[name] = present[name] = extent = _extent(own, box, grid, planes)
            unknown = 0 if ignored is None else _border(own, ignored[box] & ~own, grid)
            if unknown > MOST_UNKNOWN_BORDER * extent.surface:
                del extents[name]
    contacts = {
        frozenset((a, b)): _contact(masks[a], present[a], masks[b], present[b], grid)
        for a, b in combinations(present, 2)
    }
    forms = {name: _form(points) for name, points in case.landmarks.items()}
    given = case.label_values, bool(case.probabilities)
    return CaseSurvey(case.id, grid, channels, present, extents, contacts, forms, *given)


def _form(points: Floats) -> str:
    if points.shape[1] == 3 or len(points) < 3:
        return "points"
    return "tangle" if is_no_contour(points) else "contour"


def _extent(mask: Bools, box: Box, grid: Grid, planes: Mapping[str, Array]) -> Extent:
    sizes, padded = piece_sizes(mask), np.pad(mask, 1)
    neighbours = [np.roll(padded, step, axis) for axis in range(grid.ndim) for step in (-1, 1)]
    points = np.argwhere(padded > reduce(np.logical_and, neighbours)) - 1 + ends_of(box)[0]
    first, last = points.min(axis=0), points.max(axis=0)
    drawn = np.random.default_rng(0).choice(len(points), min(len(points), BOUNDARY_POINTS), replace=False)
    boundary = grid.to_world(points[np.concatenate([drawn, points.argmin(axis=0), points.argmax(axis=0)])])
    inside = {name: ranked_sample(voxels[box][mask]).astype(float) for name, voxels in planes.items()}
    values = {name: np.percentile(own, STRUCTURE_PERCENTILES) for name, own in inside.items()}
    is_cut = bool((first == 0).any() or (last + 1 == grid.shape).any())
    measures = sizes.sum() * grid.voxel_size, _border(padded, ~padded, grid), sizes / sizes.sum()
    return Extent(box, *measures, grid.to_world((first + last) / 2), is_cut, boundary, values)


def _contact(one: Bools, extent: Extent, other: Bools, other_extent: Extent, grid: Grid) -> Contact:
    (first, last), (other_first, other_last) = ends_of(extent.box), ends_of(other_extent.box)
    low, high = np.maximum(first, other_first), np.minimum(last, other_last)
    if (low >= high).any():
        return Contact(0.0, 0.0)

    def shared(mask: Bools, start: Ints) -> Bools:
        return mask[*map(slice, low - start, high - start)]

    one, other = shared(one, first), shared(other, other_first)
    overlap = np.count_nonzero(one & other) * grid.voxel_size / min(extent.size, other_extent.size)
    border = _border(one & ~other, other & ~one, grid)
    return Contact(overlap, border / max(extent.surface, other_extent.surface))


def _border(one: Bools, other: Bools, grid: Grid) -> float:
    """Return the area of the faces between two masks."""
    areas = []
    for axis, step in enumerate(grid.spacing):
        mine, theirs = np.moveaxis(one, axis, 0), np.moveaxis(other, axis, 0)
        faces = np.count_nonzero(mine[1:] & theirs[:-1]) + np.count_nonzero(mine[:-1] & theirs[1:])
        areas.append(faces * grid.voxel_size / step)
    return math.fsum(areas)
