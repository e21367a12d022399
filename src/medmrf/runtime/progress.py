"""How long work reports its progress without knowing who watches."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with the name of a task, the steps done and the steps in all."""


def unwatched(task: str, done: int, total: int) -> None:
    """Discard a progress report."""
