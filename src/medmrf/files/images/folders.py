"""Which files make up one input."""

import os
from contextlib import suppress
from pathlib import Path

from medmrf.files.images.formats.registry import DICOM, format_and_ending

# A DICOM file has this mark after its preamble, whatever its name.
DICOM_MARK, PREAMBLE_BYTES = b"DICM", 128


def input_files(path: str | Path) -> list[Path]:
    """Return every file whose change would change what `path` reads as."""
    path = Path(path)
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        return files_below(path if path.is_dir() else path.parent)
    kind = format_and_ending(path)[0]
    # What is wrong with a header is told when the image is read.
    with suppress(Exception):
        if kind.has_data_files:
            return [path, *filter(Path.is_file, kind.module.data_files(path))]
    return [path]


def images_in(folder: Path) -> list[Path]:
    """List the images in a folder, each of which is a file. A folder with DICOM files has none."""
    files = sorted(entry for entry in folder.glob("[!.]*") if entry.is_file()) if folder.is_dir() else []
    images = [file for file in files if format_and_ending(file)[0] is not DICOM]
    if not images or any(map(has_dicom_mark, set(files) - set(images))):
        return []
    # Analyze's two files are one image.
    return [file for file in images if not file.name.lower().endswith((".img", ".img.gz"))]


def has_dicom_mark(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(PREAMBLE_BYTES + len(DICOM_MARK))[PREAMBLE_BYTES:] == DICOM_MARK


def files_below(folder: Path) -> list[Path]:
    """List a folder's files at any depth, without the hidden ones that file managers leave."""
    files = []
    with os.scandir(folder) as entries:
        for entry in sorted((entry for entry in entries if entry.name[0] != "."), key=lambda each: each.name):
            if entry.is_dir(follow_symlinks=False):
                files += files_below(folder / entry.name)
            elif entry.is_file():
                files.append(folder / entry.name)
    return files
