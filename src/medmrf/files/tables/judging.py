"""Judging what a table's masks and label maps mean, across all of its cases."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from medmrf.files.annotations.truth_files import Painted
from medmrf.files.annotations.values.legends import Tally, find_grounds, judge_label_maps
from medmrf.files.names import distinct_names
from medmrf.files.tables.case_files import CaseFiles
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_with_progress


def judged(cases: Sequence[CaseFiles], progress: Progress = unwatched) -> tuple[list[CaseFiles], list[str]]:
    """Return the cases with the set's reading of their truth, and notes on where that is not literal.

    A file that cannot be read has no say, and fails when its own case is loaded.
    """
    # Tables may be joined, so IDs can repeat, and each table may have given its own names.
    by_key = dict(zip(distinct_names(case.id for case in cases), cases, strict=True))
    maps: dict[str, dict[str, Tally]] = {}
    masks: dict[str, dict[str, Tally]] = {}
    for key, tallies in zip(
        by_key, map_with_progress(_tallies, cases, "Reading the truth", progress), strict=True
    ):
        by_key[key] = replace(by_key[key], inverted=())
        for name, tally in tallies.items():
            group = masks.setdefault(name, {}) if name else maps.setdefault(repr(by_key[key].naming), {})
            group[key] = tally
    notes = []
    for tallies in maps.values():
        legends, said = judge_label_maps(tallies, by_key[next(iter(tallies))].naming)
        notes += said
        for key, legend in legends.items():
            by_key[key] = replace(by_key[key], labels_by_value=legend.labels, names_by_label=legend.names)
    for name, tallies in masks.items():
        if grounds := find_grounds(tallies):
            notes.append(
                f"{len(grounds)} masks of {name} fill the image but for a hole, so the hole is {name}"
            )
        for key in grounds:
            by_key[key] = replace(by_key[key], inverted=(*(by_key[key].inverted or ()), name))
    return list(by_key.values()), notes


def _tallies(case: CaseFiles) -> dict[str, Tally]:
    """Tally each mask under its name, and the label map under none."""
    tallies = {}
    for name, path in {**case.masks, **({"": case.labels} if case.labels else {})}.items():
        with suppress(InputError), case.opened(path) as file:
            if isinstance(file, Painted) and (name or not file.drawing.is_blended):
                tallies[name] = file.tally(as_mask=bool(name))
    return tallies
