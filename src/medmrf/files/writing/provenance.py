"""Which files medmrf wrote, and whether they are still as it wrote them.

Both are told by content, so they survive copying. A folder of results lists its files' checksums in a record.
A lone file has a stamp of its own in a hidden folder beside it, so that parallel commands need no lock.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from xxhash import xxh3_128

from medmrf.files.images.folders import has_dicom_mark, input_files
from medmrf.files.images.image_files import format_of

RECORD_FILE = ".record.json"
STAMPS_FOLDER = ".medmrf"
CHECKSUM_MARK = "xxh3:"


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def checksum_of(path: Path) -> str:
    """Results are large and nobody forges them, so they get a hash that is ten times as fast."""
    with path.open("rb") as file:
        return CHECKSUM_MARK + hashlib.file_digest(file, xxh3_128).hexdigest()


def is_as_written(path: Path, recorded: str) -> bool:
    """Records of release 0.1.0 hold digests."""
    return recorded == (checksum_of if recorded.startswith(CHECKSUM_MARK) else digest_of)(path)


def digest_of_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def files_in(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_file() and path != folder / RECORD_FILE)
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def files_read(path: Path) -> list[Path]:
    """Return the files that make up an input. Results that lie inside a DICOM folder are no part of it."""
    try:
        files = input_files(path)
        if not path.is_dir():
            return files
    except OSError:  # Whoever reads it will say why.
        return [path]
    own = {stamp.parents[1] / stamp.name for stamp in path.rglob(f"{STAMPS_FOLDER}/*")}
    for record in path.rglob(RECORD_FILE):
        own.update(map(record.parent.joinpath, read_record(record.parent).get("files", ())))
    return [file for file in files if file not in own]


def first_dicom_header(path: Path, tags: Sequence[str]) -> Any:
    """Return these tags of an input's first DICOM file that has any, or None."""
    for file in filter(has_dicom_mark, files_read(path)) if format_of(path) == "DICOM" else ():
        from pydicom import dcmread

        with suppress(Exception):  # The reader will say what is wrong with it.
            if header := dcmread(file, stop_before_pixels=True, specific_tags=list(tags)):
                return header
    return None


def read_record(folder: Path) -> dict[str, Any]:
    """Return the record in a folder of results, or nothing where medmrf did not make that folder."""
    record = read_json(folder / RECORD_FILE)
    # The files that it lists may be deleted, so it must not reach outside its folder.
    names = map(PurePath, record.get("files", ()))
    return {} if any(name.anchor or ".." in name.parts for name in names) else record


def edited_files(folder: Path) -> tuple[str, ...]:
    """Return the files that are still there, but no longer as they were written."""
    written = read_record(folder).get("files", {})
    return tuple(n for n in written if (folder / n).is_file() and not is_as_written(folder / n, written[n]))


def stamped_digests(path: Path) -> list[str]:
    stamp = _stamp_of(path)
    return stamp.read_text(errors="replace").split() if stamp.is_file() else []


def stamp(path: Path, digest: str) -> None:
    """Note the content that a file is about to get. The last stays valid, as the run may yet be killed."""
    former = stamped_digests(path)
    current = [known for known in former if path.is_file() and known == digest_of(path)][:1]
    _stamp_of(path).parent.mkdir(exist_ok=True)
    _stamp_of(path).write_text("\n".join([digest, *current]))


def read_json(path: Path) -> dict[str, Any]:
    """Read a file of our own. One that is missing or damaged remembers nothing."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _stamp_of(path: Path) -> Path:
    target = path.resolve()
    return target.parent / STAMPS_FOLDER / target.name
