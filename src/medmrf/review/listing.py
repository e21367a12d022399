"""A run's cases as the viewer lists them: worst first, each with the reason."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from medmrf.batch.results.records import Record, pair_values, read_run, record_of
from medmrf.batch.results.reviews import Review, review_of, reviewed, revision_of
from medmrf.batch.results.scores import saved_scores
from medmrf.evaluation.scores import OVERLAPS, shown
from medmrf.files.overlays.colours import COLOURS
from medmrf.files.writing.provenance import read_json, read_record
from medmrf.runtime.arrays import median_and_deviation
from medmrf.runtime.errors import InputError

# The scores in the list. The first that every case has decides which are worst.
LISTED_SCORES = {
    "segment": ("dice", "contour_distance", "landmark_error"),
    "register": ("landmark_error", "dice"),
}
SIZE = re.compile(r"(.+)_(ml|mm2|px|voxels)")
# A size is unusual this many robust deviations from the cohort's median, after Iglewicz and Hoaglin.
UNUSUAL_DEVIATIONS = 3.5
FEWEST_TO_COMPARE = 8


class Column(NamedTuple):
    key: str
    title: str
    factor: int = 1
    low_is_bad: bool = False


LISTED_VALUES = (
    Column("confidence", "confidence %", 100, True),
    Column("uncertainty", "uncertainty"),
    Column("jacobian_min", "least Jacobian", 1, True),
    Column("seconds", "seconds"),
)


def key_of(case_id: str) -> str:
    """Return a name for a case that is safe in any address or file name."""
    return hashlib.sha256(ascii(case_id).encode()).hexdigest()[:16]


@dataclass
class Listing:
    """`records` go by key, and the rest by ID. `kind` is "segment" for outlines, and "register" for pairs."""

    out: Path
    kind: str
    records: dict[str, Record]
    histories: dict[str, dict[str, Any]]
    scores: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, out: Path) -> "Listing":
        if "jacobian" in (result := read_json(out / "result.json")):
            stored = read_record(out)
            kind, records = (
                "register",
                [record_of("", stored) if stored else Record("", "done", "", pair_values(result))],
            )
        elif (stored := read_record(out)).get("kind") == "motion":
            reasons = {"review_reasons": "; ".join(stored["values"]["review_reasons"])}
            kind, records = "register", [record_of("", stored | {"values": stored["values"] | reasons})]
        else:
            found, records = read_run(out) if out.is_dir() else (None, [])
            if found is None:
                raise InputError(
                    f"{out}: it holds no results of `segment`, `register`, `template` or `motion`"
                )
            kind = "segment" if found == "segment" else "register"
        return cls(
            out, kind, {key_of(r.id): r for r in records}, reviewed(out, records), saved_scores(out, records)
        )

    def __post_init__(self) -> None:
        sizes: dict[str, list[float]] = {}
        for record in self.records.values():
            for name, value in record.values.items():
                if isinstance(value, float) and self.kind == "segment" and SIZE.fullmatch(name):
                    sizes.setdefault(name, []).append(value)
        self.usual_sizes = {name: _centre_and_spread(values) for name, values in sizes.items()}

    @property
    def title(self) -> str:
        """Only the name that the user typed may stand on the page, and not that of a link's target."""
        return self.out.name if self.out.name.strip(".") else "results"

    def review(self, record: Record) -> Review:
        return (
            review_of(self.out, record, self.histories[record.id])
            if record.id in self.histories
            else Review()
        )

    def entry(self, key: str, *, with_scores: bool = True) -> dict[str, Any]:
        record = self.records[key]
        review, scores = self.review(record), self.scores.get(record.id, {})
        reasons = [reason for reason in record.values.get("review_reasons", "").split("; ") if reason]
        names = (*(column.key for column in LISTED_VALUES), *self.usual_sizes)
        values = {name: record.values.get(name) for name in names}
        values |= {name: _case_score(scores, name) for name in LISTED_SCORES[self.kind]}
        return {
            "key": key,
            "id": record.id or self.title,
            "revision": revision_of(self.out, record, self.histories.get(record.id, {})),
            "error": record.error,
            "reasons": reasons,
            "why": record.error or "; ".join(reasons or self.unusual(record)) or _weakest(record, scores),
            "values": {
                name: value for name, value in values.items() if value is not None and not record.error
            },
            "columns": record.columns,
            "edited": record.edited,
            "verdict": review.verdict,
            "note": review.note,
            "isOutdated": review.is_outdated,
            "isCorrected": review.is_corrected,
        } | ({"scores": scores} if with_scores else {})

    def deviations(self, record: Record) -> dict[str, float]:
        """Return how far each size lies from the cohort's median, in robust deviations."""
        sizes = ((name, record.values.get(name), *usual) for name, usual in self.usual_sizes.items())
        return {name: (size - centre) / spread for name, size, centre, spread in sizes if size is not None}

    def unusual(self, record: Record) -> list[str]:
        return [
            f"{name.rpartition('_')[0]} is unusually {'large' if excess > 0 else 'small'}"
            for name, excess in self.deviations(record).items()
            if abs(excess) > UNUSUAL_DEVIATIONS
        ]

    def study(self) -> dict[str, Any]:
        """Return all that the page needs before a case is chosen."""
        entries = [self.entry(key, with_scores=False) for key in self.records]
        unit = " and ".join(sorted({case["unit"] for case in self.scores.values() if case["unit"]}))
        scored = [
            Column(n, shown(n).title(unit), shown(n).factor, n in OVERLAPS) for n in LISTED_SCORES[self.kind]
        ]
        sizes = [
            Column(name, SIZE.sub(r"\1, \2", name).replace(", mm2", ", mm²")) for name in self.usual_sizes
        ]
        present = {name for entry in entries for name in entry["values"]}
        columns = [column for column in (*scored, *LISTED_VALUES, *sizes) if column.key in present]
        parts = (
            part for case in self.scores.values() for part in (case, *case.get("structures", {}).values())
        )
        measures = {name: None for part in parts for name, value in part.items() if isinstance(value, float)}
        return {
            "kind": self.kind,
            "title": self.title,
            "columns": [column._asdict() | {"isSize": column in sizes} for column in columns],
            "cases": _worst_first(entries, columns, scored),
            "colours": COLOURS,
            "measures": {name: [shown(name).title(unit), shown(name).factor] for name in measures},
            "notices": [],
        }


def _centre_and_spread(values: Sequence[float]) -> tuple[float, float]:
    centre, spread = median_and_deviation(values)
    return centre, spread if spread and len(values) >= FEWEST_TO_COMPARE else math.inf


def _case_score(scores: Mapping[str, Any], measure: str) -> float | None:
    """Return a measure of the whole case, or its mean over the structures."""
    parts = [scores, *scores.get("structures", {}).values()]
    values = [part[measure] for part in parts if part.get(measure) is not None]
    return sum(values) / len(values) if values else None


def _weakest(record: Record, scores: Mapping[str, Any]) -> str:
    """Name the structure that scored worst, or that is expected to."""
    dice = {
        name: own["dice"] for name, own in scores.get("structures", {}).items() if own.get("dice") is not None
    }
    if dice:
        return f"{min(dice, key=dice.__getitem__)}: Dice {min(dice.values()):.0%}"
    suffix = "_expected_dice"
    expected = {
        n.removesuffix(suffix): v for n, v in record.values.items() if n.endswith(suffix) and v is not None
    }
    return f"least sure of {min(expected, key=expected.__getitem__)}" if expected else ""


def _worst_first(
    entries: list[dict[str, Any]], columns: Sequence[Column], scored: Sequence[Column]
) -> list[dict[str, Any]]:
    """Put failures first. Then go by the truth where all cases have it, else by flags and confidence."""
    finished = [entry for entry in entries if not entry["error"]]
    column = next((c for c in columns if all(c.key in entry["values"] for entry in finished)), None)

    def rank(entry: Mapping[str, Any]) -> tuple[bool, float]:
        if entry["error"] or column is None:
            return not entry["error"], -math.inf
        value = entry["values"][column.key]
        return column in scored or not entry["reasons"], value if column.low_is_bad else -value

    return sorted(entries, key=rank)
