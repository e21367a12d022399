"""Which files make up one input."""

import re
from pathlib import Path

# A detached header names its data within this many bytes.
HEADER_BYTES = 2**16
DATA_FILE = re.compile(rb"^(?:ElementDataFile\s*=|data ?file:)[ \t]*(.+?)\s*$", re.MULTILINE)
# A DICOM file has this mark after its preamble, whatever its name.
DICOM_MARK, PREAMBLE_BYTES = b"DICM", 128


def input_files(path: str | Path) -> list[Path]:
    """Return every file whose change would change what `path` reads as."""
    path = Path(path)
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        return files_below(path if path.is_dir() else path.parent)
    if path.suffix.lower() in (".mha", ".mhd", ".nrrd", ".nhdr") and path.is_file():
        with path.open("rb") as file:
            named = DATA_FILE.search(file.read(HEADER_BYTES))
        if named and (data := path.parent / named[1].decode(errors="replace")).is_file():
            return [path, data]
    return [path]


def has_dicom_mark(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(PREAMBLE_BYTES + len(DICOM_MARK))[PREAMBLE_BYTES:] == DICOM_MARK


def files_below(folder: Path) -> list[Path]:
    """List a folder's files at any depth, without the hidden ones that file managers leave."""
    shown = (
        path for path in folder.rglob("*") if not any(p[0] == "." for p in path.relative_to(folder).parts)
    )
    return sorted(path for path in shown if path.is_file())
