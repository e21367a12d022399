"""Pairwise costs: each object is one kind of cost on many edges, with parameters that may differ by edge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medmrf.mrf.checks import as_costs, as_finite, as_nodes
from medmrf.mrf.domains import Domain, LabelGrids
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError

TABLE, POTTS, TRUNCATED_LINEAR, TRUNCATED_QUADRATIC, GRID_SPRING, POINT_SPRING = range(6)
KIND_NAMES = (
    "Table",
    "Potts",
    "TruncatedLinear",
    "TruncatedQuadratic",
    "Springs on LabelGrids",
    "Springs on LabelPoints",
)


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
    """Edge e costs `weights[e] * costs[a, b]`, or `costs[e, a, b]` where each edge has its own table."""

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
    """Edge e costs `weights[e]` where its labels differ."""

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

    def _packed_as(self, kind: int, label_counts: Ints) -> Edges:
        ends, weights = _ends_and_weights(self.edges, self.weights, len(label_counts))
        weights = _not_negative(weights, f"the weights of {KIND_NAMES[kind]}")
        return _edges(ends, kind, weights, np.array([[_cap(self.cap)]]))


class TruncatedLinear(_Truncated):
    """Edge e costs `weights[e] * min(|a - b|, cap)`."""

    def packed(self, label_counts: Ints, domain: Domain | None) -> Edges:
        return self._packed_as(TRUNCATED_LINEAR, label_counts)


class TruncatedQuadratic(_Truncated):
    """Edge e costs `weights[e] * min((a - b)², cap)`."""

    def packed(self, label_counts: Ints, domain: Domain | None) -> Edges:
        return self._packed_as(TRUNCATED_QUADRATIC, label_counts)


@dataclass(frozen=True, eq=False)
class Springs:
    """Edge (i, j) costs `weights * min(Σ_axis stiffness * |x_j - x_i - rest| ** power, cap)`.

    x is the position of a node's label, so the energy needs a `domain`. `stiffness` and `rest` are
    spread over (edges, D), and `power` is 1 or 2.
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


def _edges(ends: Ints, kind: int, weights: Floats, rows: Floats) -> Edges:
    """Pack edges whose parameters are one row for all, or one row each."""
    start = np.arange(len(ends), dtype=np.int64) * (rows.shape[1] if len(rows) > 1 else 0)
    return Edges(ends, np.full(len(ends), kind, np.int8), weights, start, rows.ravel())


def _ends_and_weights(edges: ArrayLike, weights: ArrayLike, node_count: int) -> tuple[Ints, Floats]:
    ends = as_nodes(edges, node_count, "edges")
    if ends.size == 0:
        ends = ends.reshape(0, 2)
    if ends.ndim != 2 or ends.shape[1] != 2:
        raise InputError(f"edges must have shape (edges, 2), not {ends.shape}")
    loops = ends[:, 0] == ends[:, 1]
    if loops.any():
        raise InputError(f"edge {loops.argmax()} joins node {ends[loops.argmax(), 0]} to itself")
    return np.ascontiguousarray(ends), as_finite(weights, (len(ends),), "weights")


def _not_negative(values: Floats, name: str) -> Floats:
    if (values < 0).any():
        raise InputError(f"{name} must not be negative; a Table takes any cost")
    return values


def _cap(cap: float) -> float:
    if not cap >= 0:
        raise InputError(f"cap must be zero or more, not {cap}")
    return float(cap)
