"""Users' names for cases, structures and files, made to work on every system."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from medmrf.files.spreadsheets import Row
from medmrf.runtime.errors import InputError

# Windows forbids these characters and device names in a file's name.
FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]')
DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[\d¹²³]) *(\..*)?", re.IGNORECASE)
# File systems allow 255 bytes, which must also hold an ending and a temporary prefix.
MAX_NAME_BYTES = 200


@lru_cache
def safe_name(name: str) -> str:
    """Change a structure's name as little as it takes to name a file."""
    safe = FORBIDDEN.sub("_", name).encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip(" .")
    return f"_{safe}" if not safe or DEVICE.fullmatch(safe) else safe


def distinct_names(names: Iterable[str]) -> list[str]:
    """Make names safe, and number those that would then share a file."""
    taken: dict[str, str] = {}
    for name in map(safe_name, names):
        distinct, count = name, 1
        while folded(distinct) in taken:
            count += 1
            distinct = f"{name}_{count}"
        taken[folded(distinct)] = distinct
    return list(taken.values())


def folded(name: str) -> str:
    """Return a key that is equal for names which Windows or macOS take for one file."""
    return unicodedata.normalize("NFC", name).casefold()


def case_folder(out: Path, case_id: str) -> Path:
    """Return where a case's results lie: under its ID, changed only where Windows could not hold that."""
    safe = safe_name(case_id)
    return out / (case_id if safe != case_id and (out / case_id).is_dir() else safe)


@lru_cache
def name_key(structure: str) -> str:
    """Return what is equal for all spellings of a structure, such as `Lung L` and `lung_l`."""
    return folded(unicodedata.normalize("NFKC", safe_name(structure))).replace(" ", "_")


def check_ids(ids: Iterable[tuple[str, str]]) -> None:
    """Refuse IDs that cannot each have a folder. Each comes with the place that gave it."""
    seen: dict[str, tuple[str, str]] = {}
    for name, where in ids:
        if re.search(r"[/\\\x00-\x1f]", name) or name.startswith("."):
            raise InputError(f"{where}: the ID {name!r} holds a path separator or starts with a dot")
        if not 0 < len(name.encode(errors="replace")) <= MAX_NAME_BYTES:
            raise InputError(f"{where}: an ID must have from 1 to {MAX_NAME_BYTES} bytes")
        if (key := folded(safe_name(name))) in seen:
            other, place = seen[key]
            how = "letter case" if folded(other) == folded(name) else "signs that no file's name can hold"
            clash = "repeats" if other == name else f"differs only in {how} from {other!r}"
            raise InputError(f"{where}: the ID {name!r} {clash} ({place}); give each row its own id")
        seen[key] = name, where


def path_in(row: Row, column: str, folder: Path) -> Path | None:
    """Return the file that a cell names, relative to the table's folder, or None for an empty cell."""
    cell = row.get(column, "").strip('"')
    if not cell:
        return None
    path = folder / cell.replace("\\", "/")
    if _exists(path):
        return path
    written = PureWindowsPath(cell)
    parts = list(written.parts)
    if written.drive:
        # A study copied from Windows: what follows the table's own folder still holds.
        names = [folded(part) for part in parts[:-1]]
        own = folded(folder.resolve().name)
        if names.count(own) != 1:
            return Path(written.as_posix())
        parts = parts[names.index(own) + 1 :]
    elif written.root:
        return path
    return _in_any_case(folder, parts) or path


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False


def _in_any_case(folder: Path, parts: list[str]) -> Path | None:
    """Follow a path whose letter case is off, as Windows would, where only one file fits."""
    for part in parts:
        if not _exists(folder / part):
            fitting = [entry.name for entry in folder.glob("*") if folded(entry.name) == folded(part)]
            if len(fitting) != 1:
                return None
            part = fitting[0]
        folder = folder / part
    return folder
