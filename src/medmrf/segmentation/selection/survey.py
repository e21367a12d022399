"""One pass over the training cases, which checks them and measures their masks."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.segmentation.appearance.plan import each_case
from medmrf.segmentation.contours.annotations import is_no_contour
from medmrf.segmentation.pieces import ends_of, piece_sizes, tight_box
from medmrf.segmentation.preprocessing import Box

# A mask with more of its surface against ignored voxels does not show its structure's whole shape.
MOST_UNKNOWN_BORDER = 0.03


class Extent(NamedTuple):
    """One structure in one case. Sizes are in the world's units."""

    box: Box
    size: float
    surface: float  # of its voxels' faces
    piece_shares: Floats  # of its size, largest first
    centre: Floats
    is_cut: bool  # whether it reaches the image's edge


class Contact(NamedTuple):
    overlap: float  # as a share of the smaller one's size
    border: float  # as a share of the larger one's surface


class CaseSurvey(NamedTuple):
    grid: Grid
    extents: Mapping[str, Extent | None]  # None where a structure is absent
    contacts: Mapping[frozenset[str], Contact]  # of each pair that is present
    landmark_forms: Mapping[
        str, str
    ]  # "contour", a "tangle" that crosses itself, or "points" too few for either
    label_values: Mapping[str, int]
    has_probabilities: bool
    partial: Collection[str]  # masks that run into ignored voxels, and so have no extent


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
        return list(dict.fromkeys(name for case in self.cases for name in (*case.extents, *case.partial)))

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
    grid, darkest, brightest = case.image.grid, case.image.voxels.min(), case.image.voxels.max()
    if grid.ndim != ndim:
        raise InputError(f"case {case.id} is {grid.ndim}D, but case {first_id} is {ndim}D")
    if not case.has_truth:
        raise InputError(f"case {case.id} has neither landmarks nor masks")
    if not np.isfinite([darkest, brightest]).all():
        raise InputError(f"case {case.id}: the image holds NaN or infinite values")
    if darkest == brightest:
        raise InputError(f"case {case.id}: the image is blank")
    extents: dict[str, Extent | None] = dict.fromkeys(case.masks)
    present, partial = {}, []
    for name, mask in case.masks.items():
        if (box := tight_box(mask, 1))[0].stop:
            own = mask[box].copy()
            extents[name] = extent = _extent(own, box, grid)
            present[name] = own, extent
            if (
                case.ignored is not None
                and _border(own, case.ignored[box] & ~own, grid) > MOST_UNKNOWN_BORDER * extent.surface
            ):
                partial.append(name)
                del extents[name]
    contacts = {
        frozenset(pair): _contact(*present[pair[0]], *present[pair[1]], grid)
        for pair in combinations(present, 2)
    }
    forms = {name: _form(points) for name, points in case.landmarks.items()}
    return CaseSurvey(grid, extents, contacts, forms, case.label_values, bool(case.probabilities), partial)


def _form(points: Floats) -> str:
    return (
        "points"
        if points.shape[1] == 3 or len(points) < 3
        else "tangle"
        if is_no_contour(points)
        else "contour"
    )


def _extent(mask: Bools, box: Box, grid: Grid) -> Extent:
    sizes, padded = piece_sizes(mask), np.pad(mask, 1)
    first, last = np.add(ends_of(tight_box(mask)), ends_of(box)[0])
    surface = _border(padded, ~padded, grid)
    is_cut = bool((first == 0).any() or (last == grid.shape).any())
    centre = grid.to_world((first + last - 1) / 2)
    return Extent(box, sizes.sum() * grid.voxel_size, surface, sizes / sizes.sum(), centre, is_cut)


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
