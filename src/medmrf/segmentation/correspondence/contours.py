"""Corresponding landmarks from 2D masks.

A mean shape and each case's match to it are improved in turn. To match a case, all its contours are
first turned together onto the mean. Each contour's points then slide along it, as a ring MRF that
favours the mean's positions and directions. The landmarks are the points that best keep all the outlines.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.case import Case
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import TruncatedQuadratic
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.correspondence.tracing import (
    TRACE_POINTS,
    Part,
    as_complex,
    as_real,
    points_at,
    traced_parts,
)
from medmrf.shapes.alignment import procrustes
from medmrf.shapes.mesh import Mesh
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve

Shape = dict[Part, Array]

# Every third traced point is matched, so a match is finer than the spacing of the matched points.
STRIDE = 3
MATCHED_POINTS = TRACE_POINTS // STRIDE
TURNS = np.exp(2j * np.pi * np.arange(72) / 72)


@dataclass(frozen=True)
class Matching:
    rigid_rounds: int = 2  # these do not slide, because their mean is still one case's own shape
    sliding_rounds: int = 2
    upright_preference: float = 0.4  # a half turn must divide the misfit by e^(2 × this)
    misfit_floor: float = 0.004  # less, as a share of the shape's variance, is noise and decides no turn
    round_misfit: float = 0.15  # a shape with no front that fits so well unturned keeps its bearings
    slide_points: int = TRACE_POINTS // 12  # the farthest that a point slides
    position_unit: float = 0.1  # of a match's cost, as a share of the contour's radius
    direction_unit: float = 0.5  # in radians
    stretch_unit: float = 1.0  # in traced points
    polygon_tolerance: float = 0.003  # the landmarks' polygon is this share of the radius off, on average
    fewest_landmarks: int = 20
    most_landmarks: int = 50
    least_bend: float = 0.25  # in radians, so that straight stretches keep some landmarks too


@dataclass(frozen=True, eq=False)
class Contours:
    """Landmarks that correspond between cases.

    `sizes` gives the number of points on each of a structure's closed contours, pieces before holes.
    `landmarks` gives each case's points as array indices, contours end to end. It omits a structure
    that is unlabelled or absent there, or that lacks one of its usual contours.
    """

    sizes: Mapping[str, tuple[int, ...]]
    landmarks: tuple[Mapping[str, Floats], ...]


def corresponding_contours(
    cases: Sequence[Case], progress: Progress = unwatched, settings: Matching = Matching()
) -> Contours:
    """Place the same landmarks on the masks of each case."""
    traced = traced_parts(cases)
    if not any(traced):
        raise InputError("no case has a mask with anything in it")
    mean = _first_mean(cases, traced)
    rounds = settings.rigid_rounds + settings.sliding_rounds
    for done in range(rounds):
        matched = []
        for shape in traced:
            matched.append(_matched(shape, mean, done >= settings.rigid_rounds, settings) if shape else {})
            progress("Matching contours", done * len(cases) + len(matched), rounds * len(cases))
        aligned = _aligned([shape for shape in matched if shape], list(mean))
        mean = {part: contours.mean(axis=0) for part, contours in aligned.items()}
    tolerance = settings.polygon_tolerance * np.concatenate(list(mean.values())).std()
    chosen = {part: _telling_points(contours, tolerance, settings) for part, contours in aligned.items()}
    names = dict.fromkeys(name for case in cases for name in case.masks)
    parts = {name: own for name in names if (own := sorted(part for part in mean if part.structure == name))}

    def placed(case: Case, shape: Shape) -> dict[str, Floats]:
        shown = {name: own for name, own in parts.items() if own[0] in shape}
        points = {name: np.concatenate([shape[part][chosen[part]] for part in shown[name]]) for name in shown}
        return {name: case.image.grid.to_index(as_real(own)) for name, own in points.items()}

    sizes = {name: tuple(len(chosen[part]) for part in own) for name, own in parts.items()}
    return Contours(sizes, tuple(map(placed, cases, matched)))


def _first_mean(cases: Sequence[Case], traced: list[Shape]) -> Shape:
    """Take each contour from the fullest and most ordinary case that has it, placed as in its image."""
    framed = []
    for case, shape in zip(cases, traced, strict=True):
        corners = as_complex(case.image.grid.to_world(case.image.grid.corners()))
        framed.append({part: (points - corners.mean()) / corners.std() for part, points in shape.items()})
    oddness = np.zeros(len(cases))
    for part in dict.fromkeys(part for shape in framed for part in shape):
        owners = [number for number, shape in enumerate(framed) if part in shape]
        points = np.array([framed[number][part] for number in owners])
        centred = points - points.mean(axis=1, keepdims=True)
        moments = np.hstack([as_real(points.mean(axis=1)), as_real((centred**2).mean(axis=1))])
        oddness[owners] += np.abs(moments - np.median(moments, axis=0)).sum(axis=1)
    mean: Shape = {}
    for number in sorted(range(len(cases)), key=lambda number: (-len(framed[number]), oddness[number])):
        mean |= {part: points[::STRIDE] for part, points in framed[number].items() if part not in mean}
    return mean


def _matched(shape: Shape, mean: Shape, slide: bool, settings: Matching) -> Shape:
    """Return the points of a case's contours that correspond to the mean's."""
    contours, models = np.array(list(shape.values())), np.array([mean[part] for part in shape])
    starts = _best_starts(contours, models, settings)
    matched = {}
    for part, contour, model, start in zip(shape, contours, models, starts, strict=True):
        places = start + STRIDE * np.arange(MATCHED_POINTS, dtype=float)
        matched[part] = points_at(contour, _slid(contour, model, places, settings) if slide else places)
    return matched


def _best_starts(contours: Array, models: Array, settings: Matching) -> Ints:
    """Return where each contour starts, under the one rotation that best lays all on their models."""
    contours, models = contours - contours.mean(), models - models.mean()
    spread_models = np.zeros_like(contours)
    spread_models[:, ::STRIDE] = models
    overlaps = np.fft.ifft(np.fft.fft(contours) * np.fft.fft(spread_models).conj())
    agreement = (TURNS.conj()[:, None, None] * overlaps).real / (models.size * models.std() * contours.std())
    misfit = 1 - np.maximum(agreement.max(axis=2).sum(axis=1), 0) ** 2
    costs = np.log(np.maximum(misfit, 0) + settings.misfit_floor)
    turn = (costs + settings.upright_preference * (1 - TURNS.real)).argmin()
    has_no_front = costs[turn - len(TURNS) // 2] < costs[turn] + 2 * settings.upright_preference
    return agreement[0 if has_no_front and misfit[0] < settings.round_misfit else turn].argmax(axis=1)


def _slid(contour: Array, model: Array, places: Floats, settings: Matching) -> Floats:
    """Slide places along a contour until their positions and directions are most like the model's."""
    from scipy.ndimage import gaussian_filter1d

    basis = np.column_stack([model, model.conj(), np.ones(len(model))])
    expected = basis @ np.linalg.lstsq(basis, points_at(contour, places))[0]
    slides = np.arange(-settings.slide_points, settings.slide_points + 1)
    candidates = (places.astype(int)[:, None] + slides) % len(contour)
    distance = np.abs(contour[candidates] - expected[:, None]) / (settings.position_unit * contour.std())
    turn = np.angle(_directions(contour, STRIDE)[candidates] * _directions(expected, 1).conj()[:, None])
    ring = TruncatedQuadratic(Mesh.polygon(as_real(model)).cells, settings.stretch_unit**-2)
    energy = Energy(distance**2 + (turn / settings.direction_unit) ** 2, ring)
    labels = solve(energy, TRWS(3, gap=1e-4)).labels
    return np.sort(places + gaussian_filter1d(slides[labels].astype(float), 1, mode="wrap"))


def _directions(contour: Array, reach: int) -> Array:
    return np.roll(contour, -reach) - np.roll(contour, reach)


def _aligned(shapes: list[Shape], parts: list[Part]) -> Shape:
    """Return each part's contours (cases that have it, points), in the frame of the mean."""
    missing = np.full(MATCHED_POINTS, complex(np.nan, np.nan))
    points = np.array([np.concatenate([shape.get(part, missing) for part in parts]) for shape in shapes])
    aligned = as_complex(procrustes(as_real(points)).aligned).reshape(len(shapes), len(parts), MATCHED_POINTS)
    return {part: aligned[[part in shape for shape in shapes], place] for place, part in enumerate(parts)}


def _telling_points(contours: Array, tolerance: float, settings: Matching) -> Ints:
    """Drop the point that the contours of all cases miss least, again and again (after Visvalingam)."""
    kept = np.arange(contours.shape[1])
    while len(kept) > settings.fewest_landmarks:
        points = contours[:, kept]
        before, after = points - np.roll(points, 1, axis=1), np.roll(points, -1, axis=1) - points
        corner = before.conj() * after
        bends = np.abs(corner.imag) + settings.least_bend * np.abs(corner)
        fewer = np.delete(kept, bends.mean(axis=0).argmin())
        if len(kept) <= settings.most_landmarks and _polygon_error(contours, fewer) > tolerance:
            break
        kept = fewer
    return kept


def _polygon_error(contours: Array, kept: Ints) -> float:
    """Return the mean distance of all points from the chords between the kept ones."""
    following = np.searchsorted(kept, np.arange(contours.shape[1]))
    start, end = contours[:, kept[following - 1]], contours[:, kept[following % len(kept)]]
    return float(np.abs(((contours - start) * np.exp(-1j * np.angle(end - start))).imag).mean())
