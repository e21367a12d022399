"""α-expansion (Boykov, Veksler and Zabih, PAMI 2001): any nodes may switch to one label at a time.

Each move is a max-flow from nothing, which makes this the baseline for FastPD: slower, with no bound, but
with no memory for each label. Moves are exact for metrics. Other costs are overstated where a cut cannot
price them, so the energy still never rises.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Ints
from medmrf.solvers.graphcut.fusion import Move, check_passes, descend
from medmrf.solvers.run import Run


@dataclass(frozen=True)
class Expansion:
    """Stop after `passes` rounds of all labels, or when one changes nothing."""

    passes: int = 100
    name: ClassVar[str] = "expansion"

    def __post_init__(self) -> None:
        check_passes(self.passes, self.name)

    def minimise(self, run: Run) -> Solution:
        def moves(labels: Ints) -> Iterator[Move]:
            for label in range(run.energy.label_counts.max()):
                nodes = np.flatnonzero(labels != label)
                yield nodes, labels[nodes], label

        return descend(run, self.name, self.passes, moves)
