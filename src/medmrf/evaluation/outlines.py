"""Scoring what a model found against the truth."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from medmrf.evaluation.boundaries import outline_distances
from medmrf.evaluation.pieces import PIECE_MEASURES, piece_scores
from medmrf.evaluation.scores import WHOLE_CASE, CaseScores, Scores
from medmrf.imaging.case import COLOUR_PREFIX, TRUE_VALUES, Case
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import map_in_threads
from medmrf.shapes.mesh import Mesh

# A contour needs this many points to enclose anything.
FEWEST_POLYGON_POINTS = 3
# The error that clinicians accept in a landmark, and that its challenges count.
NEAR_MM = 2.0


class Found(Protocol):
    """The part of an `Outline` that is scored. A `Case` has it too, and stored results have its names."""

    @property
    def landmarks(self) -> Any: ...
    @property
    def masks(self) -> Mapping[str, Any]: ...
    @property
    def label_values(self) -> Mapping[str, int]: ...


@dataclass(frozen=True)
class Vocabulary:
    """The structures that a set of results speaks of, and how the truth's are matched to them.

    `masked` have masks, and `curves` only landmarks. `label_values` holds the model's value for each
    structure that some label map of the truth uses: a map without that value says that it is absent.
    `free` have no stable shape, and are scored by piece too.
    """

    masked: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()
    label_values: Mapping[str, int] = field(default_factory=dict)
    free: frozenset[str] = frozenset()

    @classmethod
    def of(cls, results: Iterable[Found]) -> Self:
        masked: dict[str, None] = {}
        marked: dict[str, None] = {}
        label_values: dict[str, int] = {}
        free: set[str] = set()
        for found in results:
            free |= {name for name, kind in getattr(found, "kinds", {}).items() if kind == "free"}
            masked |= dict.fromkeys(found.masks)
            marked |= dict.fromkeys(found.landmarks)
            label_values |= found.label_values
        return cls(
            tuple(masked), tuple(name for name in marked if name not in masked), label_values, frozenset(free)
        )

    def knows(self, structure: str) -> bool:
        """Tell whether a structure can be scored. With no result at all, each one has failed."""
        return structure in self.masked + self.curves or not self.masked + self.curves

    def own_name(self, structure: str, value: int | None = None) -> str:
        """Return the results' name for a structure of the truth: by name in any letter case, or by value."""
        known = self.masked + self.curves
        by_name = [name for name in known if name.casefold() == structure.casefold()]
        # Colours are numbered within their own set, so their values say nothing of another's.
        is_colour = structure.startswith(COLOUR_PREFIX)
        by_value = [name for name, own in self.label_values.items() if own == value and not is_colour]
        fitting = by_value + by_name if structure == f"label_{value}" else by_name + by_value
        return fitting[0] if fitting else structure

    def _own_names(self, label_values: Mapping[str, int]) -> dict[str, str]:
        """Plain masks match whether they hold 1 or 255."""
        values = [*label_values.values(), *self.label_values.values()]
        if len(label_values) == len(self.label_values) == 1 and set(values) <= set(TRUE_VALUES):
            return dict(zip(label_values, self.label_values, strict=True))
        return {name: self.own_name(name, value) for name, value in label_values.items()}

    def labelled_in(self, truths: Iterable[Mapping[str, int]]) -> Self:
        """Keep the label values that the truth's label maps use."""
        used = {name for label_values in truths for name in self._own_names(label_values).values()}
        return replace(self, label_values={n: v for n, v in self.label_values.items() if n in used})

    def translate(self, truth: Case) -> Case:
        """Return the truth under the results' names, with a mask for each closed contour."""
        from medmrf.shapes.raster import fill

        shape = truth.image.grid.shape
        names = self._own_names(truth.label_values)
        masks = {names.get(name) or self.own_name(name): mask for name, mask in truth.masks.items()}
        landmarks = {self.own_name(name): points for name, points in truth.landmarks.items()}
        if truth.label_values:
            masks |= {name: np.zeros(shape, bool) for name in self.label_values if name not in masks}
        for name, points in landmarks.items():
            is_polygon = len(shape) == 2 and len(points) >= FEWEST_POLYGON_POINTS and name not in self.curves
            if is_polygon and name not in masks:
                masks[name] = fill(Mesh.polygon(points), shape)
        return replace(truth, masks=masks, landmarks=landmarks)


def evaluate(results: Sequence[Found | None], cases: Sequence[Case]) -> Scores:
    """Score each outline against its case.

    Parameters
    ----------
    results : sequence of Outline or None
        What a model found. None stands for a case that failed, which gets the worst scores.
    cases : sequence of Case
        The truth, in the same order. Structures are matched by name, or else by label value.

    Returns
    -------
    Scores

    Examples
    --------
    >>> image = medmrf.Image.from_array(np.zeros((2, 2)))
    >>> found, truth = (medmrf.Case(image, masks={"a": [[1, 0], [0, value]]}) for value in (0, 1))
    >>> medmrf.evaluate([found], [truth]).mean("jaccard")
    0.5
    """
    if len(results) != len(cases):
        raise InputError(f"there are {len(results)} outlines for {len(cases)} cases")
    vocabulary = Vocabulary.of(found for found in results if found is not None).labelled_in(
        case.label_values for case in cases
    )
    scored = map_in_threads(lambda n: score_case(results[n], cases[n], vocabulary), range(len(cases)))
    return collect(scored, vocabulary)


def collect(scored: Iterable[tuple[CaseScores, Sequence[str]]], vocabulary: Vocabulary) -> Scores:
    """Gather what `score_case` returned, and refuse truth that shares nothing with the results."""
    scored = list(scored)
    unscored = dict.fromkeys(name for _, names in scored for name in names)
    if not any(case.values or case.failure for case, _ in scored):
        raise InputError(
            f"nothing can be scored: the results hold {', '.join(vocabulary.masked + vocabulary.curves)}, "
            f"and the truth holds {', '.join(unscored) or 'no landmarks, labels or masks'}"
        )
    return Scores.of((case for case, _ in scored), unscored)


def score_case(
    found: Found | None, truth: Case, vocabulary: Vocabulary, failure: str = "no result"
) -> tuple[CaseScores, list[str]]:
    """Return one case's scores, and the structures of its truth that the results do not know."""
    truth, grid = vocabulary.translate(truth), truth.image.grid
    structures = dict.fromkeys([*truth.masks, *truth.landmarks])
    values: dict[tuple[str, str], float] = {}
    wrong = np.zeros(grid.shape, bool)
    labelled = np.True_ if truth.ignored is None else ~truth.ignored
    for name in filter(vocabulary.knows, structures):
        scores = {}
        if name in truth.masks and name not in vocabulary.curves:
            mask, true_mask = None if found is None else found.masks.get(name), truth.masks[name] & labelled
            if mask is not None and mask.shape != grid.shape:
                raise InputError(f"case {truth.id}: {name} was found on {mask.shape}, not on {grid.shape}")
            mask = None if mask is None else mask & labelled
            scores = _mask_scores(mask, true_mask, grid, by_piece=name in vocabulary.free)
            wrong |= true_mask if mask is None else mask != true_mask
        if name in truth.landmarks:
            scores |= _landmark_scores(
                None if found is None else found.landmarks.get(name, ()), truth.landmarks[name], grid
            )
        values |= {(name, measure): value for measure, value in scores.items()}
    if any(measure == "dice" for _, measure in values):
        share = np.count_nonzero(wrong) / (int(np.broadcast_to(labelled, grid.shape).sum()) or 1)
        values[WHOLE_CASE, "pixel_error"] = 1.0 if found is None else float(share)
    case = CaseScores(truth.id, values, "mm" if grid.has_spacing else "px", failure if found is None else "")
    return case, [name for name in structures if not vocabulary.knows(name)]


def _mask_scores(found: Bools | None, truth: Bools, grid: Grid, by_piece: bool) -> dict[str, float]:
    if found is None or not (found.any() and truth.any()):
        # With no outline on one side, the distance is the longest that the image allows.
        is_right = found is not None and found.any() == truth.any()
        overlaps = dict.fromkeys(("dice", "jaccard", *(PIECE_MEASURES if by_piece else ())), float(is_right))
        return overlaps | dict.fromkeys(("contour_distance", "hd95"), 0.0 if is_right else _diagonal(grid))
    shared, total = np.count_nonzero(found & truth), np.count_nonzero(found) + np.count_nonzero(truth)
    overlaps = {"dice": float(2 * shared / total), "jaccard": float(shared / (total - shared))}
    return overlaps | (piece_scores(found, truth) if by_piece else {}) | outline_distances(found, truth, grid)


def _landmark_scores(found: Floats | tuple[()] | None, truth: Floats, grid: Grid) -> dict[str, float]:
    if found is None:
        errors = np.array([_diagonal(grid)])
    elif len(found) == len(truth):
        errors = np.linalg.norm(grid.to_world(found) - grid.to_world(truth), axis=1)
    else:  # Points that a model drew from masks differ in number, and correspond to none of the truth.
        return {}
    near = {"within_2mm": float(np.mean(errors <= NEAR_MM))} if grid.has_spacing else {}
    return {"landmark_error": float(errors.mean()), **near}


def _diagonal(grid: Grid) -> float:
    return math.hypot(*(grid.spacing * grid.shape))
