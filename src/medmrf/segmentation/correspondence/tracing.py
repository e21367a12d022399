"""The closed contours of 2D masks, with one topology for each structure.

Points are complex numbers x + iy in the world, so that a similarity is a product and a sum.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Array, Bools, Floats, bounding_box
from medmrf.shapes.geometry import signed_area

# A piece or hole below this share of the structure's largest piece is a slip of the brush.
SPECK_SHARE = 0.01
# Smoothing along the contour by this many pixels takes out the staircase and spares the corners.
STAIRCASE_PIXELS = 1.0
# Evenly spaced points on each contour: finer than any matching needs.
TRACE_POINTS = 384


class Part(NamedTuple):
    """One closed contour of a structure."""

    structure: str
    is_hole: bool
    number: int


@dataclass(frozen=True, eq=False)
class Trace:
    """A contour's evenly spaced points, which run anticlockwise round a piece and clockwise round a hole."""

    points: Array
    area: float
    is_hole: bool


def as_complex(points: Floats) -> Array:
    return points[..., 0] + 1j * points[..., 1]


def as_real(points: Array) -> Floats:
    return np.stack([points.real, points.imag], axis=-1)


def points_at(contour: Array, places: Floats) -> Array:
    """Return the points at fractional indices of a closed contour."""
    return np.interp(places, np.arange(len(contour)), contour, period=len(contour))


def evenly_spaced(contour: Array, count: int) -> Array:
    closed = np.append(contour, contour[0])
    lengths = np.append(0, np.cumsum(np.abs(np.diff(closed))))
    return np.interp(np.arange(count) * lengths[-1] / count, lengths, closed)


def trace(mask: Bools, grid: Grid) -> list[Trace]:
    """Return a mask's contours, largest first. The image's edge closes those that it cuts."""
    from scipy.ndimage import gaussian_filter1d
    from skimage.measure import find_contours

    if not (box := bounding_box(mask)):
        return []
    traces = []
    for closed in find_contours(
        np.pad(mask[box], 1), 0.5, fully_connected="high", positive_orientation="high"
    ):
        indices = closed[:-1] + [side.start - 1 for side in box]
        area = signed_area(indices)
        world = as_complex(grid.to_world(gaussian_filter1d(indices, STAIRCASE_PIXELS, axis=0, mode="wrap")))
        if np.linalg.det(grid.affine) < 0:
            world = world[::-1]
        traces.append(Trace(evenly_spaced(world, TRACE_POINTS), abs(area), area < 0))
    traces.sort(key=lambda found: -found.area)
    return [found for found in traces if found.area >= SPECK_SHARE * traces[0].area]


def traced_parts(cases: Sequence[Case]) -> list[dict[Part, Array]]:
    """Return each case's contours, named alike in all cases.

    A structure has as many pieces and holes as it has most often. A case with more loses its smallest,
    and a case with fewer is not used for that structure.
    """
    parts: list[dict[Part, Array]] = [{} for _ in cases]
    for structure in dict.fromkeys(name for case in cases for name in case.masks):
        traced = {
            number: trace(case.masks[structure], case.image.grid)
            for number, case in enumerate(cases)
            if structure in case.masks and case.masks[structure].any()
        }
        kinds = {number: _by_kind(traces) for number, traces in traced.items()}
        votes = Counter((len(pieces), len(holes)) for pieces, holes in kinds.values())
        # Among topologies as common as each other, more cases can supply the simpler one.
        counts = min(votes, key=lambda counts: (-votes[counts], sum(counts)), default=(0, 0))
        reference = None
        for number, (pieces, holes) in kinds.items():
            if len(pieces) >= counts[0] and len(holes) >= counts[1]:
                kept = pieces[: counts[0]] + holes[: counts[1]]
                reference = reference or kept
                for place, found in enumerate(_in_order_of(reference, kept)):
                    parts[number][Part(structure, found.is_hole, place)] = found.points
    return parts


def _by_kind(traces: list[Trace]) -> tuple[list[Trace], list[Trace]]:
    return [found for found in traces if not found.is_hole], [found for found in traces if found.is_hole]


def _in_order_of(reference: list[Trace], traces: list[Trace]) -> list[Trace]:
    """Pair a structure's contours with those of another case, by their places and sizes within it."""
    from scipy.optimize import linear_sum_assignment

    def described(contours: list[Trace]) -> Floats:
        points = np.array([found.points for found in contours])
        points = (points - points.mean()) / points.std()
        return np.column_stack([as_real(points.mean(axis=1)), points.std(axis=1)])

    costs = ((described(reference)[:, None] - described(traces)) ** 2).sum(axis=-1)
    costs[np.not_equal.outer([one.is_hole for one in reference], [one.is_hole for one in traces])] = np.inf
    return [traces[place] for place in linear_sum_assignment(costs)[1]]
