"""α-expansion, each move by a max-flow from nothing: slower than FastPD, but with no memory for each label.

Problem: min Σ θᵢ(xᵢ) + Σ θᵢⱼ(xᵢ, xⱼ), by moves in which each node keeps its label or takes α.
Invariant: the energy never rises. Moves are exact for metrics, and other costs are overstated where a cut
cannot price them. There is no bound.
Paper: Boykov, Veksler and Zabih, PAMI 2001.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Ints
from medmrf.solvers.graphcut.fusion import Move, descend
from medmrf.solvers.run import Method, Run


@dataclass(frozen=True)
class Expansion(Method):
    """α-expansion: each move lets any nodes switch to one label.

    Parameters
    ----------
    passes : int
        Stop after so many rounds of all labels, or when one changes nothing.

    References
    ----------
    Boykov, Veksler and Zabih, PAMI 2001.
    """

    passes: int = 100
    name = "expansion"

    def minimise(self, run: Run) -> Solution:
        def moves(labels: Ints) -> Iterator[Move]:
            for label in range(run.energy.label_counts.max()):
                nodes = np.flatnonzero(labels != label)
                yield nodes, labels[nodes], label

        return descend(run, self, self.passes, moves)
