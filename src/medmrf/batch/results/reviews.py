"""What a person has decided about a run's cases: verdicts, and which corrections hold.

They lie in `OUT/review/cases/ID/`, outside the cases' own folders, so that no later run can replace them.
"""

import json
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medmrf.batch.results.records import Record
from medmrf.files.atomic import replacing_file
from medmrf.files.names import case_folder, safe_name
from medmrf.files.writing.provenance import digest_of, digest_of_values, read_json, read_record

REVIEW_FOLDER = "review"
CASES_FOLDER = f"{REVIEW_FOLDER}/cases"
VERDICT_FILE, HISTORY_FILE = "verdict.json", "history.json"
VERDICTS = ("accepted", "rejected")
OUTDATED = "out of date"


@dataclass(frozen=True)
class Review:
    """A verdict `is_outdated` when the result is no longer the one that was judged."""

    verdict: str = ""
    note: str = ""
    is_outdated: bool = False
    is_corrected: bool = False

    @property
    def cells(self) -> dict[str, Any]:
        verdict = OUTDATED if self.is_outdated else self.verdict
        return {"verdict": verdict, "verdict_note": self.note, "corrected": self.is_corrected}


def folders_of(out: Path, case_id: str) -> tuple[Path, Path]:
    """Return the folders of a case's result and of its review. A lone result has no ID."""
    if not case_id:
        return out, out / REVIEW_FOLDER
    return case_folder(out, case_id), out / CASES_FOLDER / safe_name(case_id)


def read_history(out: Path, case_id: str) -> dict[str, Any]:
    """Return a case's steps of correction, or nothing if it has been redone since.

    Its `head` names the step that gives the result, and is empty for the model's own.
    """
    folder, kept = folders_of(out, case_id)
    history = read_json(kept / HISTORY_FILE)
    return history if history and history.get("run") == read_record(folder).get("run") else {}


def revision_of(out: Path, record: Record, history: Mapping[str, Any]) -> str:
    """Return what changes whenever a case's result does: by a run, by a correction or in another program."""
    head = history.get("head", "")
    files = {name: folders_of(out, record.id)[0] / name for name in record.edited}
    edited = {name: digest_of(path) for name, path in files.items() if path.is_file()}
    unabsorbed = edited.items() - (history["absorbed"].items() if head else set())
    return digest_of_values(record.version, head, sorted(unabsorbed))[:16]


def review_of(out: Path, record: Record, history: Mapping[str, Any]) -> Review:
    stored = read_json(folders_of(out, record.id)[1] / VERDICT_FILE)
    verdict = stored.get("verdict", "")
    is_outdated = bool(verdict) and stored.get("revision") != revision_of(out, record, history)
    return Review(verdict, stored.get("note", ""), is_outdated, bool(history.get("head")))


def reviewed(out: Path, records: Iterable[Record]) -> dict[str, dict[str, Any]]:
    """Return the history of each case that anyone has judged or corrected."""
    names = {folder.name for folder in (out / CASES_FOLDER).glob("*")}
    return {
        r.id: read_history(out, r.id) for r in records if not r.id or (names and safe_name(r.id) in names)
    }


def read_reviews(out: Path, records: Iterable[Record]) -> dict[str, Review]:
    by_id = {record.id: record for record in records}
    return {name: review_of(out, by_id[name], own) for name, own in reviewed(out, by_id.values()).items()}


def warn_of_unwritten(out: Path) -> None:
    """A kill can come between a correction and the writing of its masks."""
    for path in sorted((out / CASES_FOLDER).glob(f"*/{HISTORY_FILE}")):
        if not read_history(out, path.parent.name).get("is_written", True):
            line = "The last corrections of %s are not yet in its files; `medmrf review %s` writes them."
            logging.getLogger("medmrf").warning(line, path.parent.name, out)


def write_verdict(out: Path, case_id: str, fields: Mapping[str, str]) -> None:
    """Change some of `verdict`, the `revision` that it judges, and `note`."""
    path = folders_of(out, case_id)[1] / VERDICT_FILE
    write_durably(path, json.dumps({**read_json(path), **fields}).encode())


def write_durably(path: Path, content: bytes) -> None:
    """A person's work cannot be computed again, so it must outlast a power cut too."""
    with replacing_file(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
