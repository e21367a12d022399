"""Pairwise costs: each object is one kind of cost on many edges, with parameters that may differ by edge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medmrf.mrf.checks import as_costs, as_finite, as_nodes
from medmrf.mrf.domains import Domain, LabelGrids
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError

TABLE, POTTS, TRUNCATED_LINEAR, TRUNCATED_QUADRATIC, GRID_SPRING, POINT_SPRING = range(6)
KIND_NAMES = "Table", "Potts", "TruncatedLinear", "TruncatedQuadratic"


class Edges(NamedTuple):
    """All edges of an energy, as kernels read them.

    An edge costs `weight` times a function of its labels a and b, whose parameters begin at `start`:
    a table in C order with a as its row; nothing for Potts; the cap of a truncated cost; or a spring's
    power, cap, D stiffnesses and D rest offsets.
    """

    ends: Ints  # (edges, 2), int32
    kind: Ints  # int8
    weight: Floats
    start: Ints
    parameters: Floats


@dataclass(frozen=True, eq=False)
class Table:
    """Any pairwise cost: θₑ(a, b) = weights[e] · costs[a, b].

    Parameters
    ----------
    edges : array_like of int, (edges, 2)
        The two nodes of each edge.
    costs : array_like, (labels, labels) or (edges, labels, labels)
        One table for all edges, or one each. The row is the label of the edge's first node.
    weights : float or array_like, (edges,)
        Multiplies each edge's cost.
    """

    edges: ArrayLike
    costs: ArrayLike
    weights: ArrayLike = 1.0

    def packed(self, label_counts: Ints, domain: Domain | None) -> Edges:
        ends, weights = _ends_and_weights(self.edges, self.weights, len(label_counts))
        costs = as_costs(self.costs, "the pairwise table")
        if costs.ndim not in (2, 3) or (costs.ndim == 3 and len(costs) != len(ends)):
            raise InputError(f"a pairwise table of shape {costs.shape} does not fit {len(ends)} edges")
        for side, size in enumerate(costs.shape[-2:]):
            misfits = label_counts[ends[:, side]] != size
            if misfits.any():
                edge = ends[misfits.argmax()]
                raise InputError(
                    f"the pairwise table has shape {costs.shape[-2:]}, but nodes {edge[0]} and {edge[1]} "
                    f"have {label_counts[edge[0]]} and {label_counts[edge[1]]} labels"
                )
        if np.isinf(costs).any() and (weights <= 0).any():
            raise InputError("a pairwise table with infinite costs needs positive weights")
        rows = costs.reshape(len(ends) if costs.ndim == 3 else 1, costs.shape[-2] * costs.shape[-1])
        return _edges(ends, TABLE, weights, rows)


@dataclass(frozen=True, eq=False)
class Potts:
    """A cost where labels differ: θₑ(a, b) = weights[e] · [a ≠ b].

    Parameters
    ----------
    edges : array_like of int, (edges, 2)
        The two nodes of each edge.
    weights : float or array_like, (edges,)
        Multiplies each edge's cost. Zero or more.
    """

    edges: ArrayLike
    weights: ArrayLike = 1.0

    def packed(self, label_counts: Ints, domain: Domain | None) -> Edges:
        ends, weights = _ends_and_weights(self.edges, self.weights, len(label_counts))
        return _edges(ends, POTTS, _not_negative(weights, "the weights of Potts"), np.empty((1, 0)))


@dataclass(frozen=True, eq=False)
class _Truncated:
    edges: ArrayLike
    weights: ArrayLike = 1.0
    cap: float = np.inf
    _kind: ClassVar[int]

    def packed(self, label_counts: Ints, domain: Domain | None) -> Edges:
        ends, weights = _ends_and_weights(self.edges, self.weights, len(label_counts))
        weights = _not_negative(weights, f"the weights of {KIND_NAMES[self._kind]}")
        return _edges(ends, self._kind, weights, np.array([[_cap(self.cap)]]))


class TruncatedLinear(_Truncated):
    """The capped distance between labels: θₑ(a, b) = weights[e] · min(|a − b|, cap).

    Parameters
    ----------
    edges : array_like of int, (edges, 2)
        The two nodes of each edge.
    weights : float or array_like, (edges,)
        Multiplies each edge's cost. Zero or more.
    cap : float
        The most that the distance counts.
    """

    _kind = TRUNCATED_LINEAR


class TruncatedQuadratic(_Truncated):
    """The capped squared distance between labels: θₑ(a, b) = weights[e] · min((a − b)², cap).

    Parameters
    ----------
    edges : array_like of int, (edges, 2)
        The two nodes of each edge.
    weights : float or array_like, (edges,)
        Multiplies each edge's cost. Zero or more.
    cap : float
        The most that the squared distance counts.
    """

    _kind = TRUNCATED_QUADRATIC


@dataclass(frozen=True, eq=False)
class Springs:
    """The stretch between two positions: θₑ = weights[e] · min(Σ stiffness · |xⱼ − xᵢ − rest|^power, cap).

    The sum is over the D axes. xᵢ and xⱼ are the positions of the labels of the edge's first and second
    node, so the energy needs a `domain`.

    Parameters
    ----------
    edges : array_like of int, (edges, 2)
        The two nodes of each edge.
    stiffness : float or array_like, spread over (edges, D)
        Zero or more.
    rest : float or array_like, spread over (edges, D)
        The offset that costs nothing.
    weights : float or array_like, (edges,)
        Multiplies each edge's cost. Zero or more.
    power : int
        1 or 2.
    cap : float
        The most that the sum counts.
    """

    edges: ArrayLike
    stiffness: ArrayLike = 1.0
    rest: ArrayLike = 0.0
    weights: ArrayLike = 1.0
    power: int = 2
    cap: float = np.inf

    def packed(self, label_counts: Ints, domain: Domain | None) -> Edges:
        if domain is None:
            raise InputError("Springs need labels with positions: pass domain=LabelGrids or LabelPoints")
        if self.power not in (1, 2):
            raise InputError(f"the power of Springs must be 1 or 2, not {self.power}")
        ends, weights = _ends_and_weights(self.edges, self.weights, len(label_counts))
        layout = (len(ends), domain.ndim)
        rows = np.empty((len(ends), 2 + 2 * domain.ndim))
        rows[:, :2] = self.power, _cap(self.cap)
        rows[:, 2 : 2 + domain.ndim] = _not_negative(
            as_finite(self.stiffness, layout, "stiffness"), "the stiffness of Springs"
        )
        rows[:, 2 + domain.ndim :] = as_finite(self.rest, layout, "rest")
        kind = GRID_SPRING if isinstance(domain, LabelGrids) else POINT_SPRING
        return _edges(ends, kind, _not_negative(weights, "the weights of Springs"), rows)


Pairwise = Table | Potts | TruncatedLinear | TruncatedQuadratic | Springs


def pack_edges(costs: Sequence[Pairwise], label_counts: Ints, domain: Domain | None) -> Edges:
    """Check the costs and lay their edges end to end."""
    groups = [cost.packed(label_counts, domain) for cost in costs or [Potts([])]]
    if len(groups) == 1:
        return groups[0]
    bases = np.cumsum([0] + [len(group.parameters) for group in groups[:-1]])
    shifted = [group._replace(start=group.start + base) for group, base in zip(groups, bases, strict=True)]
    return Edges(*(np.concatenate(arrays) for arrays in zip(*shifted, strict=True)))


def distance_table(kind: int, label_count: int, cap: float) -> Floats:
    """Return the cost of each pair of labels under Potts, whose cap is 1, or a truncated cost."""
    distances = np.abs(np.subtract.outer(np.arange(label_count), np.arange(label_count)), dtype=float)
    return np.minimum(distances**2 if kind == TRUNCATED_QUADRATIC else distances, cap)


def _edges(ends: Ints, kind: int, weights: Floats, rows: Floats) -> Edges:
    """Pack edges whose parameters are one row for all, or one row each."""
    start = np.arange(len(ends), dtype=np.int64) * (rows.shape[1] if len(rows) > 1 else 0)
    return Edges(ends, np.full(len(ends), kind, np.int8), weights, start, rows.ravel())


def _ends_and_weights(edges: ArrayLike, weights: ArrayLike, node_count: int) -> tuple[Ints, Floats]:
    ends = checked_ends(edges, node_count)
    return ends, as_finite(weights, (len(ends),), "weights")


def checked_ends(edges: ArrayLike, node_count: int, copy: bool = True) -> Ints:
    ends = as_nodes(edges, node_count, "edges", copy)
    if ends.size == 0:
        ends = ends.reshape(0, 2)
    if ends.ndim != 2 or ends.shape[1] != 2:
        raise InputError(f"edges must have shape (edges, 2), not {ends.shape}")
    loops = ends[:, 0] == ends[:, 1]
    if loops.any():
        raise InputError(f"edge {loops.argmax()} joins node {ends[loops.argmax(), 0]} to itself")
    return np.ascontiguousarray(ends)


def _not_negative(values: Floats, name: str) -> Floats:
    if (values < 0).any():
        raise InputError(f"{name} must not be negative; a Table takes any cost")
    return values


def _cap(cap: float) -> float:
    if not cap >= 0:
        raise InputError(f"cap must be zero or more, not {cap}")
    return float(cap)
