"""Being the only run that writes into a folder."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from medmrf.files.atomic import check_writable, recover

LOCK_FILE = ".lock"
# Where a file system has no locks, as some NFS and Lustre mounts, this file's presence is the lock.
MARKER_FILE = ".running"
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a folder, and clear away what a killed run left. If it may not `wait`, raises `TimeoutError`."""
    check_writable(folder, "folder")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = _acquired(FileLock(folder / LOCK_FILE), wait, f"{folder}.")
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        advice = f"{folder}. If it was killed on another machine, delete {folder / MARKER_FILE}."
        lock = _acquired(SoftFileLock(folder / MARKER_FILE), wait, advice)
    try:
        recover(folder)
        yield
    finally:
        is_unused = is_new and {path.name for path in folder.glob("*")} <= {LOCK_FILE, MARKER_FILE}
        lock.release()
        if is_unused:
            with suppress(OSError):
                (folder / LOCK_FILE).unlink(missing_ok=True)
                folder.rmdir()


def _acquired(lock: BaseFileLock, wait: bool, where: str) -> BaseFileLock:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise
        logging.getLogger("medmrf").warning("Waiting for another run that is writing into %s", where)
        lock.acquire()
    return lock
