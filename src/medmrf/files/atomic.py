"""Write a file or a folder whole or not at all."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from medmrf.runtime.errors import InputError

PARTIAL = re.compile(r"\.partial-[0-9a-f]{8}-")
REPLACED = ".medmrf-replaced-"


@contextmanager
def replacing_file(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path with the same ending, which becomes `path` if the block succeeds."""
    with _writing(path):
        target = _target(path)
        if target.exists() and not target.is_file():
            raise InputError(f"{path}: cannot be written: it is not a file")
        partial = _partial_beside(target)
        try:
            yield partial
            partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()


@contextmanager
def staging_folder(path: Path, *, inside: bool = False) -> Iterator[Path]:
    """Yield an empty, hidden folder beside or inside `path`, and delete what is left of it afterwards."""
    with _writing(path):
        target = _target(path)
        if target.exists() and not target.is_dir():
            raise InputError(f"{path}: cannot be written: it is not a folder")
        partial = _partial_beside(target / "results" if inside else target)
        partial.mkdir()
        try:
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def swap_folder(partial: Path, path: Path) -> None:
    """Put a staged folder in the place of `path`, and of all that it holds."""
    target = path.resolve()
    replaced = target.with_name(REPLACED + target.name)
    try:
        _settle(replaced)
        if target.exists():
            target.rename(replaced)
        partial.rename(target)
    finally:
        _settle(replaced)


@contextmanager
def replacing_folder(path: str | Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path`, and of all it holds, if the block succeeds."""
    with staging_folder(Path(path)) as partial:
        yield partial
        swap_folder(partial, Path(path))


def recover(folder: str | Path) -> None:
    """Undo what a killed process left half done in `folder`. Nothing else may be writing there."""
    with _writing(folder):
        for entry in list(Path(folder).glob(".*")):
            if entry.name.startswith(REPLACED):
                _settle(entry)
            elif PARTIAL.match(entry.name):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def check_writable(path: str | Path, kind: Literal["file", "folder"]) -> None:
    """Refuse, before any long work, an output that could not be made. Nothing is created."""
    with _writing(path):
        target = Path(path).resolve()
        if target.exists() and target.is_dir() != (kind == "folder"):
            raise InputError(f"{path}: cannot be written: it is not a {kind}")
        folder = target if target.is_dir() else next(above for above in target.parents if above.exists())
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")


@contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Inside a folder that is being replaced, users know the file by its final name.
        shown = PARTIAL.sub("", str(path))
        raise InputError(f"{shown}: cannot be written: {error.strerror or error}") from error
    except InputError as error:
        error.args = (PARTIAL.sub("", str(error)),)
        raise


def _target(path: str | Path) -> Path:
    """Write through a link, but keep any other path as it was typed, for the sake of messages."""
    return Path(path).resolve() if os.path.islink(path) else Path(path)  # noqa: PTH114


def _partial_beside(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".partial-{os.urandom(4).hex()}-{target.name}")


def _settle(replaced: Path) -> None:
    """Delete a folder that was set aside if its successor arrived, and put it back if not."""
    if replaced.exists():
        target = replaced.with_name(replaced.name.removeprefix(REPLACED))
        shutil.rmtree(replaced) if target.exists() else replaced.rename(target)
