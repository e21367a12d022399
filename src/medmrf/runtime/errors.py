"""The one error that medmrf raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the input and the cause."""


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Begin the message of an `InputError` from within with the file or the case that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error
