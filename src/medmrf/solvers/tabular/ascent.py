"""Raising the dual bound by cooling.

Plain block-coordinate ascent stalls at corners of the dual. The smoothed dual has none, and its optimum
tends to the true one as the temperature falls. Each round cools from the start, more patiently than the
last, and between rounds the labels whose own bound passes the best energy are dropped.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.solvers.tabular.relaxation import Relaxation
from medmrf.solvers.tabular.survivors import Survivors
from medmrf.solvers.tabular.tables import tabulate

COOLING = 0.7
# Far below any cost that matters, and far above underflow.
COLDEST = 1e-200
# The temperature falls when a batch of sweeps gains less than this share of the tables' expected excess...
FIRST_PATIENCE = 3e-2
# ...a share that shrinks by this factor from round to round.
PATIENCE_GROWTH = 6
# A round ends when the excess is below the gap times its patience, but never needs less than this share.
LEAST_EXCESS = 2e-5
# The ascent ends with a round that closes less than this share of the gap, but not before this many rounds.
LEAST_GAIN, LEAST_ROUNDS = 1e-3, 3
# Where no finite labelling is known, the gap is taken for this share of the spread of the costs.
GUESSED_GAP = 0.01
SWEEPS_A_BATCH = 16
# Nanoseconds: the most for a batch, the cost of its bookkeeping for each table entry, and at the least.
BATCH_WORK, ENTRY_WORK, CALL_WORK = 2e8, 25, 3e5
# The tables are written anew when the surviving labels need less than this share of them: between rounds,
# and at once.
REBUILD_SHARE, RESTART_SHARE = 0.8, 0.2
# They are also written anew when a better labelling cuts the stake to this share.
STALE_SHARE = 1e-3
# The most table entries to work on. Each is held about five times, which makes 2 GB.
MOST_ENTRIES = 5e7


@dataclass(frozen=True)
class LabelBounds:
    bounds: Floats

    def min_marginals(self) -> Floats:
        return self.bounds.copy()


def label_bounds(survivors: Survivors) -> LabelBounds:
    own_labels = len(survivors.stage.parent.energy.unary)
    return LabelBounds(np.maximum(survivors.bounds[:own_labels], survivors.stage.lower_bound))


def can_afford(survivors: Survivors) -> bool:
    """Tell whether the tables fit in memory, and a few batches on them in the time that is left."""
    affordable = max(1e9 * survivors.stage.seconds_left, BATCH_WORK) / (10 * ENTRY_WORK)
    return survivors.entry_count() <= min(affordable, MOST_ENTRIES)


def require_room(survivors: Survivors, method: str) -> None:
    if survivors.entry_count() > MOST_ENTRIES:
        raise InputError(
            f"the method {method} writes a higher-order energy out as tables of at most {MOST_ENTRIES:.0e} "
            f"costs in all, but this one has {survivors.entry_count():.1e}; the method auto takes it"
        )


class Ascent:
    """Offers bounds to the stage, and hands each labelling that it rounds to `propose`."""

    def __init__(self, survivors: Survivors, propose: Callable[[Ints], float], *, repairs: bool) -> None:
        """`propose` returns the work that it did. Without `repairs`, the bound is the local polytope's."""
        self._survivors, self._stage, self._propose = survivors, survivors.stage, propose
        self._repairs = repairs
        self._random = np.random.default_rng(0)
        self.is_finished = False

    def steps(self) -> Iterator[float]:
        """Work, and yield the nanoseconds that each piece should have taken."""
        stage, patience, entries, rounds = self._stage, FIRST_PATIENCE, math.inf, 0
        while not self.is_finished:
            if self._survivors.entry_count() < REBUILD_SHARE * entries or self._is_stale():
                entries = self._survivors.entry_count()
                yield self._rebuild()
            before = stage.lower_bound
            # Seeking cycles among many labels is dear, so the first round only thins the labels out.
            repairs = self._repairs and (rounds > 0 or stage.energy.label_counts.max() == 2)
            yield from self._cool(patience, repairs)
            rounds, patience = rounds + 1, patience / PATIENCE_GROWTH
            self.is_finished = (
                rounds >= LEAST_ROUNDS and stage.lower_bound - before <= LEAST_GAIN * self._gap()
            )

    def _rebuild(self) -> float:
        self._kept = self._survivors.kept()
        tables = tabulate(self._stage.energy, self._survivors.scopes, self._kept)
        self._relaxation = Relaxation(tables)
        self._is_whole = self._repairs and bool((tables.costs == np.rint(tables.costs)).all())
        self._first_bound = self._relaxation.bound
        self._largest_stake = 0.0
        self._offer_bound()
        return ENTRY_WORK * len(tables.costs) + self.propose_rounding()

    def _gap(self) -> float:
        if self._stage.best_energy < math.inf:
            return self._stage.best_energy - self._stage.lower_bound
        return GUESSED_GAP * self._relaxation.spread

    def _stake(self) -> float:
        """Return how far the bound may have to rise from where it began."""
        return self._stage.lower_bound + self._gap() - self._first_bound

    def _is_stale(self) -> bool:
        """Tell whether the duals have moved costs so much larger than the stake that they blur it."""
        return self._stake() < STALE_SHARE * self._largest_stake

    def _first_temperature(self) -> float:
        relaxation = self._relaxation
        temperature = self._stake() / len(relaxation.tables.start)
        if self._stage.best_energy == math.inf:  # The stake is a guess, which a few huge costs would spoil.
            costs = relaxation.costs[:: 1 + len(relaxation.costs) // 100_000]
            costs = costs[(costs > 0) & (costs < np.inf)]
            temperature = min(temperature, float(np.median(costs))) if len(costs) else 1.0
        return max(temperature, COLDEST)

    def _cool(self, patience: float, repairs: bool) -> Iterator[float]:
        relaxation, credit = self._relaxation, 0.0
        temperature = self._first_temperature()
        self._largest_stake = max(self._largest_stake, self._stake())
        smoothed, _ = relaxation.heat(temperature)
        while True:
            sweeps = int(np.clip(BATCH_WORK // relaxation.sweep_work, 1, SWEEPS_A_BATCH))
            work = sweeps * relaxation.sweep_work + ENTRY_WORK * len(relaxation.costs) + CALL_WORK
            relaxation.sweep(sweeps)
            self._offer_bound()
            before, (smoothed, excess) = smoothed, relaxation.heat(temperature)
            credit += work
            yield work
            if repairs and credit > 0:
                work = relaxation.repair(self._random, credit)
                credit = min(credit - work, 0.0)
                yield work
            # Gains that the bound's rounding could explain are none.
            noise = relaxation.allowance + 1e-14 * abs(smoothed)
            if smoothed - before > patience * excess * sweeps / SWEEPS_A_BATCH + noise:
                continue
            yield self.propose_rounding()
            self._survivors.learn(self._kept, relaxation.bound, relaxation.excesses())
            if self._survivors.entry_count() < RESTART_SHARE * len(relaxation.costs) or self._is_stale():
                return
            if excess <= max(patience, LEAST_EXCESS) * self._gap() + noise or temperature < COLDEST:
                return
            temperature *= COOLING
            smoothed, _ = relaxation.heat(temperature)

    def _offer_bound(self) -> None:
        bound = self._relaxation.bound
        if bound > self._relaxation.ceiling:
            bound = math.inf
        elif self._is_whole and abs(bound) < 1e9:
            bound = math.ceil(bound - 1e-5)
        self._stage.offer_bound(bound)

    def propose_rounding(self, noise: float = 0.0) -> float:
        relaxation = self._relaxation
        labels = relaxation.tables.energy_labels(relaxation.rounded(self._random, noise))
        return 3 * relaxation.sweep_work + CALL_WORK + self._propose(labels)

    def roundings(self) -> Iterator[float]:
        """Round again and again, with noise of many sizes. Start after `steps`."""
        while True:
            share = self._gap() / self._stage.energy.node_count
            yield self.propose_rounding(share * 10 ** self._random.uniform(-2, 0.5))
