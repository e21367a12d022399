"""The review page of a run: one HTML file that works offline.

The page holds only the list. Each case's outlines and curves lie in a script of their own, which a
page opened from disk may load when the case is chosen, so thousands of cases open as fast as ten.
"""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import medmrf
from medmrf.batch.results.records import Kind, Record, pair_values, read_run
from medmrf.batch.results.summary import refresh_summary
from medmrf.batch.scoring import saved_scores
from medmrf.evaluation.scores import OVERLAPS, shown
from medmrf.files.jsontext import to_json
from medmrf.files.names import case_folder
from medmrf.files.overlays.drawing import COLOURS, read_views, truth_paths_file
from medmrf.files.stored.outlines import RESULT_FILE, read_result
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import edited_files
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched

PAGE_FILE = "report.html"
DETAILS_FOLDER = "report_cases"

# The scores in the list. The first that every case has decides which are worst.
LISTED_SCORES = {
    "segment": ("dice", "contour_distance", "landmark_error"),
    "register": ("landmark_error", "dice"),
}
# The summary's cells in the list: a title, a factor, and whether low values are the bad ones.
LISTED_VALUES = {
    "segment": {"confidence": ("confidence %", 100, True), "seconds": ("seconds", 1, False)},
    "register": {
        "uncertainty": ("uncertainty", 1, False),
        "jacobian_min": ("least Jacobian", 1, True),
        "seconds": ("seconds", 1, False),
    },
}


def write_report(out: str | Path, *, overwrite: bool = False, progress: Progress = unwatched) -> Path:
    """Write the review page for the results of `segment` or `register`, and return its path."""
    from jinja2 import Environment, PackageLoader

    out = Path(out)
    refresh_summary(out)
    kind, records, folders = _results_in(out)
    gate = Gate(overwrite=overwrite, recognises=_is_unstamped_report)
    gate.check(out / PAGE_FILE)
    scores = saved_scores(out)
    cases = []
    with gate.folder(out / DETAILS_FOLDER) as scripts:
        for done, (record, folder) in enumerate(zip(records, folders, strict=True), 1):
            cases.append(_write_case(record, folder, kind, scores.get(record.id, {}), out, scripts))
            progress("Writing the report", done, len(records))
    unit = " and ".join(sorted({case["unit"] for case in scores.values() if case["unit"]}))
    columns = _columns(kind, cases, unit)
    study = {
        "kind": kind,
        "columns": columns,
        "cases": _worst_first(cases, columns),
        "colours": COLOURS,
        "measures": {name: [shown(name).title(unit), shown(name).factor] for name in _measures(scores)},
    }
    templates = Environment(loader=PackageLoader("medmrf.review"), autoescape=True)
    templates.policies.update({"json.dumps_function": to_json, "json.dumps_kwargs": {}})
    page = templates.get_template("report.html").render(
        study=study, title=_name_of(out), version=medmrf.__version__
    )
    with gate.file(out / PAGE_FILE) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    return out / PAGE_FILE


def _name_of(out: Path) -> str:
    """Only the name that the user typed may stand on the page, and not that of a link's target."""
    return out.name if out.name.strip(".") else "results"


def _is_unstamped_report(path: Path) -> bool:
    """Release 0.1.0 kept no digest of the page and its scripts."""
    with path.open("rb") as file:
        start = file.read(1024)
    return start.startswith(b"receiveCase(") or " · medmrf</title>".encode() in start


def _results_in(out: Path) -> tuple[Kind, list[Record], list[Path]]:
    if (out / RESULT_FILE).exists() and "jacobian" in (result := read_result(out)):
        return "register", [Record(_name_of(out), "done", "", pair_values(result))], [out]
    kind, records = read_run(out)
    if kind is None:
        raise InputError(f"{out}: there are no results of `medmrf segment` or `medmrf register` in it")
    return kind, records, [case_folder(out, record.id) for record in records]


def _write_case(
    record: Record, folder: Path, kind: Kind, scores: Mapping[str, Any], out: Path, scripts: Path
) -> dict[str, Any]:
    """Write a case's script, and return its entry in the list."""
    entry: dict[str, Any] = {"id": record.id, "error": record.error, "values": {}}
    details: dict[str, Any] = {"id": record.id, "source": record.source, "columns": record.columns}
    try:
        result = read_result(folder) if folder.is_dir() else {}
        # A case that failed keeps the pins of its last result, so that saving them again loses none.
        entry["pins"] = result.get("pins", [])
        if not record.error:
            details |= read_views(folder) | {"result": result, "scores": scores, "values": record.values}
    except InputError as error:
        entry["error"] = str(error)
    if not entry["error"]:
        if scores and truth_paths_file(folder).exists():
            details["truth"] = json.loads(truth_paths_file(folder).read_bytes())
        entry |= {
            "folder": "" if folder == out else f"{quote(folder.name, errors='surrogateescape')}/",
            "reasons": result.get("review_reasons", []),
            "edited": edited_files(folder),
            "outdated": record.status == "kept",
            "values": {name: record.values.get(name) for name in LISTED_VALUES[kind]}
            | {name: _case_score(scores, name) for name in LISTED_SCORES[kind]},
        }
    name = f"{hashlib.sha256(ascii(record.id).encode()).hexdigest()[:16]}.js"
    (scripts / name).write_text(f"receiveCase({to_json(details)});")
    return entry | {"script": f"{DETAILS_FOLDER}/{name}"}


def _case_score(scores: Mapping[str, Any], measure: str) -> float | None:
    """Return a measure of the whole case, or its mean over the structures."""
    parts = [scores, *scores.get("structures", {}).values()]
    values = [part[measure] for part in parts if part.get(measure) is not None]
    return sum(values) / len(values) if values else None


def _measures(scores: Mapping[str, Mapping[str, Any]]) -> list[str]:
    parts = (part for case in scores.values() for part in (case, *case.get("structures", {}).values()))
    return list({name: None for part in parts for name, value in part.items() if isinstance(value, float)})


def _columns(kind: Kind, cases: Sequence[Mapping[str, Any]], unit: str) -> list[dict[str, Any]]:
    scores = {
        name: (shown(name).title(unit), shown(name).factor, name in OVERLAPS) for name in LISTED_SCORES[kind]
    }
    return [
        {"key": key, "title": title, "factor": factor, "lowIsBad": low_is_bad, "isScore": key in scores}
        for key, (title, factor, low_is_bad) in (scores | LISTED_VALUES[kind]).items()
        if any(case["values"].get(key) is not None for case in cases)
    ]


def _worst_first(cases: list[dict[str, Any]], columns: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Put failures first. Then go by the truth where all cases have it, else by flags and confidence."""
    finished = [case for case in cases if not case["error"]]
    complete = (c for c in columns if all(case["values"][c["key"]] is not None for case in finished))
    column = next(complete, None)

    def rank(case: Mapping[str, Any]) -> tuple[bool, float]:
        if case["error"] or column is None:
            return not case["error"], -math.inf
        value = case["values"][column["key"]]
        return column["isScore"] or not case["reasons"], value if column["lowIsBad"] else -value

    return sorted(cases, key=rank)
