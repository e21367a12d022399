"""Scoring what a model found against the truth."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from medmrf.evaluation.boundaries import outline_distances
from medmrf.evaluation.scores import WHOLE_CASE, CaseScores, Scores
from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import map_in_threads
from medmrf.shapes.mesh import Mesh

# A contour needs this many points to enclose anything.
FEWEST_POLYGON_POINTS = 3


class Found(Protocol):
    """The part of an `Outline` that is scored. A `Case` has it too."""

    @property
    def landmarks(self) -> Mapping[str, Floats]: ...
    @property
    def masks(self) -> Mapping[str, Bools]: ...
    @property
    def label_values(self) -> Mapping[str, int]: ...


class Named(Protocol):
    """The names of what a result holds."""

    @property
    def landmarks(self) -> Iterable[str]: ...
    @property
    def masks(self) -> Iterable[str]: ...
    @property
    def label_values(self) -> Mapping[str, int]: ...


@dataclass(frozen=True)
class Vocabulary:
    """The structures that a set of results speaks of, and how the truth's are matched to them.

    `masked` have masks, and `curves` only landmarks. `label_values` holds the model's value for each
    structure that some label map of the truth uses: a map without that value says that it is absent.
    """

    masked: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()
    label_values: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, results: Iterable[Named]) -> Self:
        masked: dict[str, None] = {}
        marked: dict[str, None] = {}
        label_values: dict[str, int] = {}
        for found in results:
            masked |= dict.fromkeys(found.masks)
            marked |= dict.fromkeys(found.landmarks)
            label_values |= found.label_values
        return cls(tuple(masked), tuple(name for name in marked if name not in masked), label_values)

    def knows(self, structure: str) -> bool:
        """Tell whether a structure can be scored. With no result at all, each one has failed."""
        return structure in self.masked + self.curves or not self.masked + self.curves

    def own_name(self, structure: str, value: int | None = None) -> str:
        """Return the results' name for a structure of the truth: by name in any letter case, or by value."""
        known = self.masked + self.curves
        by_name = [name for name in known if name.casefold() == structure.casefold()]
        by_value = [name for name, own in self.label_values.items() if own == value]
        return next(
            iter(by_value + by_name if structure == f"label_{value}" else by_name + by_value), structure
        )

    def labelled_in(self, truths: Iterable[Case]) -> Self:
        """Keep the label values that the truth uses, reading no further than it takes to tell."""
        unused = set(self.label_values)
        for truth in truths if unused else ():
            unused -= {self.own_name(name, value) for name, value in truth.label_values.items()}
            if not unused:
                break
        return replace(self, label_values={n: v for n, v in self.label_values.items() if n not in unused})

    def translate(self, truth: Case) -> Case:
        """Return the truth under the results' names, with a mask for each closed contour."""
        from medmrf.shapes.raster import fill

        shape = truth.image.grid.shape
        masks = {
            self.own_name(name, truth.label_values.get(name)): mask for name, mask in truth.masks.items()
        }
        landmarks = {self.own_name(name): points for name, points in truth.landmarks.items()}
        if truth.label_values:
            masks |= {name: np.zeros(shape, bool) for name in self.label_values if name not in masks}
        for name, points in landmarks.items():
            is_polygon = len(shape) == 2 and len(points) >= FEWEST_POLYGON_POINTS and name not in self.curves
            if is_polygon and name not in masks:
                masks[name] = fill(Mesh.polygon(points), shape)
        return replace(truth, masks=masks, landmarks=landmarks)


def evaluate(results: Sequence[Found | None], cases: Sequence[Case]) -> Scores:
    """Score each outline against its case. None stands for a case that failed."""
    if len(results) != len(cases):
        raise InputError(f"there are {len(results)} outlines for {len(cases)} cases")
    vocabulary = Vocabulary.of(found for found in results if found is not None).labelled_in(cases)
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
    for name in filter(vocabulary.knows, structures):
        if name in truth.masks and name not in vocabulary.curves:
            mask = None if found is None else found.masks.get(name)
            if mask is not None and mask.shape != grid.shape:
                raise InputError(f"case {truth.id}: {name} was found on {mask.shape}, not on {grid.shape}")
            scores = _mask_scores(mask, truth.masks[name], grid)
            values |= {(name, measure): value for measure, value in scores.items()}
            wrong |= truth.masks[name] if mask is None else mask != truth.masks[name]
        if name in truth.landmarks:
            if found is None:
                values[name, "landmark_error"] = _diagonal(grid)
            # Points that a model drew from masks differ in number, and correspond to none of the truth.
            elif len(found.landmarks.get(name, ())) == len(truth.landmarks[name]):
                offsets = grid.to_world(found.landmarks[name]) - grid.to_world(truth.landmarks[name])
                values[name, "landmark_error"] = float(np.linalg.norm(offsets, axis=1).mean())
    if any(measure == "dice" for _, measure in values):
        values[WHOLE_CASE, "pixel_error"] = 1.0 if found is None else float(wrong.mean())
    case = CaseScores(truth.id, values, "mm" if grid.has_spacing else "px", failure if found is None else "")
    return case, [name for name in structures if not vocabulary.knows(name)]


def _mask_scores(found: Bools | None, truth: Bools, grid: Grid) -> dict[str, float]:
    if found is None or found.any() != truth.any():
        # With no outline on one side, the distance is the longest that the image allows.
        dice, jaccard, distances = 0.0, 0.0, (_diagonal(grid), _diagonal(grid))
    elif not truth.any():
        dice, jaccard, distances = 1.0, 1.0, (0.0, 0.0)
    else:
        shared, total = np.count_nonzero(found & truth), np.count_nonzero(found) + np.count_nonzero(truth)
        dice, jaccard = float(2 * shared / total), float(shared / (total - shared))
        distances = outline_distances(found, truth, grid)
    return {"dice": dice, "jaccard": jaccard, "contour_distance": distances[0], "hd95": distances[1]}


def _diagonal(grid: Grid) -> float:
    return math.hypot(*(grid.spacing * grid.shape))
