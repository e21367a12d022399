"""Dead-end elimination by dual bounds: the labels that may still be part of an optimum.

A label is dead once a lower bound on all labellings that use it passes the best energy found. The best
labelling stays alive, so the optimum over the live labels is that of the whole energy.
"""

import math

import numpy as np

from medmrf.mrf.solution import PlainDuals
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.solvers.exact.tables import entry_count, scopes_of
from medmrf.solvers.stages import Stage

# A label falls only if its bound passes the best energy by this share, so that rounding drops no optimum.
MARGIN = 1e-9


class LiveLabels:
    """Keeps, for each label, a lower bound on the energy of the labellings that use it."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.scopes = stage, scopes_of(stage.energy)
        self.bounds: Floats = np.where(stage.energy.unary < np.inf, -np.inf, np.inf)
        self.guide: Floats | None = None  # how much worse than the best of its node each label looks
        self._is_alive = np.ones(len(self.bounds), bool)
        self._prune()

    def learn(self, kept: Ints, bound: float, excesses: Floats) -> None:
        """Take in bounds that hold among the labellings of `kept`, which were the live ones at some time."""
        self.guide = np.full(len(self.bounds), np.inf)
        self.guide[kept] = excesses
        bounds = bound + excesses
        self._is_alive[kept] &= self._is_hopeful(bounds)
        if len(kept) < len(self.bounds):  # The labellings left out are only known to be worse than the best.
            bounds = np.minimum(bounds, self.stage.best_energy)
        self.bounds[kept] = np.maximum(self.bounds[kept], bounds)

    def _is_hopeful(self, bounds: Floats) -> Bools:
        best = self.stage.best_energy
        return (bounds < np.inf) & (bounds <= best + MARGIN * abs(best))

    def _prune(self) -> None:
        stage = self.stage
        self._is_alive &= self._is_hopeful(self.bounds)
        is_wiped_out = self._live_counts() == 0
        if stage.best_energy == math.inf and is_wiped_out.any():
            stage.offer_bound(math.inf)
        needed = is_wiped_out | (stage.best_energy < math.inf)
        self._is_alive[(stage.energy.offsets[:-1] + stage.labels)[needed]] = True

    def kept(self) -> Ints:
        """Return the live labels as indices into `Energy.unary`. Each node has one at least."""
        self._prune()
        return np.flatnonzero(self._is_alive)

    def counts(self) -> Ints:
        self._prune()
        return self._live_counts()

    def _live_counts(self) -> Ints:
        return np.add.reduceat(self._is_alive, self.stage.energy.offsets[:-1], dtype=np.int64)

    def duals(self) -> PlainDuals:
        """Return the bounds of the labels of the stage's parent."""
        own = self.bounds[: len(self.stage.parent.energy.unary)]
        return PlainDuals(np.maximum(own, self.stage.lower_bound).copy)

    def entry_count(self) -> float:
        return entry_count(self.scopes, self.counts())
