"""The curves of a 2D model, and where they lie in each training case."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from medmrf.imaging.case import Case
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.segmentation.contours.parts import Curve, structure_spans
from medmrf.segmentation.correspondence.contours import corresponding_contours
from medmrf.shapes.geometry import crosses_itself, signed_volume
from medmrf.shapes.mesh import Mesh

MOST_LANDMARKS = 2000
# Points further outside than this share of the picture belong to another picture, or are in other units.
FARTHEST_OUTSIDE = 0.25


def has_landmarks(cases: Sequence[Case]) -> bool:
    """Tell whether to learn from landmarks, and refuse a mixture in which some cases would go unused."""
    without = [case for case in cases if not case.landmarks]
    if without and not all(case.masks for case in cases):
        raise InputError(
            f"case {without[0].id} has no landmarks; give landmarks for all cases, or masks for all"
        )
    return not without


def annotate(
    cases: Sequence[Case], open_structures: Sequence[str], progress: Progress
) -> tuple[tuple[Curve, ...], Floats]:
    """Return the curves, and their landmarks as array indices (cases, landmarks, 2), NaN where unknown."""
    landmarks: Sequence[Mapping[str, Floats]]
    if has_landmarks(cases):
        curves, landmarks = _curves_of_landmarks(cases, open_structures), [case.landmarks for case in cases]
    elif open_structures:
        raise InputError("a structure can be open only when it is learnt from landmarks")
    else:
        contours = corresponding_contours(cases, progress)
        if empty := [name for case in cases for name in case.masks if name not in contours.sizes]:
            raise InputError(f"no case has a mask of {empty[0]} with a pixel in it")
        curves = tuple(Curve(name, size) for name, sizes in contours.sizes.items() for size in sizes)
        landmarks = contours.landmarks
    count = sum(curve.size for curve in curves)
    if not 2 <= count <= MOST_LANDMARKS:
        raise InputError(f"a model needs from 2 to {MOST_LANDMARKS} landmarks, but the cases give {count}")
    shapes = np.full((len(cases), count, 2), np.nan)
    for name, span in structure_spans(curves).items():
        for shape, known in zip(shapes, landmarks, strict=True):
            shape[span] = known.get(name, np.nan)
    return curves, shapes


def _curves_of_landmarks(cases: Sequence[Case], open_structures: Sequence[str]) -> tuple[Curve, ...]:
    names = list(dict.fromkeys(name for case in cases for name in case.landmarks))
    for name in open_structures:
        if name not in names:
            raise InputError(f"there is no structure {name} to leave open, only {', '.join(names)}")
    curves = []
    for name in names:
        labelled = [case for case in cases if name in case.landmarks]
        [(size, _)] = Counter(len(case.landmarks[name]) for case in labelled).most_common(1)
        for case in labelled:
            _check_points(case, name, size)
        curves.append(Curve(name, size, is_closed=size >= 3 and name not in open_structures))
        if curves[-1].is_closed:
            _check_order(labelled, name)
            _check_direction(labelled, name)
    return tuple(curves)


def _check_points(case: Case, name: str, size: int) -> None:
    points = case.landmarks[name]
    if len(points) != size:
        raise InputError(f"case {case.id}: {name} has {len(points)} landmarks, but {size} in other cases")
    if (np.abs(points / case.image.grid.shape - 0.5) > 0.5 + FARTHEST_OUTSIDE).any():
        raise InputError(f"case {case.id}: landmarks of {name} lie far outside the image")


def _check_order(cases: Sequence[Case], name: str) -> None:
    """Refuse separate points that were taken for a contour: untangling it would move them."""
    tangled = [case for case in cases if crosses_itself(Mesh.polygon(case.landmarks[name]))]
    if 2 * len(tangled) > len(cases):
        raise InputError(
            f"case {tangled[0].id}: the contour of {name} crosses itself, as in most cases; "
            f"put its landmarks in order, or make the structure open (--open {name}) if it is no contour"
        )


def _check_direction(cases: Sequence[Case], name: str) -> None:
    signs = np.sign(
        [signed_volume(Mesh.polygon(case.image.grid.to_world(case.landmarks[name]))) for case in cases]
    )
    odd = np.flatnonzero(signs == (-1 if signs.sum() >= 0 else 1))
    if len(odd):
        raise InputError(
            f"case {cases[odd[0]].id}: the landmarks of {name} run the other way round than in most cases; "
            "reverse them, or make the structure open if it is no contour"
        )
