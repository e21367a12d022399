"""Putting a failure into words."""

from medmrf.runtime.errors import InputError


def explain(error: BaseException) -> str:
    """Return an error as one line for the user."""
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, InputError | OSError):
        message = str(error)
    elif isinstance(error, MemoryError):
        message = f"out of memory. {error}"
    else:
        message = f"{type(error).__name__}: {error}"
    return " ".join(message.split())
