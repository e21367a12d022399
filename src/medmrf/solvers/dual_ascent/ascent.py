"""Raising the dual bound by cooling.

Plain block-coordinate ascent stalls at corners of the dual. The smoothed dual has none, and its optimum
tends to the true one as the temperature falls. Each round cools from the start, more patiently than the
last, and between rounds the labels whose own bound passes the best energy are dropped.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from medmrf.runtime.errors import InputError
from medmrf.solvers.dual_ascent.cycle_inequalities import SeparationSettings
from medmrf.solvers.dual_ascent.relaxation import Relaxation
from medmrf.solvers.exact.dead_end_elimination import LiveLabels
from medmrf.solvers.exact.tables import tabulate
from medmrf.solvers.local_search.large_neighbourhoods import NeighbourhoodSearch

# Far below any cost that matters, and far above underflow.
COLDEST = 1e-200
# Nanoseconds: the most for a batch, the cost of its bookkeeping for each table entry, and at the least.
BATCH_WORK, ENTRY_WORK, CALL_WORK = 2e8, 25, 3e5
# The most table entries to work on. Each is held about five times, which makes 2 GB.
MOST_ENTRIES = 5e7


@dataclass(frozen=True)
class CoolingSettings:
    sweeps_a_batch: int = 16  # enough to repay computing the bound afresh
    cooling: float = 0.7  # the factor by which the temperature falls, when a batch gains less than...
    first_patience: float = 3e-2  # ...this share of the tables' expected excess
    patience_growth: float = 6  # the factor by which that share shrinks from round to round
    least_excess: float = 2e-5  # a round ends at an excess of its patience times the gap, or this share
    least_gain: float = 1e-3  # the ascent ends with a round that closes less than this share of the gap...
    least_rounds: int = 3  # ...but not before so many
    guessed_gap: float = 0.01  # as a share of the costs' spread, while no finite labelling is known
    rebuild_share: float = 0.8  # tables are rebuilt between rounds when live labels need under this share...
    restart_share: float = 0.2  # ...or at once, under this share
    stale_share: float = 1e-3  # and when a better labelling cuts the stake to this share, which blurs it


def can_afford(live: LiveLabels) -> bool:
    """Tell whether the tables fit in memory, and a few batches on them in the time that is left."""
    affordable = max(1e9 * live.stage.seconds_left, BATCH_WORK) / (10 * ENTRY_WORK)
    return live.entry_count() <= min(affordable, MOST_ENTRIES)


def require_room(live: LiveLabels, method: str) -> None:
    if live.entry_count() > MOST_ENTRIES:
        raise InputError(
            f"the method {method} writes a higher-order energy out as tables of at most {MOST_ENTRIES:.0e} "
            f"costs in all, but this one has {live.entry_count():.1e}; the method auto takes it"
        )


class SmoothedAscent:
    """Offers bounds to the stage, and hands each labelling that it rounds to the search."""

    def __init__(
        self, search: NeighbourhoodSearch, settings: CoolingSettings, separation: SeparationSettings | None
    ) -> None:
        """Without `separation`, no cycle is repaired, and the bound is the local polytope's."""
        self._live, self._stage, self._search = search.live, search.live.stage, search
        self._settings, self._separation = settings, separation
        self._random = np.random.default_rng(0)
        self.is_finished = False

    def steps(self) -> Iterator[float]:
        """Work, and yield the nanoseconds that each piece should have taken."""
        stage, patience, entries, rounds = self._stage, self._settings.first_patience, math.inf, 0
        while not self.is_finished:
            if self._live.entry_count() < self._settings.rebuild_share * entries or self._is_stale():
                entries = self._live.entry_count()
                yield self._rebuild()
            before = stage.lower_bound
            # Seeking cycles among many labels is dear, so the first round only thins the labels out.
            repairs = rounds > 0 or stage.energy.label_counts.max() == 2
            yield from self._cool(patience, self._separation if repairs else None)
            rounds, patience = rounds + 1, patience / self._settings.patience_growth
            has_stalled = stage.lower_bound - before <= self._settings.least_gain * self._gap()
            self.is_finished = rounds >= self._settings.least_rounds and has_stalled

    def _rebuild(self) -> float:
        self._kept = self._live.kept()
        tables = tabulate(self._stage.energy, self._live.scopes, self._kept)
        self._relaxation = Relaxation(tables)
        self._is_whole = bool(self._separation and (tables.costs == np.rint(tables.costs)).all())
        self._first_bound = self._relaxation.bound
        self._largest_stake = 0.0
        self._offer_bound()
        return ENTRY_WORK * len(tables.costs) + (self.propose_rounding() if self._stage.has_time() else 0)

    def _gap(self) -> float:
        if self._stage.best_energy < math.inf:
            return self._stage.best_energy - self._stage.lower_bound
        return self._settings.guessed_gap * self._relaxation.spread

    def _stake(self) -> float:
        """Return how far the bound may have to rise from where it began."""
        return self._stage.lower_bound + self._gap() - self._first_bound

    def _is_stale(self) -> bool:
        """Tell whether the duals have moved costs so much larger than the stake that they blur it."""
        return self._stake() < self._settings.stale_share * self._largest_stake

    def _first_temperature(self) -> float:
        relaxation = self._relaxation
        temperature = self._stake() / len(relaxation.tables.start)
        if self._stage.best_energy == math.inf:  # The stake is a guess, which a few huge costs would spoil.
            costs = relaxation.costs[:: 1 + len(relaxation.costs) // 100_000]
            costs = costs[(costs > 0) & (costs < np.inf)]
            temperature = min(temperature, float(np.median(costs))) if len(costs) else 1.0
        return max(temperature, COLDEST)

    def _cool(self, patience: float, separation: SeparationSettings | None) -> Iterator[float]:
        relaxation, credit = self._relaxation, 0.0
        temperature = self._first_temperature()
        self._largest_stake = max(self._largest_stake, self._stake())
        smoothed, _ = relaxation.heat(temperature)
        while True:
            sweeps = int(np.clip(BATCH_WORK // relaxation.sweep_work, 1, self._settings.sweeps_a_batch))
            work = sweeps * relaxation.sweep_work + ENTRY_WORK * len(relaxation.costs) + CALL_WORK
            relaxation.sweep(sweeps)
            self._offer_bound()
            before, (smoothed, excess) = smoothed, relaxation.heat(temperature)
            credit += work
            yield work
            if separation and credit > 0:
                work = relaxation.repair(self._random, credit, separation)
                credit = min(credit - work, 0.0)
                yield work
            # Gains that the bound's rounding could explain are none.
            noise = relaxation.allowance + 1e-14 * abs(smoothed)
            if smoothed - before > patience * excess * sweeps / self._settings.sweeps_a_batch + noise:
                continue
            yield self.propose_rounding()
            self._live.learn(self._kept, relaxation.bound, relaxation.excesses())
            has_shrunk = self._live.entry_count() < self._settings.restart_share * len(relaxation.costs)
            is_cold = excess <= max(patience, self._settings.least_excess) * self._gap() + noise
            if has_shrunk or self._is_stale() or is_cold or temperature < COLDEST:
                return
            temperature *= self._settings.cooling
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
        return 3 * relaxation.sweep_work + CALL_WORK + self._search.polish_and_fuse(labels)

    def roundings(self) -> Iterator[float]:
        """Round again and again, with noise of many sizes. Start after `steps`."""
        while True:
            share = self._gap() / self._stage.energy.node_count
            yield self.propose_rounding(share * 10 ** self._random.uniform(-2, 0.5))
