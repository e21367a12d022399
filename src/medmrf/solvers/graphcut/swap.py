"""α-β swap (Boykov, Veksler and Zabih, PAMI 2001): the nodes of two labels may exchange them.

Moves are exact for semi-metrics, but a pass has one for each pair of labels. With other costs a move is
kept only if it lowers the energy. There is no bound.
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
class Swap:
    """Stop after `passes` rounds of all pairs of labels, or when one changes nothing."""

    passes: int = 100
    name: ClassVar[str] = "swap"

    def __post_init__(self) -> None:
        check_passes(self.passes, self.name)

    def minimise(self, run: Run) -> Solution:
        def moves(labels: Ints) -> Iterator[Move]:
            count = int(run.energy.label_counts.max())
            order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=count)
            members = np.split(order, np.cumsum(sizes)[:-1])
            for alpha in range(count):
                for beta in range(alpha + 1, count):
                    if len(members[alpha]) or len(members[beta]):
                        nodes = np.sort(np.concatenate([members[alpha], members[beta]]), kind="stable")
                        yield nodes, alpha, beta
                        is_alpha = labels[nodes] == alpha
                        members[alpha], members[beta] = nodes[is_alpha], nodes[~is_alpha]

        return descend(run, self.name, self.passes, moves)
