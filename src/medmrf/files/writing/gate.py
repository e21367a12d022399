"""The one gate that every command's output goes through.

It never replaces a file that the run reads, by whatever name. Without `overwrite` it replaces only what
medmrf wrote and nobody has changed since. Use it in three steps:

    gate = Gate(inputs, overwrite=overwrite)
    gate.check(path)                      # before the long work
    with gate.file(path) as partial: ...  # or gate.folder(path)
"""

import json
import os
import shutil
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from medmrf.files.atomic import check_writable, replacing_file, staging_folder, swap_folder
from medmrf.files.names import folded
from medmrf.files.writing import provenance
from medmrf.files.writing.provenance import (
    RECORD_FILE,
    checksum_of,
    digest_of,
    files_in,
    files_read,
    is_as_written,
    read_record,
)
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import map_in_threads


class NotOurs(InputError):
    """Files that are the user's work stand in the way. `names` are theirs within the folder."""

    def __init__(self, message: str, names: Iterable[str] = ()) -> None:
        super().__init__(f"{message}; move it, or pass --overwrite")
        self.names = tuple(names)


def _never(path: Path) -> bool:
    return False


class Gate:
    """What one run may write.

    `inputs` are the files and folders that it reads or that its tables name. `recognises` tells a file that
    medmrf wrote from its content, and is asked only about files that have no stamp.
    """

    def __init__(
        self,
        inputs: Iterable[str | Path | None] = (),
        *,
        overwrite: bool = False,
        recognises: Callable[[Path], bool] = _never,
    ) -> None:
        self.inputs = [Path(path) for path in inputs if path is not None]
        self.overwrite, self._recognises = overwrite, recognises

    def check(self, path: Path) -> None:
        """Refuse a file that may not, or cannot, be written."""
        self.check_not_input(path)
        check_writable(path, "file")
        if not self.overwrite and path.exists() and not self._is_ours(path):
            raise NotOurs(_whose(path, provenance.stamped_digests(path)), [path.name])

    def check_not_input(self, path: Path) -> None:
        # A truth that is missing today must not turn into our result tomorrow.
        known = self._present if os.path.exists(path) else self._missing  # noqa: PTH110
        if (name := known.get(_identity(path))) is not None:
            also = "" if name == path else f" ({name})"
            raise InputError(f"{path}: the output would replace this input{also}; choose another output")

    @contextmanager
    def file(self, path: Path, *, set_aside: bool = False) -> Iterator[Path]:
        """Yield a temporary path, which becomes `path` if the block succeeds.

        With `set_aside`, a file of the user's is renamed, not refused: for tables that follow each run.
        """
        check = self.check_not_input if set_aside else self.check
        check(path)
        with replacing_file(path) as partial:
            yield partial
            check(path)
            if set_aside and path.is_file() and not self._is_ours(path):
                names = (path.with_stem(f"{path.stem}.edited-{number}") for number in count(1))
                path.rename(next(name for name in names if not os.path.lexists(name)))
            provenance.stamp(path, digest_of(partial))

    def check_folder(self, folder: Path, names: Iterable[str] = ()) -> None:
        """Refuse to replace a folder's earlier result, or to write these names into it, where that harms."""
        if not folder.exists() and not self._missing:
            return
        written = read_record(folder).get("files", {})
        theirs = []
        for name in dict.fromkeys([*written, *names]):
            path = folder / name
            self.check_not_input(path)
            if path.is_dir() or any((folder / above).is_file() for above in Path(name).parents):
                raise InputError(f"{path}: cannot be written: a file or a folder of yours is in the way")
            if self.overwrite or not path.exists():
                continue
            if not (is_as_written(path, written[name]) if name in written else self._recognises(path)):
                theirs.append(name)
        if theirs:
            raise NotOurs(_whose(folder / theirs[0], theirs[0] in written), theirs)

    @contextmanager
    def folder(
        self, folder: Path, record: dict[str, Any] | None = None, *, is_shared: bool = False
    ) -> Iterator[Path]:
        """Yield an empty folder whose files replace the earlier result in `folder`. Other files stay.

        `record` gets the files' checksums, and is kept with them as it stands when the block ends. A folder
        that `is_shared`, as one that the user named, stays where it is, and nothing is written beside it.
        """
        record = {} if record is None else record
        with staging_folder(folder, inside=is_shared) as fresh:
            (fresh / RECORD_FILE).touch()
            yield fresh
            names = files_in(fresh)
            record["files"] = dict(
                zip(names, map_in_threads(checksum_of, map(fresh.joinpath, names)), strict=True)
            )
            # Opened without creating it, so a folder that a later run cleared away is never passed as whole.
            with (fresh / RECORD_FILE).open("r+") as file:
                file.write(json.dumps(record))
            self.check_folder(folder, names)
            earlier = read_record(folder).get("files", {})
            if is_shared or (folder.exists() and _holds_more(folder, earlier)):
                _merge(fresh, folder, names, earlier)
            else:
                swap_folder(fresh, folder)

    def near(self, folder: Path) -> "Gate":
        """Return a gate for one folder that is small enough to send to another machine."""
        # Results lie at most one folder deep, and this follows a link to a folder too.
        inputs = [
            path for path in (*folder.glob("*"), *folder.glob("*/*")) if _identity(path) in self._present
        ]
        below = f"{folded(os.path.realpath(folder))}{os.sep}"
        inputs += [path for place, path in self._missing.items() if str(place).startswith(below)]
        return Gate([path.absolute() for path in inputs], overwrite=self.overwrite)

    @cached_property
    def _present(self) -> Mapping[Hashable, Path]:
        """Listing DICOM folders takes time, so this waits until there is something to replace."""
        return {_identity(file): file for path in set(self.inputs) for file in files_read(path)}

    @cached_property
    def _missing(self) -> Mapping[Hashable, Path]:
        return {_identity(path): path for path in self.inputs if not os.path.exists(path)}  # noqa: PTH110

    def _is_ours(self, path: Path) -> bool:
        stamped = provenance.stamped_digests(path)
        return digest_of(path) in stamped if stamped else self._recognises(path)


def _identity(path: Path) -> Hashable:
    """Return what is equal for all names of one file: links, hard links and other letter case."""
    try:
        status = path.stat()
    except OSError:
        return folded(os.path.realpath(path))
    # Some network and FAT drives number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else folded(os.path.realpath(path))


def _whose(path: Path, was_ours: object) -> str:
    if was_ours:
        return f"{path}: it was edited after medmrf wrote it"
    return f"{path}: it exists, and is not known as an earlier output of this command"


def _holds_more(folder: Path, written: Iterable[str]) -> bool:
    own = {folder / part for name in map(Path, (*written, RECORD_FILE)) for part in (name, *name.parents)}
    return any(path not in own or path.is_symlink() for path in folder.rglob("*"))


def _merge(fresh: Path, folder: Path, names: Iterable[str], earlier: Iterable[str]) -> None:
    """Replace files one by one. Killed halfway, this leaves files missing, and never two results mixed."""

    def is_description(name: str) -> bool:
        return name.endswith(".json")

    for name in sorted({*earlier, *names}, key=is_description, reverse=True):
        (folder / name).unlink(missing_ok=True)
    for name in [RECORD_FILE, *sorted(names, key=is_description)]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(fresh / name, folder / name)
