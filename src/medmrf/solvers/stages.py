"""Running one method inside another, on the same energy or on an equal one without pattern factors.

A pattern factor is the minimum, over one more node that names a pattern or the default, of pairwise
terms that hold each member to that pattern. Those terms form a star, so they relax no worse than the
factor itself, and their size grows with the number of patterns and never as L^k.
"""

import math

import numpy as np

from medmrf.mrf.energy import Energy, variant
from medmrf.mrf.factors import CLIQUE_TABLE, PN_POTTS, Factors, find_entries
from medmrf.mrf.pairwise import TABLE, Edges
from medmrf.mrf.ragged import spans, starts_of
from medmrf.runtime.arrays import Ints
from medmrf.runtime.errors import InputError
from medmrf.solvers.run import Run

MOST_STAR_COSTS = 2**28  # 2 GiB of float64


class Stage(Run):
    """A run on an energy without pattern factors, which passes all that it finds to its parent."""

    def __init__(self, parent: Run, seconds: float = math.inf, gap: float | None = None) -> None:
        """With a `gap`, that one counts as closed whatever the method inside asks for."""
        self.parent, self._gap = parent, gap
        self._is_pattern = parent.energy.factors.kind != CLIQUE_TABLE
        energy = _without_patterns(parent.energy) if self._is_pattern.any() else parent.energy
        super().__init__(energy, None, min(seconds, parent.seconds_left))
        self.labels, self.best_energy = self._extended(parent.labels), parent.best_energy
        self.has_start = parent.has_start or parent.best_energy < math.inf
        self.start_duals, self.lower_bound = parent.start_duals, parent.lower_bound

    def _extended(self, labels: Ints) -> Ints:
        """Give each added node the pattern that its clique's labels match."""
        outer = self.parent.energy
        if outer is self.energy:
            return labels
        entries = np.empty(outer.factor_count, np.int64)
        find_entries(outer.factors, outer.offsets, labels, entries)
        return np.concatenate([labels, entries[self._is_pattern]], dtype=np.int32)

    def offer_labels(self, labels: Ints, value: float | None = None) -> float:
        outer = self.parent.energy
        value = self.parent.offer_labels(labels[: outer.node_count], value if outer is self.energy else None)
        if self.parent.best_energy < self.best_energy:
            self.labels, self.best_energy = self._extended(self.parent.labels), self.parent.best_energy
        return value

    def offer_bound(self, lower_bound: float) -> None:
        super().offer_bound(lower_bound)
        self.parent.offer_bound(lower_bound)

    def end_iteration(self, gap: float = 0.0) -> bool:
        if self.parent.end_iteration(gap if self._gap is None else self._gap):
            self.stop_reason = self.parent.stop_reason
        elif self.seconds_left <= 0:
            self.stop_reason = "time"
        return self.stop_reason is not None


def _without_patterns(energy: Energy) -> Energy:
    factors = energy.factors
    is_table = factors.kind == CLIQUE_TABLE
    chosen = np.flatnonzero(~is_table)
    counts = factors.pattern_count[chosen] + 1
    choice_costs = factors.parameters[spans(factors.start[chosen], counts)] * factors.weight[chosen].repeat(
        counts
    )
    edges = Edges._make(map(np.concatenate, zip(energy.edges, _stars(energy, chosen), strict=True)))
    shared = {"parameters": factors.parameters, "patterns": factors.patterns}
    shared["nodes"] = factors.nodes[np.repeat(is_table, factors.arity)]
    tables = Factors._make(shared[k] if k in shared else v[is_table] for k, v in factors._asdict().items())
    unary = np.concatenate([energy.unary, choice_costs])
    return variant(
        energy, np.concatenate([energy.label_counts, counts]), unary=unary, edges=edges, factors=tables
    )


def _stars(energy: Energy, chosen: Ints) -> Edges:
    """Return the edges from the members of the chosen factors to the added nodes. Equal tables are shared."""
    factors = energy.factors
    arity = factors.arity[chosen]
    factor, slot = np.repeat(chosen, arity), spans(0, arity)
    members = factors.nodes[starts_of(factors.arity)[factor] + slot]
    added = energy.node_count + np.repeat(np.arange(len(chosen)), arity)
    # Where the member's column of patterns begins, and its stride; Pⁿ Potts stores no column.
    stride = np.where(factors.kind[factor] == PN_POTTS, 0, factors.arity[factor])
    column = (factors.pattern_start[factor] + slot) * (stride > 0)
    traits = np.column_stack([energy.label_counts[members], factors.pattern_count[factor], column, stride])
    distinct, which = np.unique(traits, axis=0, return_inverse=True)
    starts = starts_of(distinct[:, 0] * (distinct[:, 1] + 1))
    if starts[-1] > MOST_STAR_COSTS:
        raise InputError("the pattern factors have too many labels times patterns to solve in 2 GiB")
    tables = [np.full((labels, patterns + 1), np.inf) for labels, patterns in distinct[:, :2]]
    for table, (_, patterns, begin, step) in zip(tables, distinct, strict=True):
        wanted = factors.patterns[begin::step][:patterns] if step else np.arange(patterns)
        table[:, 0] = table[wanted, 1 + np.arange(patterns)] = 0.0
    return Edges(
        np.column_stack([members, added]).astype(np.int32),
        np.full(len(members), TABLE, np.int8),
        np.ones(len(members)),
        len(energy.edges.parameters) + starts[which.ravel()],
        np.concatenate([table.ravel() for table in tables]),
    )
