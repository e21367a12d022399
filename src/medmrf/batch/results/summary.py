"""`summary.csv`: a row for each case of every run into a folder, with the sizes that its masks have now."""

import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from medmrf.batch.results.records import LEDGER_FILE, Kind, Record, read_run
from medmrf.batch.results.reviews import Review, read_reviews, warn_of_unwritten
from medmrf.files.atomic import replacing_file
from medmrf.files.names import case_folder
from medmrf.files.spreadsheets import write_table
from medmrf.files.stored.outlines import corrected_sizes
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import digest_of, edited_files, read_json, read_record
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import map_in_threads

SUMMARY_FILE = "summary.csv"
LAST_COLUMNS = ("error", "edited", "source")


def write_run(out: Path, kind: Kind, records: Iterable[Record] = ()) -> None:
    """Add these cases to the ledger and to the summary. Call it within `locked(out)`."""
    latest = {case.id: case for case in records}
    _write(out, kind, [*(case for case in read_run(out)[1] if case.id not in latest), *latest.values()])
    if outdated := [
        name for name, review in read_reviews(out, latest.values()).items() if review.is_outdated
    ]:
        more = f" and {len(outdated) - 1} more" if outdated[1:] else ""
        logging.getLogger("medmrf").warning("The verdict on %s%s is now out of date.", outdated[0], more)


def follow_edits(out: Path, settled: Iterable[Record] = ()) -> None:
    """Bring the summary in line with masks that the user has corrected, in all cases but the `settled`."""
    kind, cases = read_run(out)
    if kind == "segment":
        skipped = {case.id for case in settled}
        now = list(map_in_threads(lambda c: c if c.id in skipped else _as_edited(out, c), cases))
        if [case.values for case in now] != [case.values for case in cases]:
            _write(out, kind, now)


def refresh_summary(out: Path, inputs: Iterable[Path] = ()) -> None:
    """Follow edits for a command that only reads results, unless a run is busy or the disk is read-only."""
    from medmrf.files.writing.locks import locked

    warn_of_unwritten(out)
    if (out / LEDGER_FILE).exists():
        with suppress(TimeoutError, InputError, PermissionError), locked(out, wait=False):
            Gate(inputs).check_not_input(out / SUMMARY_FILE)
            follow_edits(out)


def _as_edited(out: Path, case: Record) -> Record:
    folder = case_folder(out, case.id)
    if case.status == "failed" or not (stored := read_record(folder)):
        return case
    edited = edited_files(folder)
    values = {**case.values, **stored["values"], **corrected_sizes(folder, edited)}
    return replace(case, values=values, edited=edited or (case.edited if case.status == "kept" else ()))


def _write(out: Path, kind: Kind, cases: Sequence[Record]) -> None:
    written = read_json(out / LEDGER_FILE).get("summary")
    gate = Gate(recognises=lambda path: digest_of(path) == written)
    reviews = read_reviews(out, cases)
    judged = list(Review().cells) if reviews else []
    own = ["id", "status", *judged, *dict.fromkeys(name for case in cases for name in case.values)]
    names = (name for case in cases for name in case.columns)
    carried = {
        name: f"input_{name}" if name in (*own, *LAST_COLUMNS) else name for name in dict.fromkeys(names)
    }

    def row(case: Record) -> dict[str, Any]:
        first = {"id": case.id, "status": "done" if case.status == "reused" else case.status, **case.values}
        last = {"error": case.error, "edited": "; ".join(case.edited), "source": case.source}
        first |= reviews.get(case.id, Review()).cells if reviews else {}
        return first | {carried[name]: cell for name, cell in case.columns.items()} | last

    with gate.file(out / SUMMARY_FILE, set_aside=True) as partial:
        write_table(partial, map(row, cases), [*own, *carried.values(), *LAST_COLUMNS])
    rows = [[getattr(case, name) for name in Record.__slots__] for case in cases]
    with replacing_file(out / LEDGER_FILE) as partial:
        partial.write_text(
            json.dumps({"kind": kind, "summary": digest_of(out / SUMMARY_FILE), "cases": rows})
        )
