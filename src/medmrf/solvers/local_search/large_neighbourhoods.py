"""Large neighbourhood search, and fusion moves.

A move offers each node a few labels, its present one among them, fixes enough nodes that the rest form
a narrow graph, and minimises over those exactly. So no move raises the energy or, while constraints are
violated, the number of violations. Offering the labels of two labellings fuses them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from medmrf.mrf.ragged import least_labels
from medmrf.runtime.arrays import Ints
from medmrf.solvers.exact.buckets import ELIMINATION_WORK, eliminate
from medmrf.solvers.exact.dead_end_elimination import LiveLabels
from medmrf.solvers.exact.orders import PLANNING_WORK, plan_elimination
from medmrf.solvers.exact.tables import tabulate
from medmrf.solvers.local_search.annealing import chain_at, change_costs, sample

# Nanoseconds: for a move's calls, for each slot that it passes over, and the most for a piece of annealing.
CALL_WORK, SLOT_WORK, PIECE_WORK = 6e5, 40, 5e7
# And for each free node of a move.
NODE_WORK = 5e3


@dataclass(frozen=True)
class SearchSettings:
    quick_bits: int = 9  # the largest table of a quick move has 2**quick_bits entries
    widest_bits: int = 17  # wider moves are tried, up to this, while those fail
    most_move_entries: int = 2**26  # in all tables of a move: a fraction of a second, and some 100 MB
    most_free_nodes: int = 50_000  # in a move, whose plan then takes about a quarter of a second
    few_labels: int = 8  # up to so many, a move may offer a node all its live labels
    most_annealed_entries: float = 1e7  # annealing needs the whole energy as tables
    first_sweeps: int = 2  # annealing begins as a quench, which is all that a large energy may have time for
    sweep_growth: float = 1.5  # each annealing is longer than the last by this factor...
    most_sweeps: int = 20_000  # ...up to so many sweeps
    most_work: float = 1e10  # ns in all, when there is no time limit
    patience_a_label: float = 1e6  # ns without gain for each label, when there is no time limit...
    most_patience: float = 1e9  # ...and at the most


class NeighbourhoodSearch:
    """Holds a labelling as good as the stage's best, which may drift among equals or be infeasible.

    Its methods count their work in the nanoseconds that it should take.
    """

    def __init__(self, live: LiveLabels, settings: SearchSettings) -> None:
        self.live, self._stage, self._energy = live, live.stage, live.stage.energy
        self._starts = self._energy.offsets[:-1]
        self._random = np.random.default_rng(1)
        self._labels, self._value = self._stage.labels, math.inf
        self.settings, self._work = settings, 0.0
        self.patience = min(settings.patience_a_label * len(self._energy.unary), settings.most_patience)

    def shares(self) -> dict[Iterator[float], float]:
        """Return the searches that suit the energy's size, each with one share of the work."""
        can_anneal = self.live.entry_count() <= self.settings.most_annealed_entries
        return {self.moves(): 1.0} | ({self.annealings(): 1.0} if can_anneal else {})

    def _spent(self) -> float:
        work, self._work = self._work, 0.0
        return work

    def _best(self) -> Ints:
        if self._stage.best_energy < self._value:
            self._labels, self._value = self._stage.labels, self._stage.best_energy
        return self._labels

    def _adopt(self, labels: Ints) -> None:
        value = self._stage.offer_labels(labels)
        if value <= self._value:
            self._labels, self._value = labels, value

    def _move(self, labels: Ints, offered: Ints, bits: float) -> Ints:
        """Return a best labelling of a block. `offered` holds indices into `Energy.unary`."""
        energy, scopes, random = self._energy, self.live.scopes, self._random
        # Planning cannot be interrupted, so it must fit into the time that is left.
        most_free = int(np.clip(1e9 * self._stage.seconds_left / NODE_WORK, 0, self.settings.most_free_nodes))
        if most_free == 0:
            return labels
        is_offered = np.zeros(len(energy.unary), bool)
        is_offered[offered] = is_offered[self._starts + labels] = True
        kept = np.flatnonzero(is_offered)
        kept_counts = np.diff(np.searchsorted(kept, energy.offsets))
        free = np.flatnonzero(kept_counts > 1)
        if len(free) > most_free:
            free = np.roll(free, random.integers(len(free)))[:most_free]
        counts = np.ones_like(kept_counts)
        counts[free] = kept_counts[free]
        self._work += CALL_WORK + SLOT_WORK * (len(scopes.nodes) + len(labels)) + 3 * len(is_offered)
        if len(free) == 0:
            return labels
        bits = max(min(bits, math.log2(self.settings.most_move_entries / len(free))), math.log2(counts.max()))
        noise, bias = 2 * random.random(len(counts)), random.random(len(counts)) ** random.uniform(0.2, 2)
        plan = plan_elimination(scopes, counts, bits, noise, min_fill=True, bias=bias)
        assert plan is not None
        is_offered[kept[np.repeat(plan.is_fixed, kept_counts)]] = False
        is_offered[self._starts + labels] = True
        tables = tabulate(energy, scopes, np.flatnonzero(is_offered), with_constants=False).softened()
        self._work += ELIMINATION_WORK * plan.work + 10 * len(tables.costs)
        self._work += PLANNING_WORK * np.count_nonzero(counts[scopes.nodes] > 1)
        best = eliminate(tables, plan, self._stage.has_time)
        return labels if best is None else tables.energy_labels(best)

    def _offers(self, labels: Ints) -> Ints:
        """Choose labels for a move: all, those that the dual favours, or guesses."""
        live, random, counts = self.live, self._random, self._energy.label_counts
        if live.counts().max() <= self.settings.few_labels and (counts.max() == 2 or random.random() < 0.6):
            return live.kept()
        offers = random.integers(1, 4)
        if live.guide is None or len(live.guide) > 10**6 or random.random() < 0.2:
            return np.concatenate([self._starts + self._guess(labels) for _ in range(offers)])
        scores = live.guide.copy()
        scores[self._starts + labels] = np.inf
        runners_up = np.minimum.reduceat(scores, self._starts)
        runners_up = runners_up[runners_up < np.inf]
        scale = np.median(runners_up) * random.random() if len(runners_up) else 0.0
        scores -= scale * random.gumbel(size=len(scores))
        self._work += 50 * len(scores)
        chosen = []
        for _ in range(offers):
            chosen.append(self._starts + least_labels(scores, self._energy.offsets))
            scores[chosen[-1]] = np.inf
        return np.concatenate(chosen)

    def _guess(self, labels: Ints) -> Ints:
        """Return one label for all, a neighbour's label, the next label up or down, or any."""
        random, counts, nodes = self._random, self._energy.label_counts, self.live.scopes.nodes
        kind, guess = random.integers(5), labels.copy()
        if kind == 0:
            guess[:] = random.integers(counts.max())
        elif kind <= 2 and len(nodes) > 1:
            pairs = np.flatnonzero(labels[nodes[:-1]] != labels[nodes[1:]])
            pairs = random.permutation(pairs[~np.isin(pairs + 1, self.live.scopes.first, kind="table")])
            flipped = random.integers(2, size=len(pairs))
            guess[nodes[pairs + flipped]] = labels[nodes[pairs + 1 - flipped]]
        elif kind == 3:
            guess += random.choice([-1, 1])
        else:
            guess = random.integers(counts)
        return np.clip(guess, 0, counts - 1)

    def fuse(self, labels: Ints) -> float:
        """Take the best parts of a labelling into the best one. Return the work done."""
        best, value = self._best(), self._stage.offer_labels(labels)
        better, worse = (labels, best) if value < self._value else (best, labels)
        self._adopt(self._move(better, self._starts + worse, self.settings.quick_bits + 3))
        return self._spent()

    def polish_and_fuse(self, labels: Ints) -> float:
        if self._stage.offer_labels(labels) <= self._stage.lower_bound:
            return CALL_WORK
        return self.fuse(self._move(labels, self._offers(labels), self.settings.quick_bits))

    def moves(self) -> Iterator[float]:
        """Move from the best labelling again and again, at times more widely while that brings nothing."""
        failures = 0
        while True:
            labels, before = self._best(), self._value
            widest = min(self.settings.quick_bits + failures // 2, self.settings.widest_bits)
            offered, bits = self._offers(labels), self._random.uniform(self.settings.quick_bits, widest)
            self._adopt(self._move(labels, offered, bits))
            failures = 0 if self._value < before else failures + 1
            yield self._spent()

    def annealings(self) -> Iterator[float]:
        """Heat the best labelling, cool it, and fuse what comes out; each time for longer."""
        random, sweeps, entries = self._random, float(self.settings.first_sweeps), math.inf
        while True:
            if self.live.entry_count() < entries / 2:
                entries, kept = self.live.entry_count(), self.live.kept()
                tables = tabulate(self._energy, self.live.scopes, kept).softened()
                yield 10 * len(tables.costs)
            nearest = np.searchsorted(kept, self._starts + self._best()) - tables.offsets[:-1]
            chain = chain_at(tables, np.minimum(nearest, np.diff(tables.offsets) - 1))
            changes = np.abs(change_costs(tables, chain))
            cheapest = np.minimum.reduceat(np.where(changes > 0, changes, np.inf), tables.offsets[:-1])
            cheapest = cheapest[cheapest < np.inf]
            hot = 1.0
            if len(cheapest):
                hot = np.quantile(cheapest, random.random()) * 10 ** random.uniform(-1, 0)
            temperatures = np.append(hot * np.linspace(1, 0.1, int(sweeps)), [0.0] * 3)
            done, piece = 0, 1
            while done < len(temperatures):
                work = sample(tables, chain, temperatures[done : done + piece], random)
                done, piece = done + piece, 1 + int(min(PIECE_WORK * piece / work, 8 * piece))
                if self._stage.seconds_left <= 0 or done >= len(temperatures):
                    self._stage.offer_labels(tables.energy_labels(chain.labels))
                yield work + CALL_WORK / 4
            yield self.polish_and_fuse(tables.energy_labels(chain.labels))
            sweeps = min(sweeps * self.settings.sweep_growth, self.settings.most_sweeps)
