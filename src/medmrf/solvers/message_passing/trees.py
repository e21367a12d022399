"""Dynamic programming: min-sum belief propagation on chains and forests.

Problem: min Σ θᵢ(xᵢ) + Σ θᵢⱼ(xᵢ, xⱼ) on a graph with no cycle, exactly.
Invariant: a message from a child is the least cost of its subtree, for each label of its parent. Labels are
chosen on the way back from the roots, and sending messages back too gives the exact min-marginals.
Paper: Pearl, "Probabilistic reasoning in intelligent systems", 1988.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import PlainDuals, Solution
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.solvers.message_passing.passing import Passing
from medmrf.solvers.run import Method, Run


@dataclass(frozen=True)
class Tree(Method):
    """Dynamic programming, for pairwise energies whose graph has no cycle."""

    name = "tree"

    def minimise(self, run: Run) -> Solution:
        self.require_pairwise(run.energy)
        order = parents_first(run.energy.edges.ends, run.energy.node_count)
        if order is None:
            raise InputError("the method tree takes no cycles or repeated edges; trws does")
        passing = Passing(run.energy, [[order]], np.float64, is_forest=True)
        if not passing.sweep(False, run.has_time):
            return run.solution(self.name, "time")
        optimum = run.offer_labels(passing.labels())
        run.offer_bound(optimum if optimum < math.inf else passing.lower_bound)
        run.end_iteration()
        return run.solution(
            self.name, "converged", PlainDuals(partial(_min_marginals, passing, run.lower_bound))
        )


def _min_marginals(passing: Passing, optimum: float) -> Floats:
    if optimum == math.inf:
        return np.full(len(passing.energy.unary), math.inf)
    passing = passing.fork()
    passing.sweep(True)
    return passing.raised_beliefs(optimum - passing.forward_minima)


def is_forest(energy: Energy) -> bool:
    """Tell whether `Tree` takes this energy."""
    return not energy.factor_count and parents_first(energy.edges.ends, energy.node_count) is not None


def parents_first(ends: Ints, node_count: int) -> Ints | None:
    """Order the nodes so that each has at most one earlier neighbour, or return None if there is a cycle."""
    if len(ends) >= node_count:
        return None
    from scipy.sparse import coo_array, csgraph

    def graph(pairs: Ints) -> coo_array:
        return coo_array((np.ones(len(pairs)), pairs.T), (node_count + 1, node_count + 1))

    # One more node, which is first alone and then the parent of all roots.
    roots = np.unique(csgraph.connected_components(graph(ends), directed=False)[1], return_index=True)[1]
    if len(roots) - 1 + len(ends) != node_count:
        return None
    rooted = np.concatenate([ends, np.column_stack([np.full(len(roots), node_count), roots])])
    return csgraph.breadth_first_order(graph(rooted), node_count, directed=False)[0][1:].astype(np.int64)
