"""The slaves of dual decomposition: chains that are minimised apart, and are paid to agree.

A node's costs are split evenly over its copies. Any extra costs that add up to zero over a node's copies
leave the energy as it is, so the sum of the chains' exact minima is then a lower bound.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medmrf.mrf.domains import Positions
from medmrf.mrf.energy import Energy, variant
from medmrf.mrf.pairwise import GRID_SPRING, KIND_NAMES
from medmrf.mrf.ragged import spans, starts_of
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.solvers.message_passing.chains import split_into_chains
from medmrf.solvers.message_passing.passing import HALVING_LABELS, Passing, in_node_order
from medmrf.solvers.run import Run


class Slaves:
    """The chains of an energy. Extra costs and multipliers cover only the copies of shared nodes."""

    def __init__(self, energy: Energy) -> None:
        self.energy = energy
        self.chains = chains = split_into_chains(energy.edges.ends, energy.node_count)
        counts, copy_counts = energy.label_counts[chains.nodes], np.bincount(chains.nodes)[chains.nodes]
        self.label_origins = spans(energy.offsets[chains.nodes], counts)
        self._unary = energy.unary[self.label_origins] / np.repeat(copy_counts, counts)
        positions = _copied(energy.positions, chains.nodes, self.label_origins)
        copies = np.arange(len(chains.nodes))
        middle = chains.bounds[np.searchsorted(chains.bounds, len(copies) // 2)]
        parts = np.split(copies, [middle]) if len(self._unary) >= HALVING_LABELS else [copies]
        edges = energy.edges._replace(ends=chains.ends)
        split = variant(energy, counts, unary=self._unary, edges=edges, positions=positions)
        self.passing = Passing(split, [parts], np.float64, is_forest=True)
        self.shared = np.flatnonzero(copy_counts > 1)
        self.shared_counts = counts[self.shared]
        self.shared_labels = spans(split.offsets[self.shared], self.shared_counts)
        self._copy_counts = copy_counts[self.shared]
        self._first_copies = np.unique(chains.nodes, return_index=True)[1]

    def minimise(self, extra: Floats, run: Run | None = None) -> float | None:
        """Return the sum of the chains' minima under extra costs, or None if the run's time ran out."""
        unary = self._unary.copy()
        unary[self.shared_labels] += extra
        self.passing.set_unary(unary)
        self.passing.messages[:] = 0
        if not self.passing.sweep(False, lambda: run is None or run.has_time()):
            return None
        # The extra costs add up to zero only within their rounding.
        rounding = 4 * np.finfo(float).eps * len(self.shared) * np.abs(extra).max(initial=0)
        return self.passing.lower_bound - float(rounding)

    def of_first_copies(self, labels: Ints) -> Ints:
        return labels[self._first_copies]

    def agree(self, labels: Ints) -> bool:
        return np.array_equal(labels, self.of_first_copies(labels)[self.chains.nodes])

    def conditioned_labels(self) -> Ints:
        """Label the nodes in turn, given the earlier ones' labels and the chains' messages from the rest."""
        whole, returned = self._whole, self.passing.fork()
        returned.sweep(True)
        ends, copies = self.energy.edges.ends, self.chains.ends
        is_along = np.repeat((ends[:, 0] < ends[:, 1]) == (copies[:, 0] < copies[:, 1]), np.diff(whole.slots))
        whole.messages[:] = np.where(is_along, self.passing.messages, returned.messages)
        return whole.labels()

    @cached_property
    def _whole(self) -> Passing:
        return in_node_order(self.energy, np.float64)

    def extra_from_messages(self, passing: Passing) -> Floats:
        """Turn TRW-S's messages into extra costs whose bound is as good.

        In a backward sweep, what an edge's later end puts in, plus the edge's costs, less what its earlier
        end takes out, is never negative. So each chain is given these terms for the ends of its edges.
        """
        passing.sweep(True)
        arrived = passing.messages.astype(np.float64)
        passing.sweep(False)
        ends, counts = passing.costs.ends, passing.costs.label_counts
        is_later = ends != passing.earlier_ends()[:, None]
        later, earlier = ends[is_later], ends[~is_later]
        beliefs = passing.beliefs[spans(passing.graph.rows[later], counts[later])]
        with np.errstate(invalid="ignore"):
            shares = np.repeat(passing.graph.shares[later], counts[later])
            put_in = shares * beliefs - arrived[spans(passing.slots[:-1], counts[later])]
        taken_out = passing.messages[spans(passing.slots[:-1], counts[earlier])]
        terms = np.zeros(len(self._unary))
        for copies, values in (self.chains.ends[is_later], put_in), (self.chains.ends[~is_later], -taken_out):
            labels = spans(self.passing.energy.offsets[copies], self.passing.costs.label_counts[copies])
            np.add.at(terms, labels, np.where(np.isfinite(values), values, 0))
        return self.centred_by_label(terms[self.shared_labels])

    def centred_by_label(self, values: Floats) -> Floats:
        """Take from each shared label's value the mean over the copies of its node."""
        groups, sizes = self._label_groups
        return values - (np.bincount(groups, values) / sizes)[groups]

    @cached_property
    def _label_groups(self) -> tuple[Ints, Ints]:
        _, groups, sizes = np.unique(
            self.label_origins[self.shared_labels], return_inverse=True, return_counts=True
        )
        return groups, sizes

    def centred_by_copy(self, vectors: Floats) -> Floats:
        """Take from each shared copy's vector the mean over the copies of its node."""
        nodes = self.chains.nodes[self.shared]
        sums = np.zeros((len(self._first_copies), vectors.shape[1]))
        np.add.at(sums, nodes, vectors)
        return vectors - sums[nodes] / self._copy_counts[:, None]

    @cached_property
    def shared_starts(self) -> Ints:
        """Where each shared copy's labels begin among the shared labels."""
        return starts_of(self.shared_counts)[:-1]

    @cached_property
    def shared_positions(self) -> Floats:
        """The position of each shared label, measured from that of its node's first label."""
        grids, nodes = self.energy.positions, self.chains.nodes[self.shared]
        if len(grids.points):
            points = grids.points[self.label_origins[self.shared_labels]]
            return points - self.by_label(points[self.shared_starts])
        labels = np.arange(len(self.shared_labels)) - self.by_label(self.shared_starts)
        shape = grids.shape[nodes]
        strides = self.shared_counts[:, None] // np.cumprod(shape, axis=1)
        cells = labels[:, None] // self.by_label(strides) % self.by_label(shape)
        return np.multiply(cells, self.by_label(grids.step[nodes]), dtype=np.float64)

    def by_label(self, values: Array) -> Array:
        """Repeat each shared copy's values for each of its labels."""
        return np.repeat(values, self.shared_counts, axis=0)

    def positions_of(self, labels: Ints) -> Floats:
        """Return where the shared copies lie, given the labels of all copies."""
        return self.shared_positions[self.shared_starts + labels[self.shared]]

    def linear_costs(self, slopes: Floats) -> Floats:
        """Return extra costs that are linear in position, given a vector for each shared copy."""
        return np.einsum("ld,ld->l", self.shared_positions, self.by_label(slopes))


def _copied(positions: Positions, nodes: Ints, labels: Ints) -> Positions:
    if len(positions.origin):
        return Positions._make([*(part[nodes] for part in positions[:3]), positions.points])
    return positions._replace(points=positions.points[labels]) if len(positions.points) else positions


def require_springs(energy: Energy, method: str) -> None:
    others = energy.edges.kind[energy.edges.kind < GRID_SPRING]
    if len(others):
        raise InputError(
            f"{method} needs labels that are positions, joined by Springs, "
            f"and this energy has {KIND_NAMES[others[0]]} costs; trws takes them"
        )


@dataclass(frozen=True)
class SlaveDuals:
    """The extra costs that gave the best bound."""

    slaves: Slaves
    extra: Floats

    def min_marginals(self) -> Floats:
        """Fixing a label raises the minimum of each chain through its node by that chain's excess."""
        slaves = self.slaves
        bound = slaves.minimise(self.extra)
        if bound is None or bound == np.inf:
            return np.full(len(slaves.energy.unary), np.inf)
        passing = slaves.passing.fork()
        passing.sweep(True)
        return bound + np.bincount(slaves.label_origins, passing.raised_beliefs(-passing.forward_minima))
