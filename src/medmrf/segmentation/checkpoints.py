"""What a training run saves, so that it can go on after an interruption."""

from dataclasses import dataclass
from typing import Protocol

from medmrf.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class TrainingState:
    """`fingerprint` is a digest of the cases and options, so that no other run can pick this state up."""

    fingerprint: str
    step: int
    weights: dict[str, Floats]
    momentum: dict[str, Floats]
    power: dict[str, Floats]
    validation_weights: dict[str, Floats]  # from before the held-out cases joined


class Checkpoint(Protocol):
    """Where the state is kept. Its `str` names it in messages."""

    def load(self) -> TrainingState | None: ...

    def save(self, state: TrainingState) -> None: ...
