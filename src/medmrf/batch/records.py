"""What an output folder remembers, so that a run can resume and a user's edits survive.

A case's folder arrives whole, with a record inside it: a key of all that went into the result, and a
digest of each file as written. Those records alone say what is done. The run's ledger adds what has
no folder: the failures, and the order and extra columns of the table.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

import medmrf
from medmrf.files.atomic import replacing_file
from medmrf.files.images.folders import input_files
from medmrf.files.tables.spreadsheets import write_table
from medmrf.runtime.errors import InputError

RECORD_FILE = ".record.json"
LEDGER_FILE = ".ledger.json"
SUMMARY_FILE = "summary.csv"

Kind = Literal["segment", "register"]


@dataclass(frozen=True, slots=True)
class Record:
    """How one case ended.

    `done` was computed by this run, and `reused` was already up to date. `kept` is out of date, but
    holds what the user has `edited`. `values` are the result's cells in the summary, and
    `columns` those carried along from the input table.
    """

    id: str
    status: Literal["done", "reused", "kept", "failed"]
    source: str
    values: Mapping[str, Any] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    error: str = ""
    edited: tuple[str, ...] = ()
    finished: float = 0.0

    @property
    def needs_review(self) -> bool:
        return bool(self.values.get("needs_review"))

    def row(self) -> dict[str, Any]:
        own = {"id": self.id, "status": "done" if self.status == "reused" else self.status, **self.values}
        last = {"error": self.error, "edited": "; ".join(self.edited), "source": self.source}
        carried = {
            f"input_{name}" if name in own | last else name: cell for name, cell in self.columns.items()
        }
        return own | carried | last


def pair_values(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return a registration's cells in the summary, from its `result.json`."""
    similarity, jacobian = result["similarity"], result["jacobian"]
    numbers = {
        "similarity_before": similarity["before"],
        "similarity_after": similarity["after"],
        "jacobian_min": jacobian["min"],
        "jacobian_max": jacobian["max"],
        "folded_share": jacobian["folded_share"],
        "uncertainty": result.get("uncertainty", {}).get("mean"),
        "seconds": result.get("seconds"),
    }
    return {
        "needs_review": bool(result["needs_review"]),
        "review_reasons": "; ".join(result["review_reasons"]),
        **{name: None if number is None else float(f"{number:.4g}") for name, number in numbers.items()},
    }


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def key_of(inputs: Iterable[Path], *settings: object) -> str:
    """Return a key that changes with the content of the inputs, a setting's repr or the release."""
    contents = [[digest_of(file) for file in input_files(path)] for path in inputs]
    return hashlib.sha256(repr((contents, settings, medmrf.__version__)).encode()).hexdigest()[:32]


def files_in(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_file() and path != folder / RECORD_FILE)
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def read_record(folder: Path) -> dict[str, Any]:
    """Return the record in a case's folder, or nothing where medmrf did not make that folder."""
    return read_json(folder / RECORD_FILE)


def edited_files(folder: Path) -> tuple[str, ...]:
    """Return the files that are still there, but no longer as they were written."""
    written = read_record(folder).get("files", {})
    return tuple(n for n in written if (folder / n).is_file() and digest_of(folder / n) != written[n])


def read_run(out: Path) -> tuple[Kind | None, list[Record]]:
    """Return the kind and the cases of all the runs into a folder, those of a killed run included."""
    ledger = read_json(out / LEDGER_FILE)
    kind = ledger.get("kind")
    listed = [Record(*fields) for fields in ledger.get("cases", ())]
    records = {case.id: case for case in listed if case.status == "failed" or (out / case.id).is_dir()}
    for folder in sorted(out.glob("[!.]*")):
        if stored := read_record(folder):
            kind, earlier = stored["kind"], records.get(folder.name)
            if earlier is None or stored["finished"] > earlier.finished:
                found = Record(folder.name, "done", stored["source"], stored["values"])
                columns = earlier.columns if earlier else {}
                records[folder.name] = replace(found, columns=columns, finished=stored["finished"])
    return kind, list(records.values())


def write_run(out: Path, kind: Kind, records: Iterable[Record]) -> None:
    """Add these cases to the ledger and to the summary."""
    latest = {case.id: case for case in records}
    cases = [*(case for case in read_run(out)[1] if case.id not in latest), *latest.values()]
    summary = out / SUMMARY_FILE
    set_aside_if_edited(summary, read_json(out / LEDGER_FILE).get("summary"))
    # The cases that have results come first here, so that their columns do.
    columns = dict.fromkeys(name for case in sorted(cases, key=lambda c: not c.values) for name in case.row())
    write_table(summary, (case.row() for case in cases), list(columns))
    rows = [[getattr(case, name) for name in Record.__slots__] for case in cases]
    with replacing_file(out / LEDGER_FILE) as partial, partial.open("w") as file:
        json.dump({"kind": kind, "summary": digest_of(summary), "cases": rows}, file)


def set_aside_if_edited(path: Path, written_digest: str | None) -> None:
    """Rename a table that is about to be replaced, if it is not the one that was written."""
    if path.is_file() and digest_of(path) != written_digest:
        names = (path.with_stem(f"{path.stem}.edited-{number}") for number in count(1))
        path.rename(next(name for name in names if not name.exists()))


def check_kind(out: Path, kind: Kind) -> None:
    found = read_json(out / LEDGER_FILE).get("kind", kind)
    if found != kind:
        raise InputError(f"{out}: it holds the results of `medmrf {found}`; choose another folder")


def read_json(path: Path) -> dict[str, Any]:
    """Read a file of our own. One that is missing or damaged remembers nothing."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
