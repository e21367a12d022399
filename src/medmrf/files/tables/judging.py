"""Judging what a table's masks and label maps mean, across all of its cases."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from medmrf.files.annotations.truth_files import Painted
from medmrf.files.annotations.values.legends import Legend, Tally, find_grounds, judge_label_maps
from medmrf.files.names import distinct_names
from medmrf.files.tables.case_files import CaseFiles
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads

# A case's label map stands beside its masks under this name, which no structure has.
LABELS = ""


def judged(cases: Sequence[CaseFiles], progress: Progress = unwatched) -> tuple[list[CaseFiles], list[str]]:
    """Return the cases with the set's reading of their truth, and notes on where that is not literal.

    A file that cannot be read has no say, and fails when its own case is loaded.
    """
    columns: dict[str, dict[str, Tally]] = {}
    # Tables may be joined, so IDs can repeat.
    keys = distinct_names(case.id for case in cases)
    for done, tallies in enumerate(map_in_threads(_tallies, cases)):
        progress("Reading the truth", done + 1, len(cases))
        for name, tally in tallies.items():
            columns.setdefault(name, {})[keys[done]] = tally
    maps = columns.pop(LABELS, {})
    legends: dict[str, Legend] = {}
    notes: list[str] = []
    # Each table of a joined list may have given its own names.
    for naming in [
        case.naming for n, case in enumerate(cases) if n == 0 or case.naming != cases[n - 1].naming
    ]:
        own = {
            key: maps[key]
            for key, case in zip(keys, cases, strict=True)
            if key in maps and case.naming == naming
        }
        found, said = judge_label_maps(own, naming)
        legends |= found
        notes += said
    inverted = {name: find_grounds(tallies) for name, tallies in columns.items()}
    notes += [
        f"{len(grounds)} masks of {name} fill the image but for a hole, so the hole is {name}"
        for name, grounds in inverted.items()
        if grounds
    ]
    read = []
    for key, case in zip(keys, cases, strict=True):
        case = replace(case, inverted=tuple(name for name, grounds in inverted.items() if key in grounds))
        read.append(
            replace(case, labels_by_value=legends[key].labels, names_by_label=legends[key].names)
            if key in legends
            else case
        )
    return read, notes


def _tallies(case: CaseFiles) -> dict[str, Tally]:
    files: dict[str, Path] = {**case.masks, **({LABELS: case.labels} if case.labels else {})}
    tallies = {}
    for name, path in files.items():
        with suppress(InputError), case.opened(path) as file:
            if isinstance(file, Painted) and (name != LABELS or not file.drawing.is_blended):
                tallies[name] = file.tally(as_mask=name != LABELS)
    return tallies
