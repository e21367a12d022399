"""Slow, obvious answers. A term is a tuple of nodes and a table with an axis for each."""

import itertools

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array

from medmrf.solvers.exact.tables import scopes_of, tabulate


def all_energies(counts, terms):
    """Return the energy of every labelling, in an array with an axis for each node."""
    labels = np.indices(counts)
    return sum(table[tuple(labels[node] for node in nodes)] for nodes, table in terms)


def min_marginals(energies):
    axes = range(energies.ndim)
    return np.concatenate([energies.min(axis=tuple(set(axes) - {node})) for node in axes])


def terms_of(energy):
    """Write out an energy that has no pattern factors."""
    tables = tabulate(energy, scopes_of(energy), np.arange(len(energy.unary)))
    scopes = (tables.node[first:last] for first, last in itertools.pairwise(tables.first))
    costs = np.split(tables.costs, tables.start[1:-1])
    return [(nodes, c.reshape(energy.label_counts[nodes])) for nodes, c in zip(scopes, costs, strict=True)]


def lp_optimum(energy, terms=None):
    """Solve the local polytope with HiGHS: each term's marginals agree with each of its nodes'."""
    counts, offsets, terms = energy.label_counts, energy.offsets, terms or terms_of(energy)
    costs, ones = [np.zeros(offsets[-1])], np.ones(offsets[-1])
    entries = [(np.repeat(np.arange(len(counts)), counts), np.arange(offsets[-1]), ones)]
    row, column = len(counts), offsets[-1]
    for nodes, table in terms:
        for node, labels in zip(nodes, np.indices(table.shape), strict=True):
            own = np.arange(counts[node])
            entries.append((row + labels.ravel(), column + np.arange(table.size), np.ones(table.size)))
            entries.append((row + own, offsets[node] + own, -ones[own]))
            row += counts[node]
        costs.append(table.ravel())
        column += table.size
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    is_allowed = np.isfinite(costs := np.concatenate(costs))
    result = linprog(
        np.where(is_allowed, costs, 0),
        A_eq=coo_array((values, (rows, columns))),
        b_eq=np.arange(row) < len(counts),
        bounds=np.column_stack([np.zeros(column), is_allowed]),
        method="highs",
    )
    assert result.status in (0, 2), result.message
    return result.fun if result.status == 0 else np.inf
