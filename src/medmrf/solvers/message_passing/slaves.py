"""The slaves of dual decomposition: chains that are minimised apart, and are paid to agree.

A node's costs are split evenly over its copies. Any extra costs that add up to zero over a node's copies
leave the energy as it is, so the sum of the chains' exact minima is then a lower bound.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medmrf.mrf.domains import Positions, cells_of
from medmrf.mrf.energy import Energy, variant
from medmrf.mrf.pairwise import GRID_SPRING, KIND_NAMES
from medmrf.mrf.ragged import spans
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.solvers.message_passing.chains import split_into_chains
from medmrf.solvers.message_passing.passing import HALVING_LABELS, Passing, always, in_node_order


class Slaves:
    """The chains of an energy. Extra costs are laid out like the unary costs of `split`, copy by copy."""

    def __init__(self, energy: Energy) -> None:
        self.energy = energy
        self.chains = chains = split_into_chains(energy.edges.ends, energy.node_count)
        self.copy_counts = np.bincount(chains.nodes)[chains.nodes]
        self._origins, counts = energy.offsets[chains.nodes], energy.label_counts[chains.nodes]
        self._first_copies = np.empty(energy.node_count, np.int64)
        self._first_copies[chains.nodes[::-1]] = np.arange(len(chains.nodes))[::-1]
        edges, positions = energy.edges._replace(ends=chains.ends), _copied(energy, chains.nodes)
        self.split = variant(energy, counts, unary=np.zeros(counts.sum()), edges=edges, positions=positions)

    @cached_property
    def passing(self) -> Passing:
        copies, bounds = np.arange(self.split.node_count), self.chains.bounds
        middle = bounds[np.searchsorted(bounds, len(copies) // 2)]
        parts = np.split(copies, [middle]) if len(self.split.unary) >= HALVING_LABELS else [copies]
        return Passing(self.split, [parts], np.float64, is_forest=True)

    def minimise(self, extra: Floats, may_go_on: Callable[[], bool] = always) -> float | None:
        """Return the sum of the chains' minima under extra costs, or None if told to stop."""
        if not may_go_on():
            return None
        passing = self.passing
        if not may_go_on():  # Building that takes as long as a sweep.
            return None
        self.split.unary[:] = extra
        self._add_shares(self.energy.unary, 1.0, self.split.unary)
        passing.set_unary(self.split.unary)
        passing.messages[:] = 0
        if not passing.sweep(False, may_go_on):
            return None
        # The extra costs add up to zero only within their rounding.
        rounding = 4 * np.finfo(float).eps * self.split.node_count * max(extra.max(), -extra.min())
        return passing.lower_bound - float(rounding)

    def of_first_copies(self, labels: Ints) -> Ints:
        return labels[self._first_copies]

    def agree(self, labels: Ints) -> bool:
        return np.array_equal(labels, self.of_first_copies(labels)[self.chains.nodes])

    def conditioned_labels(self, may_go_on: Callable[[], bool]) -> Ints | None:
        """Label the nodes in turn, given the earlier ones' labels and the chains' messages from the rest."""
        if not (may_go_on() and (returned := self.passing.fork()).sweep(True, may_go_on) and may_go_on()):
            return None
        whole, ends, copies = self._whole, self.energy.edges.ends, self.chains.ends
        is_along = np.repeat((ends[:, 0] < ends[:, 1]) == (copies[:, 0] < copies[:, 1]), np.diff(whole.slots))
        np.copyto(returned.messages, self.passing.messages, where=is_along)
        whole.messages = returned.messages
        return whole.labels() if may_go_on() else None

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
        terms = np.zeros(len(self.split.unary))
        for copies, values in (self.chains.ends[is_later], put_in), (self.chains.ends[~is_later], -taken_out):
            labels = spans(self.split.offsets[copies], self.split.label_counts[copies])
            np.add.at(terms, labels, np.where(np.isfinite(values), values, 0))
        return self.centred_by_label(terms)

    def summed_over_copies(self, values: Floats) -> Floats:
        sums = np.zeros(len(self.energy.unary))
        _add_copies(values, self.split.offsets, self._origins, sums)
        return sums

    def _add_shares(self, values: Floats, sign: float, out: Floats) -> None:
        _add_shares(values, self._origins, sign * self.copy_counts, self.split.offsets, out)

    def centred_by_label(self, values: Floats) -> Floats:
        """Take from each label's value, in place, the mean over the copies of its node."""
        self._add_shares(self.summed_over_copies(values), -1.0, values)
        return values

    def centred_by_copy(self, vectors: Floats) -> Floats:
        """Take from each copy's vector the mean over the copies of its node."""
        sums = np.zeros((self.energy.node_count, vectors.shape[1]))
        np.add.at(sums, self.chains.nodes, vectors)
        return vectors - sums[self.chains.nodes] / self.copy_counts[:, None]

    def no_slopes(self) -> Floats:
        return np.zeros((self.split.node_count, self.energy.positions.points.shape[1]))

    def positions_of(self, labels: Ints) -> Floats:
        """Return where the copies lie, each measured from its first label."""
        _, step, shape, points = self.split.positions
        if len(points):
            return points[self.split.offsets[:-1] + labels] - points[self.split.offsets[:-1]]
        return step * cells_of(labels, shape) if len(step) else self.no_slopes()

    def position_costs(self, slopes: Floats, penalty: float = 0.0, centres: Floats | None = None) -> Floats:
        """Return the extra costs slope · x + penalty |x − centre|² of the copies that have a twin."""
        extra, centres = np.zeros(len(self.split.unary)), slopes if centres is None else centres
        penalties = penalty * (self.copy_counts > 1)
        _position_costs(self.split.positions, self.split.offsets, slopes, penalties, centres, extra)
        return extra


@borrowing_kernel
def _add_copies(values: Floats, offsets: Ints, origins: Ints, sums: Floats) -> None:
    for copy in range(len(origins)):
        own, of_node = values[offsets[copy] : offsets[copy + 1]], sums[origins[copy] :]
        for label in range(len(own)):
            of_node[label] += own[label]


@borrowing_kernel
def _add_shares(values: Floats, origins: Ints, divisors: Floats, offsets: Ints, out: Floats) -> None:
    for copy in range(len(origins)):
        own, of_node = out[offsets[copy] : offsets[copy + 1]], values[origins[copy] :]
        for label in range(len(own)):
            own[label] += of_node[label] / divisors[copy]


@borrowing_kernel
def _position_costs(
    positions: Positions, offsets: Ints, slopes: Floats, penalties: Floats, centres: Floats, out: Floats
) -> None:
    for copy in range(len(slopes)):
        row, filled = out[offsets[copy] : offsets[copy + 1]], 1
        for axis in range(slopes.shape[1] - 1, -1, -1):
            slope, penalty, centre = slopes[copy, axis], penalties[copy], centres[copy, axis]
            if len(positions.points):
                points = positions.points[offsets[copy] :, axis]
                for label in range(len(row)):
                    x = points[label] - points[0]
                    row[label] += slope * x + penalty * (x - centre) ** 2
                continue
            # The costs over the later axes are repeated for each cell of this one, the first cell last.
            for cell in range(positions.shape[copy, axis] - 1, -1, -1):
                x, block = cell * positions.step[copy, axis], row[cell * filled :]
                for label in range(filled):
                    block[label] = row[label] + (slope * x + penalty * (x - centre) ** 2)
            filled *= positions.shape[copy, axis]


def _copied(energy: Energy, nodes: Ints) -> Positions:
    origin, step, shape, points = positions = energy.positions
    if len(points):
        return positions._replace(points=points[spans(energy.offsets[nodes], energy.label_counts[nodes])])
    return Positions(origin[nodes], step[nodes], shape[nodes], points) if len(origin) else positions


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
        return bound + slaves.summed_over_copies(passing.raised_beliefs(-passing.forward_minima))
