"""What every reader shares: text from bytes, and one clear line for a file that cannot be read."""

import logging
import textwrap
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from medmrf.files.limits import MAX_TEXT_BYTES, check_bytes
from medmrf.runtime.errors import InputError

MAX_CAUSE_CHARACTERS = 120
# For text without a byte-order mark. Libraries that guess from the language garble tables of numbers.
ENCODINGS = ("utf-8", "windows-1252", "latin-1")

# It would report an empty file as undecodable on standard error.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises on a broken file into an `InputError` that names the file."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder")
    try:
        yield
    except InputError as error:
        if str(path) in str(error):
            raise
        raise InputError(f"{path}: {error}") from error
    except MemoryError as error:
        raise InputError(f"{path}: there is not enough memory to read it") from error
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except Exception as error:
        # Libraries put the cause last, below the place in their source.
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1].strip()
        cause = textwrap.shorten(cause, MAX_CAUSE_CHARACTERS, placeholder=" …")
        raise InputError(f"{path}: is cut short, corrupt or not {kind} ({cause})") from error


class _Silence:
    """Python's filters are one for all threads, so the first in saves them and the last out restores them."""

    def __init__(self) -> None:
        self._lock, self._users, self._saved = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._saved.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module="pydicom|highdicom|PIL")
                warnings.filterwarnings("ignore", "The DICOM readers are highly experimental")
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._saved.close()


_SILENCE = _Silence()


def without_warnings() -> _Silence:
    """Silence the libraries whose warnings about values that break a standard quote them, names included."""
    return _SILENCE


def read_text(path: Path) -> str:
    """Read text in any of the encodings that spreadsheets and editors save."""
    from bs4 import UnicodeDammit

    with reading(path, "text"):
        check_bytes(path, path.stat().st_size, MAX_TEXT_BYTES)
        text = UnicodeDammit(path.read_bytes(), user_encodings=ENCODINGS).unicode_markup
        if text is None or "\0" in text:
            raise InputError("is not text; from a spreadsheet, save it as CSV UTF-8")
        return text
