"""From reviewed cases to the next model: a table to train on, and the scans most worth correcting."""

import math
import os
import shlex
import shutil
import subprocess
from itertools import count
from pathlib import Path
from typing import Any

from medmrf.batch.results.recipes import read_recipe
from medmrf.batch.results.records import Record
from medmrf.batch.results.reviews import REVIEW_FOLDER, folders_of
from medmrf.batch.results.rows import paths_in, rebuilt
from medmrf.batch.running.failures import explain
from medmrf.files.spreadsheets import read_table, write_table
from medmrf.files.stored.outlines import OutlineFiles, read_result
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import edited_files, read_record
from medmrf.review.app.cases.models import is_atlases
from medmrf.review.listing import Listing, key_of
from medmrf.runtime.errors import InputError

TRAINING_FOLDER, TABLE_FILE = f"{REVIEW_FOLDER}/training", "cases.csv"
MOST_SUGGESTED = 8
# Suggestions are picked for variety among so many of the least sure scans.
CANDIDATES = 3 * MOST_SUGGESTED


def write_training_table(listing: Listing) -> dict[str, Any]:
    """Write the accepted and corrected cases as a table, with copies of their masks."""
    out, recipes, left_out = listing.out, {}, []
    for record in listing.records.values():
        if not record.error and _is_truth(listing, record):
            try:
                recipes[record.id] = read_recipe(folders_of(out, record.id)[0])
            except InputError as error:
                left_out.append(f"{record.id} is left out: {explain(error)}")
    if not recipes:
        raise InputError(left_out[0] if left_out else "no case has been accepted or corrected")
    target, names = out / TRAINING_FOLDER, dict[str, int]()
    with Gate(paths_in(recipes)).folder(target) as fresh:
        rows = [
            _image_cells(CaseFiles(**recipe["case"]), target)
            | {"id": name}
            | _copy_truth(folders_of(out, name)[0], fresh, names)
            for name, recipe in recipes.items()
        ]
        write_table(fresh / TABLE_FILE, rows, list(dict.fromkeys(name for row in rows for name in row)))
    model = recipes[max(recipes, key=lambda name: listing.records[key_of(name)].finished)]["settings"][
        "model"
    ]
    successors = (model.with_name(f"{model.stem}-{number}.medmrf") for number in count(2))
    start = [] if is_atlases(model) else ["--from", model]
    words = [target / TABLE_FILE, *start, "-o", next(path for path in successors if not path.exists())]
    if any(name != f"label_{value}" for name, value in names.items()):
        words += ["--names", ",".join(f"{value}={name}" for name, value in names.items())]
    arguments = (subprocess.list2cmdline if os.name == "nt" else shlex.join)(map(str, words))
    return {
        "count": len(rows),
        "table": str(target / TABLE_FILE),
        "arguments": arguments,
        "leftOut": left_out,
    }


def suggestions(listing: Listing) -> list[dict[str, str]]:
    """Pick unlabelled scans that the model is unsure of, and that differ from each other. One a patient."""
    open_cases = [
        r
        for r in listing.records.values()
        if not r.error and r.id not in listing.scores and not _is_truth(listing, r)
    ]
    candidates: list[Record] = []
    patients = {""}
    for record in sorted(open_cases, key=lambda r: (not r.needs_review, r.values.get("confidence", 0))):
        recipe, patient = (
            rebuilt(read_record(folders_of(listing.out, record.id)[0]).get("recipe"), Path()),
            record.columns.get("patient"),
        )
        if patient not in patients and not (recipe and CaseFiles(**recipe["case"]).has_truth):
            candidates.append(record)
            patients.add(patient or "")
        if len(candidates) == CANDIDATES:
            break
    sizes = {record.id: listing.deviations(record) for record in candidates}

    def worth(record: Record) -> float:
        own = sizes[record.id]
        apart = min(
            math.hypot(*(own[name] - sizes[other.id].get(name, 0) for name in own)) for other in picked
        )
        return (1 - record.values.get("confidence", 0) + record.needs_review) * (1 + apart)

    picked = candidates[:1]
    while len(picked) < min(MOST_SUGGESTED, len(candidates)):
        picked.append(max((record for record in candidates if record not in picked), key=worth))
    entries = ((listing.entry(key_of(record.id)), record.values.get("confidence", 0)) for record in picked)
    return [
        {"key": entry["key"], "why": entry["why"] or f"confidence {sureness:.0%}"}
        for entry, sureness in entries
    ]


def _is_truth(listing: Listing, record: Record) -> bool:
    review = listing.review(record)
    verdict = "" if review.is_outdated else review.verdict
    return verdict == "accepted" or (review.is_corrected and not verdict)


def _image_cells(case: CaseFiles, folder: Path) -> dict[str, Any]:
    def seen_from_table(path: Path) -> str:
        return (
            path.as_posix()
            if path.is_absolute()
            else Path(os.path.relpath(path, os.path.realpath(folder))).as_posix()
        )

    images = {f"image:{name}": path for name, path in case.channels.items()} or {"image": case.image}
    cells = {
        "patient": case.patient,
        "series": case.series,
        "spacing_mm": " x ".join(map(str, case.spacing_mm or ())),
    }
    return {"id": "", **{column: seen_from_table(path) for column, path in images.items()}} | {
        name: cell for name, cell in cells.items() if cell
    }


def _copy_truth(folder: Path, fresh: Path, names: dict[str, int]) -> dict[str, str]:
    """Copy a result's label map, or else its masks, and the landmarks that no mask gives. Adds to `names`."""
    files, result, copies = OutlineFiles.find(folder), read_result(folder), fresh / "truth" / folder.name
    labels, values = next(folder.glob("labels.*"), None), result["label_values"]
    is_current = not any(name.startswith("masks/") for name in edited_files(folder))
    if labels and is_current and set(values) == set(result["sizes"]) and not set(",;") & set("".join(values)):
        sources = {"labels": labels}
        names |= values
    else:
        sources = {f"mask:{name}": path for name, path in files.masks.items()}
    copies.mkdir(parents=True)
    cells = {column: shutil.copyfile(path, copies / path.name) for column, path in sources.items()}
    if loose := set(result["structures"]) - set(result["sizes"]):
        cells["landmarks"] = copies / "landmarks.csv"
        write_table(
            cells["landmarks"],
            [row for row in read_table(folder / "landmarks.csv") if row["structure"] in loose],
        )
    return {column: path.relative_to(fresh).as_posix() for column, path in cells.items()}
