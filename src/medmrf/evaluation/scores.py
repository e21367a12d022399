"""The scores of a set of cases, and their summary. A failed case gets the worst score, and stays in."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

# The "structure" under which stand the measures of a whole case.
WHOLE_CASE = ""

OVERLAPS = frozenset(
    {"dice", "jaccard", "dice_before", "piece_dice", "piece_f1", "centreline_dice", "within_2mm"}
)
ERROR_SHARES = frozenset({"pixel_error", "folded_share"})
TITLES = {
    "dice": "Dice",
    "dice_before": "Dice before",
    "jaccard": "Jaccard",
    "piece_dice": "Dice by piece",
    "piece_f1": "F1 by piece",
    "centreline_dice": "centreline Dice",
    "within_2mm": "within 2 mm",
    "hd95": "HD95",
    "folded_share": "folded",
    "log_jacobian_sd": "s.d. of log Jacobian",
    "landmark_error_max": "largest landmark error",
}


class Shown(NamedTuple):
    """How people read a measure: shares as percentages, and distances in their unit."""

    words: str
    factor: int
    has_unit: bool = True

    def title(self, unit: str) -> str:
        return f"{self.words} {'%' if self.factor == 100 else unit * self.has_unit}".strip()


def shown(measure: str) -> Shown:
    factor = 100 if measure in OVERLAPS | ERROR_SHARES else 1
    return Shown(TITLES.get(measure, measure.replace("_", " ")), factor, measure != "log_jacobian_sd")


def worst_possible(measure: str) -> float:
    return 0.0 if measure in OVERLAPS else 1.0 if measure in ERROR_SHARES else math.inf


@dataclass(frozen=True)
class CaseScores:
    """`values[structure, measure]` for one case. Distances are in `unit`; `failure` says what went wrong.

    The measures that are `not_independent` rest on truth that also steered the result.
    """

    id: str
    values: Mapping[tuple[str, str], float] = field(default_factory=dict)
    unit: str = ""
    failure: str = ""
    not_independent: tuple[str, ...] = ()


class Summary(NamedTuple):
    mean: float
    deviation: float
    worst: float
    worst_case: str
    cases: int


@dataclass(frozen=True)
class Scores:
    """Each case's scores, and their summary.

    The measures are `dice`, `jaccard`, `contour_distance`, `hd95`, `landmark_error`, `within_2mm` and
    `pixel_error`, and for free structures `piece_dice`, `piece_f1` and `centreline_dice`. Overlaps and shares
    run from 0 to 1. A measure of the whole case stands under the structure `""`.

    Parameters
    ----------
    cases : tuple of CaseScores
        Each has `id`, `values[structure, measure]`, `unit`, `failure`, and the measures that are
        `not_independent` because their truth guided a registration.
    unscored : tuple of str
        The structures that have truth, but that no result holds.
    """

    cases: tuple[CaseScores, ...]
    unscored: tuple[str, ...] = ()

    @classmethod
    def of(cls, cases: Iterable[CaseScores], unscored: Iterable[str] = ()) -> Self:
        """Collect scores, giving the failed cases the measures that the others have.

        Parameters
        ----------
        cases : iterable of CaseScores
            Each case's own.
        unscored : iterable of str
            The structures that no result holds.

        Returns
        -------
        Scores
        """
        cases = tuple(cases)
        measured = dict.fromkeys(key for case in cases if not case.failure for key in case.values)

        def completed(case: CaseScores) -> CaseScores:
            if not case.failure or not measured:
                return case
            if not case.values:  # Not even the truth could be read.
                return replace(case, values={key: worst_possible(key[1]) for key in measured})
            structures = {structure for structure, _ in measured}
            kept = (key for key in case.values if key in measured or key[0] not in structures)
            return replace(case, values={key: case.values[key] for key in kept})

        return cls(tuple(map(completed, cases)), tuple(unscored))

    @property
    def failed(self) -> tuple[CaseScores, ...]:
        """The cases that have a `failure`."""
        return tuple(case for case in self.cases if case.failure)

    @property
    def unit(self) -> str:
        return " and ".join(sorted({case.unit for case in self.cases if case.unit}))

    @property
    def measures(self) -> list[str]:
        return list(dict.fromkeys(measure for case in self.cases for _, measure in case.values))

    def only(self, measures: Collection[str]) -> Self:
        def narrowed(case: CaseScores) -> CaseScores:
            return replace(
                case, values={key: value for key, value in case.values.items() if key[1] in measures}
            )

        return replace(self, cases=tuple(map(narrowed, self.cases)))

    def summary(self) -> dict[tuple[str, str], Summary]:
        """Summarise each measure over the cases that have truth for it.

        Returns
        -------
        dict
            Under (structure, measure): `mean`, `deviation`, `worst`, `worst_case` and the number of `cases`.
        """
        columns: dict[tuple[str, str], list[tuple[float, str]]] = {}
        for case in self.cases:
            for key, value in case.values.items():
                columns.setdefault(key, []).append((value, case.id))
        return {key: _summarise(key[1], column) for key, column in columns.items()}

    def mean(self, measure: str, structure: str | None = None) -> float:
        """Average a measure over the cases.

        Parameters
        ----------
        measure : str
            Such as `dice`.
        structure : str, optional
            One structure. By default, the mean of all structures' means.

        Returns
        -------
        float
        """
        summary = self.summary()
        if structure is not None or (WHOLE_CASE, measure) in summary:
            return summary[structure or WHOLE_CASE, measure].mean
        return float(np.mean([entry.mean for (_, name), entry in summary.items() if name == measure]))

    def as_dict(self) -> dict[str, Any]:
        """Lay everything out as `medmrf evaluate --json` prints it.

        Returns
        -------
        dict
        """
        return {
            "unit": self.unit,
            "failed": [case.id for case in self.failed],
            "unscored": list(self.unscored),
            "not_independent": {case.id: case.not_independent for case in self.cases if case.not_independent},
            "means": {measure: self.mean(measure) for measure in self.measures},
            "summary": _nested({key: entry._asdict() for key, entry in self.summary().items()}),
            "cases": [
                {"id": case.id, "failure": case.failure or None, "unit": case.unit, **_nested(case.values)}
                for case in self.cases
            ],
        }


def _summarise(measure: str, column: list[tuple[float, str]]) -> Summary:
    values = np.array([value for value, _ in column], float)
    worst = int(values.argmin() if measure in OVERLAPS else values.argmax())
    spread = float(values.std(ddof=1)) if len(values) > 1 and np.isfinite(values).all() else math.nan
    return Summary(float(values.mean()), spread, *column[worst], len(values))


def _nested(values: Mapping[tuple[str, str], Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for (structure, measure), value in values.items():
        if structure == WHOLE_CASE:
            nested[measure] = value
        else:
            nested.setdefault("structures", {}).setdefault(structure, {})[measure] = value
    return nested
