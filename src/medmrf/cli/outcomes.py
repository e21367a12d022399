"""Printing how a batch ended, and scores."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from medmrf.cli.conventions import EXIT_FAILED_CASES, print_table, say

if TYPE_CHECKING:
    from medmrf.batch.results.records import Record
    from medmrf.evaluation.scores import Scores

# More lines than this would push the tally off the screen; the tables on disk have them all.
MOST_LISTED = 10


def finish_batch(records: Sequence["Record"], out: Path) -> None:
    """Print the tally and the cases that need attention, and exit 1 if any failed."""
    _list(
        [f"{case.id} needs review: {case.values['review_reasons']}" for case in records if case.needs_review]
    )
    _list(
        [
            f"{case.id} was not redone, because you edited {', '.join(case.edited)}; "
            + (f"--unpin {case.id} redoes it" if case.edited == ("the pins",) else "--overwrite redoes it")
            for case in records
            if case.status == "kept"
        ]
    )
    _list([f"{case.id} failed: {case.error}" for case in records if case.status == "failed"])
    counts = Counter(case.status for case in records)
    tally = {
        "done": counts["done"],
        "already up to date": counts["reused"],
        "kept as edited": counts["kept"],
        "failed": counts["failed"],
        "to review": sum(case.needs_review for case in records),
    }
    counted = ", ".join(f"{number} {words}" for words, number in tally.items() if number)
    print(f"{counted}: {out / 'summary.csv'}")
    if counts["failed"]:
        sys.exit(EXIT_FAILED_CASES)


def print_scores(scores: "Scores") -> None:
    """Print each measure's mean, deviation and worst case, by structure."""
    from medmrf.evaluation.scores import shown

    summary, rows = scores.summary(), []
    for measure in scores.measures:
        title = shown(measure).title(scores.unit)
        for (structure, name), entry in summary.items():
            if name == measure:
                numbers = (_cell(measure, value) for value in (entry.mean, entry.deviation, entry.worst))
                rows.append([title, structure or "all", *numbers, entry.worst_case])
                title = ""
        if ("", measure) not in summary and sum(name == measure for _, name in summary) > 1:
            rows.append(["", "mean", _cell(measure, scores.mean(measure)), "", "", ""])
    print_table(["measure", "structure", "   mean", "   s.d.", "  worst", "worst case"], rows)
    print(f"Cases: {len(scores.cases)}, of which {len(scores.failed)} failed")


def print_case_scores(scores: "Scores") -> None:
    from medmrf.evaluation.scores import shown

    measures = scores.measures
    rows = [
        [case.id, structure or "all", *(_cell(name, case.values.get((structure, name))) for name in measures)]
        for case in scores.cases
        for structure in dict.fromkeys(structure for structure, _ in case.values)
    ]
    print_table(["case", "structure", *(shown(name).title(scores.unit) for name in measures)], rows)
    print()


def finish_scores(scores: "Scores") -> None:
    """Name what could not be scored, and exit 1 if any case failed."""
    from medmrf.evaluation.scores import shown

    if scores.unscored:
        say(f"Not scored, because no result holds them: {', '.join(scores.unscored)}")
    guided = Counter(measure for case in scores.cases for measure in case.not_independent)
    if guided:
        say(
            f"Not independent, because the truth guided the registration of {max(guided.values())} of "
            f"{len(scores.cases)} pairs: {', '.join(shown(measure).words for measure in guided)}"
        )
    _list([f"{case.id} counts as failed: {case.failure}" for case in scores.failed])
    if scores.failed:
        sys.exit(EXIT_FAILED_CASES)


def _cell(measure: str, value: float | None) -> str:
    from medmrf.evaluation.scores import shown

    return "" if value is None or math.isnan(value) else f"{value * shown(measure).factor:7.2f}"


def _list(lines: Sequence[str]) -> None:
    for line in lines[:MOST_LISTED]:
        say(line)
    if len(lines) > MOST_LISTED:
        say(f"... and {len(lines) - MOST_LISTED} more")
