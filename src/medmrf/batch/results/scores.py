"""The scores that `evaluate` has left in a folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from medmrf.batch.results.records import Record
from medmrf.files.writing.provenance import read_json

SCORES_FILE, SCORES_TABLE = "scores.json", "scores.csv"


def saved_scores(out: Path, records: Iterable[Record]) -> dict[str, dict[str, Any]]:
    """Return each case's saved scores, unless the case has been redone or corrected since."""
    saved = read_json(out / SCORES_FILE)
    current = {record.id for record in records if (saved.get("runs", {}).get(record.id) or "") == record.run}
    return {case["id"]: case for case in saved.get("cases", ()) if case["id"] in current}
