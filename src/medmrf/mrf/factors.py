"""Higher-order factors: each object is one kind of cost on many cliques of nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medmrf.mrf.checks import as_costs, as_finite, as_nodes, whole_numbers
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import kernel

CLIQUE_TABLE, PATTERNS, PN_POTTS = range(3)


class Factors(NamedTuple):
    """All higher-order factors of an energy, as kernels read them.

    A factor costs `weight` times a function of its nodes' labels, whose parameters begin at `start`: a
    table in C order; or the default cost, then the cost of each pattern. Pattern p of Pⁿ Potts gives all
    nodes the label p; other patterns are rows of labels that begin at `pattern_start`.
    """

    kind: Ints  # int8
    arity: Ints
    nodes: Ints  # int32: the cliques end to end
    weight: Floats
    start: Ints
    parameters: Floats
    pattern_count: Ints
    pattern_start: Ints
    patterns: Ints


@dataclass(frozen=True, eq=False)
class CliqueTable:
    """Any higher-order cost: θ_c(a, b, …) = weights[c] · costs[a, b, …].

    Parameters
    ----------
    cliques : array_like of int, (cliques, k)
        The nodes of each clique.
    costs : array_like
        One table with k axes, or one for each clique along a first axis.
    weights : float or array_like, (cliques,)
        Multiplies each clique's cost.
    """

    cliques: ArrayLike
    costs: ArrayLike
    weights: ArrayLike = 1.0

    def packed(self, label_counts: Ints) -> Factors:
        cliques = _equal_cliques(self.cliques, len(label_counts))
        count, arity = cliques.shape
        costs = as_costs(self.costs, "the clique table")
        if costs.ndim < arity or costs.shape[:-arity] not in ((), (count,)):
            raise InputError(f"a table of shape {costs.shape} does not fit {count} cliques of {arity} nodes")
        misfits = (label_counts[cliques] != costs.shape[-arity:]).any(axis=1)
        if misfits.any():
            clique = cliques[misfits.argmax()]
            raise InputError(
                f"the clique table has shape {costs.shape[-arity:]}, but nodes {clique.tolist()} "
                f"have {label_counts[clique].tolist()} labels"
            )
        rows = costs.reshape(count if costs.ndim > arity else 1, math.prod(costs.shape[-arity:]))
        return _factors(CLIQUE_TABLE, np.full(count, arity), cliques.ravel(), self.weights, rows)


@dataclass(frozen=True, eq=False)
class Patterns:
    """A few cheap labellings of a clique: θ_c(x) = weights[c] · (costs[p] if x = patterns[p], else default).

    Parameters
    ----------
    cliques : array_like of int, (cliques, k)
        The nodes of each clique.
    patterns : array_like of int, (patterns, k)
        The cheap labellings, each listed once.
    costs : float or array_like, (patterns,) or (cliques, patterns)
        None may be above the default.
    default : float or array_like, (cliques,)
        The cost of all other labellings.
    weights : float or array_like, (cliques,)
        Multiplies each clique's cost. Zero or more.

    References
    ----------
    Komodakis and Paragios, CVPR 2009.
    """

    cliques: ArrayLike
    patterns: ArrayLike
    costs: ArrayLike = 0.0
    default: ArrayLike = 1.0
    weights: ArrayLike = 1.0

    def packed(self, label_counts: Ints) -> Factors:
        cliques = _equal_cliques(self.cliques, len(label_counts))
        count, arity = cliques.shape
        patterns = whole_numbers(self.patterns, "patterns").astype(np.int64)
        if patterns.ndim != 2 or patterns.shape[1] != arity or len(patterns) == 0:
            raise InputError(f"patterns must have shape (patterns, {arity}), not {patterns.shape}")
        if patterns.min() < 0 or (patterns.max(axis=0) >= label_counts[cliques]).any():
            raise InputError("a pattern holds a label that its node does not have")
        if len(np.unique(patterns, axis=0)) < len(patterns):
            raise InputError("a pattern is listed twice")
        rows = _pattern_costs(self.costs, self.default, count, len(patterns))
        packed = _factors(PATTERNS, np.full(count, arity), cliques.ravel(), self.weights, rows)
        return packed._replace(pattern_count=np.full(count, len(patterns)), patterns=patterns.ravel())


@dataclass(frozen=True, eq=False)
class PnPotts:
    """A cost unless a clique agrees: θ_c(x) = weights[c] · (costs[a] if all its labels are a, else 1).

    Parameters
    ----------
    cliques : sequence of array_like of int
        The nodes of each clique. Their number may differ.
    weights : float or array_like, (cliques,)
        Multiplies each clique's cost. Zero or more.
    costs : float or array_like, (labels,) or (cliques, labels)
        At most 1.

    References
    ----------
    Kohli, Kumar and Torr, CVPR 2007.
    """

    cliques: ArrayLike | Sequence[ArrayLike]
    weights: ArrayLike = 1.0
    costs: ArrayLike = 0.0

    def packed(self, label_counts: Ints) -> Factors:
        cliques = self.cliques if isinstance(self.cliques, Sequence) else list(np.atleast_1d(self.cliques))
        if any(np.ndim(clique) != 1 for clique in cliques):
            raise InputError("the cliques of PnPotts must be a sequence of arrays of nodes")
        arity = np.array([np.size(clique) for clique in cliques], np.int64)
        nodes = as_nodes(np.concatenate(cliques) if cliques else [], len(label_counts), "cliques")
        _check_cliques(arity, nodes)
        shared_labels = np.minimum.reduceat(label_counts[nodes], np.cumsum(arity) - arity)
        rows = _pattern_costs(self.costs, 1.0, len(arity), shared_labels.max(initial=1))
        return _factors(PN_POTTS, arity, nodes, self.weights, rows)._replace(pattern_count=shared_labels)


HigherOrder = CliqueTable | Patterns | PnPotts


def _factors(kind: int, arity: Ints, nodes: Ints, weights: ArrayLike, rows: Floats) -> Factors:
    """Pack factors whose parameters are one row for all, or one row each."""
    count = len(arity)
    weight = as_finite(weights, (count,), "weights")
    if (weight <= 0).any() and np.isinf(rows).any():
        raise InputError("a factor with infinite costs needs positive weights")
    if kind != CLIQUE_TABLE and (weight < 0).any():
        raise InputError("the weights of Patterns and PnPotts must not be negative")
    start = np.arange(count, dtype=np.int64) * (rows.shape[1] if len(rows) > 1 else 0)
    kinds, zeros = np.full(count, kind, np.int8), np.zeros(count, np.int64)
    return Factors(kinds, arity, nodes, weight, start, rows.ravel(), zeros, zeros, zeros[:0])


NO_FACTORS = _factors(CLIQUE_TABLE, np.empty(0, np.int64), np.empty(0, np.int32), 1.0, np.empty((0, 0)))


def pack_factors(factors: Sequence[HigherOrder], label_counts: Ints) -> Factors:
    """Check the factors and lay them end to end."""
    groups, parameters, patterns = [], 0, 0
    for factor in factors:
        if not isinstance(factor, HigherOrder):
            raise InputError(f"factors must be CliqueTable, Patterns or PnPotts, not {type(factor).__name__}")
        group = factor.packed(label_counts)
        start, pattern_start = group.start + parameters, group.pattern_start + patterns
        groups.append(group._replace(start=start, pattern_start=pattern_start))
        parameters, patterns = parameters + len(group.parameters), patterns + len(group.patterns)
    return Factors(*map(np.concatenate, zip(*groups, strict=True))) if groups else NO_FACTORS


def _equal_cliques(cliques: ArrayLike, node_count: int) -> Ints:
    nodes = as_nodes(cliques, node_count, "cliques")
    if nodes.ndim != 2 or nodes.shape[1] == 0:
        raise InputError(f"cliques must have shape (cliques, nodes in each), not {nodes.shape}")
    _check_cliques(np.full(len(nodes), nodes.shape[1]), nodes.ravel())
    return nodes


def _check_cliques(arity: Ints, nodes: Ints) -> None:
    if (arity == 0).any():
        raise InputError(f"clique {arity.argmin()} is empty")
    members = np.sort(np.repeat(np.arange(len(arity), dtype=np.int64), arity) << 32 | nodes)
    repeated = members[1:][members[1:] == members[:-1]]
    if len(repeated):
        clique, node = divmod(int(repeated[0]), 1 << 32)
        raise InputError(f"clique {clique} holds node {node} twice")


def _pattern_costs(costs: ArrayLike, default: ArrayLike, cliques: int, patterns: int) -> Floats:
    """Return rows of the default and the patterns' costs: one for all cliques, or one each."""
    cheap, others = as_costs(costs, "the costs of patterns"), as_costs(default, "default")
    rows = np.empty((cliques if cheap.ndim > 1 or others.ndim > 0 else 1, 1 + patterns))
    try:
        rows[:, 0], rows[:, 1:] = others, cheap
    except ValueError:
        raise InputError(
            f"costs of shape {cheap.shape} and a default of shape {others.shape} do not fit "
            f"{cliques} cliques of {patterns} patterns"
        ) from None
    if (rows[:, 1:] > rows[:, :1]).any():
        raise InputError("a pattern costs more than the default; a CliqueTable takes any cost")
    return rows


@kernel
def find_entries(factors: Factors, offsets: Ints, labels: Ints, entries: Ints) -> None:
    """Write which of its parameters each factor pays under a labelling, counted from its `start`."""
    nodes, patterns, first = factors.nodes, factors.patterns, 0
    for factor in range(len(entries)):
        arity, entry = factors.arity[factor], 0
        if factors.kind[factor] == CLIQUE_TABLE:
            for slot in range(first, first + arity):
                node = nodes[slot]
                entry = entry * (offsets[node + 1] - offsets[node]) + labels[node]
        elif factors.kind[factor] == PN_POTTS:
            entry = labels[nodes[first]] + 1
            for slot in range(first, first + arity):
                if labels[nodes[slot]] + 1 != entry:
                    entry = 0
                    break
        else:
            for pattern in range(factors.pattern_count[factor]):
                row, matched = factors.pattern_start[factor] + pattern * arity, 0
                while matched < arity and patterns[row + matched] == labels[nodes[first + matched]]:
                    matched += 1
                if matched == arity:
                    entry = pattern + 1
                    break
        entries[factor] = entry
        first += arity


def price_factors(factors: Factors, offsets: Ints, labels: Ints) -> Floats:
    """Return what each factor costs under a labelling."""
    entries = np.empty(len(factors.kind), np.int64)
    find_entries(factors, offsets, labels, entries)
    return factors.weight * factors.parameters[factors.start + entries]
