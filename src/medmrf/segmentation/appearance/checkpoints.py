"""What a training run saves, so that it can go on after an interruption."""

from dataclasses import dataclass, field
from typing import Protocol

from medmrf.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class TrainingState:
    """`fingerprint` is a digest of the cases and options, so that no other run can pick this state up."""

    fingerprint: str
    # Of the network that is being trained:
    step: int = 0
    weights: dict[str, Floats] = field(default_factory=dict)
    momentum: dict[str, Floats] = field(default_factory=dict)
    power: dict[str, Floats] = field(default_factory=dict)
    validation_weights: dict[str, Floats] = field(default_factory=dict)  # from before held-out cases joined
    learnt: tuple[tuple[dict[str, Floats], dict[str, Floats]], ...] = ()  # each finished one's, and its final


class Checkpoint(Protocol):
    """Where the state is kept. Its `str` names it in messages."""

    def load(self) -> TrainingState | None: ...

    def save(self, state: TrainingState) -> None: ...
