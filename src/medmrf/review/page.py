"""The report of a run: one HTML file that works offline, and changes nothing.

The worst cases' pictures lie in the page itself. Each of the rest lies in a script of its own, which a page
opened from disk may load when the case is chosen, so thousands of cases open as fast as ten.
"""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from medmrf.batch.rescoring import refresh_scores
from medmrf.batch.results.reviews import folders_of
from medmrf.batch.results.summary import refresh_summary
from medmrf.files.jsontext import to_json
from medmrf.files.stored.outlines import RESULT_FILE
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.locks import locked
from medmrf.files.writing.provenance import edited_files, read_json
from medmrf.review.details import figures_of, stored_pictures, thumbnail_of
from medmrf.review.listing import Listing
from medmrf.review.rendering import data_address, render
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched

PAGE_FILE = "report.html"
DETAILS_FOLDER = "report_cases"
# Mail servers take about 20 MB, and add a third.
MOST_EMBEDDED_BYTES = 14_000_000


def write_report(out: str | Path, *, overwrite: bool = False, progress: Progress = unwatched) -> Path:
    """Write the page of results that `medmrf report` writes: worst first, offline and read-only.

    Parameters
    ----------
    out : path
        The results of `segment_files`, `register_table` or `register_files`.
    overwrite : bool
        Replace a `report.html` that medmrf did not write, or that was edited.
    progress : callable
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    Path
        `out/report.html`. Cases that do not fit into its 14 MB lie beside it, in `report_cases`.
    """
    out = Path(out)
    refresh_summary(out)
    refresh_scores(out)
    listing = Listing.read(out)
    with ExitStack() as held:
        # Whoever takes the lock clears away half-written files, as the app does at each change.
        with suppress(TimeoutError):
            held.enter_context(locked(out, wait=False))
        return _write(listing, Gate(overwrite=overwrite, recognises=_is_unstamped_report), progress)


def _write(listing: Listing, gate: Gate, progress: Progress) -> Path:
    out = listing.out
    gate.check(out / PAGE_FILE)
    study, embedded, room = listing.study(), {}, MOST_EMBEDDED_BYTES
    with gate.folder(out / DETAILS_FOLDER) as scripts:
        for done, entry in enumerate(study["cases"], 1):
            details = _details(listing, entry)
            text = to_json(details)
            if (room := room - len(text)) > 0:
                embedded[entry["key"]] = details
            else:
                (scripts / f"{entry['key']}.js").write_text(f"document.currentScript.details = {text};")
            progress("Writing the report", done, len(study["cases"]))
    with gate.file(out / PAGE_FILE) as partial:
        partial.write_bytes(render(study, embedded))
    return out / PAGE_FILE


def _details(listing: Listing, entry: dict[str, Any]) -> dict[str, Any]:
    """Return a case's details, and add to its entry what only its folder tells."""
    record = listing.records[entry["key"]]
    folder = folders_of(listing.out, record.id)[0]
    # A case that failed keeps the pins of its last result, so that saving them again loses none.
    entry["pins"] = read_json(folder / RESULT_FILE).get("pins", [])
    try:
        details = figures_of(listing, record, folder)
        if not record.error:
            details |= stored_pictures(folder, record.id in listing.scores)
    except InputError as error:
        entry["error"] = entry["why"] = str(error)
        return {"key": entry["key"], "source": record.source}
    with suppress(InputError):
        details["thumbnail"] = data_address(thumbnail_of(folder), "image/jpeg")
    if edited := edited_files(folder):
        entry["edited"] = edited
        details["notices"].append(["", f"You edited {', '.join(edited)}. The pictures do not show that."])
    is_picture = listing.kind == "segment" and len(details.get("views", ())) == 1
    # `segment --pin` leaves a corrected case as it is.
    details["canPin"] = is_picture and details["hasLandmarks"] and not entry["isCorrected"]
    return details | {"entry": {"key": entry["key"], "scores": listing.scores.get(record.id, {})}}


def _is_unstamped_report(path: Path) -> bool:
    """Release 0.1.0 kept no digest of the page and its scripts."""
    with path.open("rb") as file:
        start = file.read(1024)
    return start.startswith(b"receiveCase(") or " · medmrf</title>".encode() in start
