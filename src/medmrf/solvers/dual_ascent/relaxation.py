"""The dual of the local polytope with a slave for each table, tightened by cycle inequalities.

Messages and multipliers move cost between tables without raising any labelling's energy, so the sum of
the tables' minima is a lower bound whatever their values. Komodakis and Paragios, CVPR 2009 (a slave
for each clique) and ECCV 2008 (cycles).
"""

import math

import numpy as np

from medmrf.mrf.ragged import starts_of
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, kernel
from medmrf.solvers.dual_ascent.cycle_inequalities import (
    NO_INEQUALITIES,
    Inequalities,
    SeparationSettings,
    frustrated_cycles,
)
from medmrf.solvers.dual_ascent.reparametrisation import (
    LEAST_WEIGHT,
    Scalings,
    add_messages,
    equalise_marginals,
    subtract_multipliers,
    update_cycle_multipliers,
)
from medmrf.solvers.exact.tables import Tables, add_minima

# What rounding may have added to the bound, as a share of the terms that cancel in it.
ROUNDING = 4e-15
# Table entries that all inequalities together may mark: 100 MB, and a fifth of a second a sweep.
MOST_MARKS = 10**8


class Relaxation:
    """`costs` are the tables as the duals leave them, each with minimum zero, and `bound` is the rest."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self._sizes, counts = np.diff(tables.start), np.diff(tables.offsets)
        self.message_start = starts_of(counts[tables.node])
        self.messages = np.zeros(self.message_start[-1])
        self._scratch = np.empty(((counts + 1) * np.diff(tables.node_first)).max())
        self._set_cycles(NO_INEQUALITIES)
        self.refresh()
        # A bound above this proves that no labelling is finite.
        finite = np.where(self.costs < np.inf, self.costs, 0.0)
        self.spread = float(np.maximum.reduceat(finite, tables.start[:-1]).sum())
        self.ceiling = self.bound + 2 * (self.spread + self.allowance) + 1e-9 * abs(self.bound)

    def _set_cycles(self, cycles: Inequalities) -> None:
        self.cycles, self._masks = cycles, cycles.masks(self.tables)

    @property
    def sweep_work(self) -> int:
        """Roughly the nanoseconds that a sweep takes."""
        tables, masks = self.tables, self._masks
        entries = 3 * len(tables.costs) + len(masks.is_marked)
        return entries + 12 * len(self.messages) + 20 * (len(tables.node) + len(masks.table))

    def refresh(self) -> None:
        """Compute the costs and the bound from the dual variables."""
        tables, strength = self.tables, self.cycles.strength
        self.costs = tables.costs.copy()
        add_messages(tables, self.message_start, self.messages, self.costs)
        if len(strength):
            subtract_multipliers(tables.start, self._masks, strength, self.costs)
        minima = np.minimum.reduceat(self.costs, tables.start[:-1])
        cancelling = np.abs(self.messages).sum() + strength @ self.cycles.length - minima[minima < 0].sum()
        self.allowance = float(ROUNDING * cancelling)
        self.bound = float(minima.sum() + strength.sum()) - self.allowance
        self.costs -= np.repeat(np.where(minima < np.inf, minima, 0.0), self._sizes)

    def heat(self, temperature: float) -> tuple[float, float]:
        """Weigh the entries at a temperature. Return the smoothed bound, and the tables' expected excess."""
        self._temperature = temperature
        excess = np.minimum(self.costs, -math.log(LEAST_WEIGHT) * temperature)
        self._weights = np.exp(excess / -temperature)
        totals = np.add.reduceat(self._weights, self.tables.start[:-1])
        expected = np.add.reduceat(excess * self._weights, self.tables.start[:-1]) / totals
        return self.bound - temperature * float(np.log(totals).sum()), float(expected.sum())

    def sweep(self, times: int) -> None:
        """Raise the smoothed bound at the temperature that `heat` has just set."""
        scalings = Scalings(self.message_start, np.ones_like(self.messages), np.zeros_like(self.messages))
        strength, totals = self.cycles.strength / self._temperature, np.empty(len(self._masks.table))
        for sweep in range(times):
            if len(strength):
                update_cycle_multipliers(self.tables.start, self._masks, self._weights, strength, totals)
            equalise_marginals(self.tables, self._weights, scalings, self._scratch, sweep % 4 < 2)
        self.messages = self.messages - self._temperature * (scalings.logarithm + np.log(scalings.product))
        self.cycles = self.cycles._replace(strength=strength * self._temperature)
        self.refresh()

    def repair(self, random: np.random.Generator, work: float, settings: SeparationSettings) -> float:
        """Swap the idle inequalities for those that the weights violate. Return the work done."""
        found, work = frustrated_cycles(self.tables, self._weights, random, work, settings)
        cycles = self.cycles.subset(self.cycles.strength > 0).joined(found)
        marks = starts_of(cycles.sizes(self.tables))[np.cumsum(cycles.length)]
        self._set_cycles(cycles.subset(marks <= MOST_MARKS))
        return work + 200 * len(self.cycles.steps)

    def excesses(self) -> Floats:
        """Return, for each kept label, how far above the bound every labelling with it must lie."""
        sums = np.zeros(len(self.tables.label))
        _sum_minima(self.tables, self.costs, sums)
        return sums

    def rounded(self, random: np.random.Generator, noise: float = 0.0) -> Ints:
        """Choose kept labels one node at a time, each the best given those before, up to some noise."""
        jitter = -noise * random.gumbel(size=len(self.tables.label))
        labels = np.full(self.tables.node_count, -1)
        _round(self.tables, self.costs.copy(), random.permutation(len(labels)), jitter, labels)
        return labels


@borrowing_kernel
def _sum_minima(tables: Tables, costs: Floats, sums: Floats) -> None:
    start = tables.start
    for slot in range(len(tables.node)):
        table, node = tables.table[slot], tables.node[slot]
        count = start[node + 1] - start[node]
        add_minima(costs, start[table], start[table + 1], tables.stride[slot], count, sums, start[node])


@kernel
def _round(tables: Tables, costs: Floats, roots: Ints, sums: Floats, labels: Ints) -> None:
    """Go breadth first, so that ties are broken alike across a region. Ruled-out entries become infinite."""
    start, queue, done, queued = tables.start, np.empty(len(labels), np.int64), 0, 0
    is_opened = np.zeros(len(start), np.int64)
    for root in roots:
        if labels[root] < 0:
            queue[queued], labels[root], queued = root, 0, queued + 1
        while done < queued:
            node, done = queue[done], done + 1
            slots = tables.node_slots[tables.node_first[node] : tables.node_first[node + 1]]
            count, at = start[node + 1] - start[node], start[node]
            for slot in slots:
                table = tables.table[slot]
                add_minima(costs, start[table], start[table + 1], tables.stride[slot], count, sums, at)
            for a in range(count):
                if sums[at + a] < sums[at + labels[node]]:
                    labels[node] = a
            for slot in slots:
                table, stride = tables.table[slot], tables.stride[slot]
                for begin in range(start[table], start[table + 1], count * stride):
                    for entry in range(count * stride):
                        if not labels[node] * stride <= entry < (labels[node] + 1) * stride:
                            costs[begin + entry] = np.inf
                if not is_opened[table]:
                    is_opened[table] = 1
                    for other in tables.node[tables.first[table] : tables.first[table + 1]]:
                        if labels[other] < 0:
                            queue[queued], labels[other], queued = other, 0, queued + 1
