"""α-β swap. A pass has one move for each pair of labels.

Problem: min Σ θᵢ(xᵢ) + Σ θᵢⱼ(xᵢ, xⱼ), by moves in which the nodes of α and β may exchange them.
Invariant: the energy never rises. Moves are exact for semi-metrics, and with other costs a move is kept
only if it lowers the energy. There is no bound.
Paper: Boykov, Veksler and Zabih, PAMI 2001.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from medmrf.mrf.ragged import grouped
from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Ints
from medmrf.solvers.graphcut.fusion import Move, descend
from medmrf.solvers.run import Method, Run


@dataclass(frozen=True)
class Swap(Method):
    """α-β swap: each move lets the nodes of two labels exchange them.

    Parameters
    ----------
    passes : int
        Stop after so many rounds of all pairs of labels, or when one changes nothing.

    References
    ----------
    Boykov, Veksler and Zabih, PAMI 2001.
    """

    passes: int = 100
    name = "swap"

    def minimise(self, run: Run) -> Solution:
        def moves(labels: Ints) -> Iterator[Move]:
            count = int(run.energy.label_counts.max())
            starts, by_label = grouped(labels, count)
            members = np.split(by_label, starts[1:-1])
            for alpha in range(count):
                for beta in range(alpha + 1, count):
                    if len(members[alpha]) or len(members[beta]):
                        nodes = np.sort(np.concatenate([members[alpha], members[beta]]), kind="stable")
                        yield nodes, alpha, beta
                        is_alpha = labels[nodes] == alpha
                        members[alpha], members[beta] = nodes[is_alpha], nodes[~is_alpha]

        return descend(run, self, self.passes, moves)
