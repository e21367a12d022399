"""Keeping saved scores in step with cases that were redone or corrected after `evaluate`."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from medmrf.batch.results.recipes import bases_of
from medmrf.batch.results.records import read_run
from medmrf.batch.results.rows import files_named, rebuilt
from medmrf.batch.results.scores import SCORES_FILE, saved_scores
from medmrf.batch.scoring import is_saved_scores, read_truth_rows, save_scores, score_rows
from medmrf.evaluation.scores import WHOLE_CASE, CaseScores, Scores
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import read_json
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import unwatched


def scored_table(out: Path) -> tuple[Path, Sequence[Any]] | None:
    """Return the table that `evaluate` was last given, and its rows, if it can still be found."""
    saved = read_json(out / SCORES_FILE)
    for base in bases_of(out) if saved.get("recipe") else ():
        given = rebuilt(saved["recipe"], base)
        with suppress(InputError):
            rows = read_truth_rows(**given)
            if {row.id for row in rows} >= set(saved["runs"]):
                return given["table"], rows
    return None


def refresh_scores(out: Path) -> None:
    """Score again the cases whose results have changed, against the same table."""
    saved = read_json(out / SCORES_FILE)
    records = read_run(out)[1] if saved else []
    stale = ({record.id for record in records} & set(saved.get("runs", ()))) - set(saved_scores(out, records))
    if not stale:
        return
    try:
        if not (found := scored_table(out)):
            raise InputError("Its table is not where it was; run `medmrf evaluate` again.")
        table, rows = found
        fresh = score_rows(out, rows, records, unwatched, only=stale).cases
        guided = saved.get("not_independent", {})
        cases = {case["id"]: _case_scores(case, guided.get(case["id"], ())) for case in saved["cases"]}
        cases |= {case.id: case for case in fresh}
        gate = Gate(files_named(table, rows), recognises=is_saved_scores)
        save_scores(out, Scores.of(cases.values(), saved["unscored"]), gate, saved["recipe"])
    except InputError as error:
        logging.getLogger("medmrf").warning("%s is out of date. %s", out / SCORES_FILE, error)


def _case_scores(saved: Mapping[str, Any], guided: Sequence[str]) -> CaseScores:
    parts = {WHOLE_CASE: saved, **saved.get("structures", {})}
    values = {
        (structure, measure): math.inf if value is None else value
        for structure, part in parts.items()
        for measure, value in part.items()
        if measure not in ("id", "failure", "unit", "structures")
    }
    return CaseScores(saved["id"], values, saved["unit"], saved["failure"] or "", tuple(guided))
