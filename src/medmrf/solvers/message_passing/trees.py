"""Dynamic programming: min-sum belief propagation on chains and forests.

Problem: min Σ θᵢ(xᵢ) + Σ θᵢⱼ(xᵢ, xⱼ) on a graph with no cycle, exactly.
Invariant: a message from a child is the least cost of its subtree, for each label of its parent. Labels are
chosen on the way back from the roots, and sending messages back too gives the exact min-marginals.
Paper: Pearl, "Probabilistic reasoning in intelligent systems", 1988.
"""

import math
from dataclasses import dataclass

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.solvers.message_passing.passing import Passing
from medmrf.solvers.message_passing.sweeps import sort_links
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
        return run.solution(self.name, "converged", TreeDuals(passing, run.lower_bound))


@dataclass(frozen=True)
class TreeDuals:
    passing: Passing
    optimum: float

    def min_marginals(self) -> Floats:
        if self.optimum == math.inf:
            return np.full(len(self.passing.energy.unary), math.inf)
        passing = self.passing.fork()
        passing.sweep(True)
        return passing.raised_beliefs(self.optimum - passing.forward_minima)


def is_forest(energy: Energy) -> bool:
    """Tell whether `Tree` takes this energy."""
    return not energy.factor_count and parents_first(energy.edges.ends, energy.node_count) is not None


def parents_first(ends: Ints, node_count: int) -> Ints | None:
    """Order the nodes so that each has at most one earlier neighbour, or return None if there is a cycle."""
    if len(ends) >= node_count:
        return None
    bounds, links = np.zeros(2 * node_count + 2, np.int64), np.empty(ends.size, np.int64)
    order = np.arange(node_count)
    sort_links(ends, order, bounds, links)
    trees = _search_breadth_first(ends.ravel(), bounds, links, np.zeros(node_count, bool), order)
    return order if trees + len(ends) == node_count else None


@borrowing_kernel
def _search_breadth_first(ends: Ints, bounds: Ints, links: Ints, is_seen: Bools, order: Ints) -> int:
    """Write the order in which nodes are found, and count the connected components."""
    done = found = components = 0
    for root in range(len(order)):
        if not is_seen[root]:
            order[found], is_seen[root] = root, True
            found, components = found + 1, components + 1
        while done < found:
            for index in range(bounds[2 * order[done]], bounds[2 * order[done] + 2]):
                neighbour = ends[links[index] ^ 1]
                if not is_seen[neighbour]:
                    order[found], is_seen[neighbour] = neighbour, True
                    found += 1
            done += 1
    return components
