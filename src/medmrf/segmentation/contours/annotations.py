"""The curves of a part model, and where they lie in each training case."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.contours.parts import Curve, structure_spans
from medmrf.segmentation.correspondence.contours import Contours
from medmrf.shapes.geometry import crosses_itself, signed_volume
from medmrf.shapes.mesh import Mesh

MOST_LANDMARKS = 2000
# Points further outside than this share of the picture belong to another picture, or are in other units.
FARTHEST_OUTSIDE = 0.25


class _Marks(NamedTuple):
    id: str
    grid: Grid
    landmarks: Mapping[str, Floats]


def annotate(
    cases: Sequence[Case],
    marked: Sequence[str],
    open_structures: Collection[str],
    traced: Contours | None = None,
) -> tuple[tuple[Curve, ...], Floats]:
    """Return the curves of the structures `marked` by landmarks, and then of those `traced` from masks.

    Also return their landmarks in the world (cases, landmarks, D), NaN where unknown.
    """
    marks = [_Marks(case.id, case.image.grid, case.landmarks) for case in cases]
    curves = [_curve_of(marks, name, name in open_structures) for name in marked]
    if traced:
        curves += [Curve(name, size) for name, sizes in traced.sizes.items() for size in sizes]
    if (count := sum(curve.size for curve in curves)) > MOST_LANDMARKS:
        raise InputError(f"a model takes up to {MOST_LANDMARKS} landmarks, but the cases give {count}")
    shapes = np.full((len(cases), count, marks[0].grid.ndim), np.nan)
    for name, span in structure_spans(curves).items():
        for number, (shape, own) in enumerate(zip(shapes, marks, strict=True)):
            known = traced.landmarks[number] if traced and name in traced.sizes else own.landmarks
            shape[span] = own.grid.to_world(known[name]) if name in known else np.nan
    return tuple(curves), shapes


def _curve_of(cases: Sequence[_Marks], name: str, is_open: bool) -> Curve:
    labelled = [case for case in cases if name in case.landmarks]
    [(size, _)] = Counter(len(case.landmarks[name]) for case in labelled).most_common(1)
    for case in labelled:
        _check_points(case, name, size)
    if not is_open:
        _check_order(labelled, name)
        _check_direction(labelled, name)
    return Curve(name, size, not is_open)


def _check_points(case: _Marks, name: str, size: int) -> None:
    points = case.landmarks[name]
    if len(points) != size:
        raise InputError(f"case {case.id}: {name} has {len(points)} landmarks, but {size} in other cases")
    if is_far_outside(points, case.grid):
        raise InputError(f"case {case.id}: landmarks of {name} lie far outside the image")


def is_far_outside(points: Floats, grid: Grid) -> bool:
    return bool((np.abs(points / grid.shape - 0.5) > 0.5 + FARTHEST_OUTSIDE).any())


def is_no_contour(points: Floats) -> bool:
    return points.shape[1] != 2 or len(points) < 3 or crosses_itself(Mesh.polygon(points))


def _check_order(cases: Sequence[_Marks], name: str) -> None:
    """Refuse separate points that were taken for a contour: untangling it would move them."""
    tangled = [case for case in cases if is_no_contour(case.landmarks[name])]
    if 2 * len(tangled) > len(cases):
        raise InputError(
            f"case {tangled[0].id}: the contour of {name} crosses itself, as in most cases; "
            f"put its landmarks in order, or make the structure open (--open {name}) if it is no contour"
        )


def _check_direction(cases: Sequence[_Marks], name: str) -> None:
    signs = np.sign([signed_volume(Mesh.polygon(case.grid.to_world(case.landmarks[name]))) for case in cases])
    odd = np.flatnonzero(signs == (-1 if signs.sum() >= 0 else 1))
    if len(odd):
        raise InputError(
            f"case {cases[odd[0]].id}: the landmarks of {name} run the other way round than in most cases; "
            "reverse them, or make the structure open if it is no contour"
        )
