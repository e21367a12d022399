"""Replacing a case's result by a corrected one. The model's own is kept, and can be put back."""

import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from medmrf.batch.results.reviews import folders_of
from medmrf.files.atomic import replacing_file, replacing_folder
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import RECORD_FILE, digest_of, edited_files, read_record
from medmrf.runtime.errors import InputError

ORIGINAL_FOLDER, EDITED_FOLDER = "original", "edited"

Writer = Callable[[Path], Mapping[str, Any]]
"""Fills an empty folder with a result, and returns the cells of the summary that change with it."""


def original_folder(out: Path, case_id: str, run: str) -> Path:
    """Return where a run's uncorrected result lies. The case's own folder may be halfway through a swap."""
    folder, kept = folders_of(out, case_id)
    stored = read_record(kept / ORIGINAL_FOLDER)
    return kept / ORIGINAL_FOLDER if stored and stored.get("run") == run else folder


def amend(
    out: Path, case_id: str, history: Mapping[str, Any], write: Writer | None, inputs: Iterable[Path]
) -> None:
    """Write the result at a history's head, or without `write` the original. Call it within `locked(out)`.

    Files that were edited in another program are replaced only if the history has `absorbed` them as they
    are, and a copy of each is kept.
    """
    folder, kept = folders_of(out, case_id)
    if read_record(folder).get("run") != history["run"]:
        raise InputError(f"{folder}: another run has redone this case since it was opened")
    original = kept / ORIGINAL_FOLDER
    if original_folder(out, case_id, history["run"]) == folder:
        with replacing_folder(original) as copy:
            copy_result(folder, copy)
            shutil.copyfile(folder / RECORD_FILE, copy / RECORD_FILE)
    edited = {name: digest_of(folder / name) for name in edited_files(folder)}
    for name, digest in edited.items():
        if history["absorbed"].get(name) != digest:
            raise InputError(f"{folder / name}: it was edited meanwhile; open the case again to take that in")
        with replacing_file(kept / EDITED_FOLDER / digest[:8] / name) as partial:
            shutil.copyfile(folder / name, partial)
    record = read_record(original)
    # What the user had edited before the first correction is still the user's once it is restored.
    correction = history["head"] or ("edited" if edited_files(original) else "")
    record |= {"correction": correction, "original_files": record["files"], "finished": time.time()}
    with Gate(inputs, overwrite=bool(edited)).folder(folder, record, is_shared=not case_id) as fresh:
        if write is None:
            copy_result(original, fresh)
        else:
            record["values"] = {**record["values"], **write(fresh)}


def copy_result(source: Path, target: Path, names: Iterable[str] | None = None) -> None:
    for name in read_record(source)["files"] if names is None else names:
        if (source / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)
