"""The function that every solver minimises."""

import copy
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from medmrf.mrf.checks import as_costs, whole_numbers
from medmrf.mrf.domains import Domain, no_positions
from medmrf.mrf.factors import HigherOrder, pack_factors, price_factors
from medmrf.mrf.pairwise import Pairwise, pack_edges
from medmrf.mrf.prices import price_labelling
from medmrf.mrf.ragged import starts_of
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.errors import InputError


class Energy:
    """The cost of a labelling x: E(x) = Σᵢ θᵢ(xᵢ) + Σᵢⱼ θᵢⱼ(xᵢ, xⱼ) + Σ_c θ_c(x_c).

    The sums are over nodes, edges and cliques. Call an energy with a labelling to price it. An infinite
    cost forbids a choice, and finite numbers beyond ±1e60 are refused, so that no sum overflows. The input
    is copied, and an energy must not be changed afterwards.

    Parameters
    ----------
    unary : array_like, (nodes, labels)
        The costs θᵢ. Where label counts differ, one array a node or, given `label_counts` or a `domain`,
        all nodes' costs end to end.
    pairwise : Table, Potts, TruncatedLinear, TruncatedQuadratic, Springs, or a list of them
        The costs θᵢⱼ.
    factors : CliqueTable, Patterns, PnPotts, or a list of them
        The costs θ_c.
    domain : LabelGrids or LabelPoints, optional
        The labels' positions, which `Springs` need.
    label_counts : array_like of int, (nodes,), optional
        How many labels each node has.

    Attributes
    ----------
    node_count, edge_count : int
        The size of the graph.
    label_counts : ndarray, (nodes,)
        How many labels each node has.

    Examples
    --------
    >>> energy = medmrf.Energy([[0, 2], [1.5, 1], [0, 2]], medmrf.Potts([(0, 1), (1, 2)]))
    >>> energy([0, 1, 0])
    3.0
    """

    def __init__(
        self,
        unary: ArrayLike | Sequence[ArrayLike],
        pairwise: Pairwise | Sequence[Pairwise] = (),
        factors: HigherOrder | Sequence[HigherOrder] = (),
        *,
        domain: Domain | None = None,
        label_counts: ArrayLike | None = None,
    ) -> None:
        if label_counts is None and domain is not None:
            label_counts = domain.label_counts
        self.unary, self.label_counts = _flat_unary(unary, label_counts)
        if domain is not None and not np.array_equal(domain.label_counts, self.label_counts):
            raise InputError("the domain and the unary costs disagree on the number of labels")
        self.offsets: Ints = starts_of(self.label_counts)
        self.domain = domain
        self.positions = no_positions() if domain is None else domain.packed()
        costs = pairwise if isinstance(pairwise, Sequence) else [pairwise]
        for cost in costs:
            if not isinstance(cost, Pairwise):
                raise InputError(f"pairwise takes costs such as Potts or Table, not {type(cost).__name__}")
        self.edges = pack_edges(costs, self.label_counts, domain)
        cliques = factors if isinstance(factors, Sequence) else [factors]
        self.factors = pack_factors(cliques, self.label_counts)

    @property
    def node_count(self) -> int:
        return len(self.label_counts)

    @property
    def edge_count(self) -> int:
        return len(self.edges.kind)

    @property
    def factor_count(self) -> int:
        return len(self.factors.kind)

    def __repr__(self) -> str:
        return (
            f"Energy({self.node_count} nodes of up to {self.label_counts.max()} labels, "
            f"{self.edge_count} edges, {self.factor_count} higher-order factors)"
        )

    def with_unary(self, unary: ArrayLike | Sequence[ArrayLike]) -> "Energy":
        """Return this energy with other unary costs. The two share their edges and factors.

        Parameters
        ----------
        unary : array_like
            As for `Energy`, with the same label counts.
        """
        return variant(self, unary=_flat_unary(unary, self.label_counts)[0])

    def checked_labels(self, labels: ArrayLike, name: str = "labels") -> Ints:
        checked = whole_numbers(labels, name)
        if checked.shape != (self.node_count,):
            raise InputError(f"{name} have shape {checked.shape}, but there are {self.node_count} nodes")
        if checked.min() < 0 or (checked >= self.label_counts).any():
            node = ((checked < 0) | (checked >= self.label_counts)).argmax()
            raise InputError(f"{name} do not fit: node {node} has no label {checked[node]}")
        return checked.astype(np.int32)

    def edge_costs(self, labels: ArrayLike) -> Floats:
        """Return what each edge costs under a labelling.

        Parameters
        ----------
        labels : array_like of int, (nodes,)
            Each node's label.
        """
        prices = np.empty(self.edge_count)
        price_labelling(
            self.unary, self.edges, self.positions, self.offsets, self.checked_labels(labels), prices
        )
        return prices

    def __call__(self, labels: ArrayLike) -> float:
        """Return the energy of a labelling."""
        checked = self.checked_labels(labels)
        total = price_labelling(self.unary, self.edges, self.positions, self.offsets, checked, np.empty(0))
        if self.factor_count:
            total += price_factors(self.factors, self.offsets, checked).sum()
        return float(total)


def variant(energy: Energy, label_counts: Ints | None = None, **arrays: Any) -> Energy:
    """Return a copy with other arrays, which are not checked: for solvers that crop, split or lift it."""
    changed = copy.copy(energy)
    vars(changed).update(arrays)
    if label_counts is not None:
        changed.label_counts, changed.offsets = label_counts, starts_of(label_counts)
    return changed


def have_same_graph(one: Energy, other: Energy) -> bool:
    """Tell whether two energies have the same edges and label counts, so that duals fit both."""
    return are_equal(one.offsets, other.offsets) and are_equal(one.edges.ends, other.edges.ends)


def are_equal(one: Array, other: Array) -> bool:
    return one is other or np.array_equal(one, other)


def _flat_unary(unary: ArrayLike | Sequence[ArrayLike], counts: ArrayLike | None) -> tuple[Floats, Ints]:
    if isinstance(unary, Sequence) and len(unary) and np.ndim(unary[0]) > 0:
        rows = [np.ravel(row) for row in unary]
        costs, own_counts = as_costs(np.concatenate(rows), "unary"), np.array([len(row) for row in rows])
    else:
        costs = as_costs(cast(ArrayLike, unary), "unary")
        if costs.ndim == 2:
            own_counts = np.full(len(costs), costs.shape[1])
        elif costs.ndim == 1 and counts is not None:
            own_counts = whole_numbers(counts, "label_counts").ravel()
        else:
            raise InputError(f"unary must have shape (nodes, labels), not {costs.shape}")
    if len(own_counts) == 0 or own_counts.min() < 1:
        raise InputError("an energy needs at least one node, and each node at least one label")
    if costs.size != own_counts.sum() or (counts is not None and not np.array_equal(counts, own_counts)):
        raise InputError(f"unary has shape {costs.shape}, which does not fit the nodes' label counts")
    return costs.ravel(), own_counts.astype(np.int64)
