"""What an output folder remembers, so that a run can resume and a user's edits survive.

A case's folder arrives whole, with a record inside it: a key of all that went into the result, and a
digest of each file as written. Those records alone say what is done. The run's ledger adds what has
no folder: the failures, and the order and extra columns of the table.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from medmrf.files.names import case_folder
from medmrf.files.writing.provenance import RECORD_FILE, digest_of_values, read_json, read_record
from medmrf.runtime.errors import InputError

LEDGER_FILE = ".ledger.json"
# These differ between two runs that found the same.
INCIDENTAL_FILES = ("result.json", "overlay.png", "before_after.png", "pictures/", "segmentation.dcm")

Kind = Literal["segment", "register", "motion"]
Status = Literal["done", "reused", "kept", "failed"]


@dataclass(frozen=True, slots=True)
class Record:
    """How one case ended.

    `done` was computed by this run, and `reused` was already up to date. `kept` is out of date, but
    holds what the user has `edited`. `values` are the result's cells in the summary, and
    `columns` those carried along from the input table. `version` changes with the result as the run wrote it,
    and `run` with each run and each correction that writes it.
    """

    id: str
    status: Status
    source: str
    values: Mapping[str, Any] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    error: str = ""
    edited: tuple[str, ...] = ()
    finished: float = 0.0
    version: str = ""
    run: str = ""

    @property
    def needs_review(self) -> bool:
        return bool(self.values.get("needs_review"))


def record_of(case_id: str, stored: Mapping[str, Any], status: Status = "done") -> Record:
    """Describe a case by the record in its folder."""
    written = stored.get("original_files", stored["files"])
    files = sorted(item for item in written.items() if not item[0].startswith(INCIDENTAL_FILES))
    found = Record(case_id, status, stored["source"], stored["values"])
    return replace(found, finished=stored["finished"], version=digest_of_values(files), run=run_of(stored))


def run_of(stored: Mapping[str, Any]) -> str:
    return f"{stored.get('run', '')}{stored.get('correction', '')}"


def pair_values(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return a registration's cells in the summary, from its `result.json`."""
    similarity, jacobian = result["similarity"], result["jacobian"]
    numbers = {
        "similarity_before": similarity["before"],
        "similarity_after": similarity["after"],
        "jacobian_min": jacobian["min"],
        "jacobian_max": jacobian["max"],
        "log_jacobian_sd": jacobian.get("log_sd"),
        "folded_share": jacobian["folded_share"],
        "uncertainty": result.get("uncertainty", {}).get("mean"),
        "seconds": result.get("seconds"),
    }
    return {
        "needs_review": bool(result["needs_review"]),
        "review_reasons": "; ".join(result["review_reasons"]),
        **{name: None if number is None else float(f"{number:.4g}") for name, number in numbers.items()},
    }


def read_run(out: Path) -> tuple[Kind | None, list[Record]]:
    """Return the kind and the cases of all the runs into a folder, those of a killed run included."""
    ledger = read_json(out / LEDGER_FILE)
    kind = ledger.get("kind")
    listed = [Record(*fields) for fields in ledger.get("cases", ())]
    records = {
        c.id: c for c in listed if c.status == "failed" or (case_folder(out, c.id) / RECORD_FILE).exists()
    }
    for folder in sorted(out.glob("[!.]*")):
        stored = read_record(folder)
        if "kind" in stored and stored["kind"] == (kind := kind or stored["kind"]):
            # A folder that the user has renamed goes by its new name.
            case_id = stored["id"] if case_folder(out, stored.get("id", "")) == folder else folder.name
            found, earlier = record_of(case_id, stored), records.get(case_id)
            if earlier is None or found.finished > earlier.finished:
                records[case_id] = replace(found, columns=earlier.columns if earlier else {})
            else:
                records[case_id] = replace(earlier, version=found.version, run=found.run)
    return kind, list(records.values())


def check_kind(out: Path, kind: Kind) -> None:
    found = (read_json(out / LEDGER_FILE) or read_record(out)).get("kind", kind)
    if found != kind:
        raise InputError(f"{out}: it holds the results of `medmrf {found}`; choose another folder")
