"""Lower bounds from FastPD's duals.

The moves keep the balances within the costs only for pairs that hold a label in use. A bound must pay
for what the other pairs exceed theirs by, or scale the balances down until they do not.
"""

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, kernel
from medmrf.solvers.graphcut.costs import MoveCosts
from medmrf.solvers.graphcut.fastpd_duals import Pair, balance
from medmrf.solvers.graphcut.network import INDEX, Graph

# Rounding in double precision moves a height by less than this share of the numbers that went into it.
_DRIFT = 2.0**-44
# Takes back more than a division in single precision can round up.
_ROUNDED_DOWN = 1 - 2.0**-22
_BLOCK = 1024  # columns, whose extremes stay in the cache while all labels visit them


def bound_from_spreads(costs: MoveCosts, pair: Pair, level_size: float, fair_gap: float) -> float | None:
    """Bound a semi-metric energy without looking at pairs of labels. Return None for other energies.

    An edge's balances exceed no cost while their spread over the labels is within its least cost.
    """
    table = costs.table
    if table is None or len(table) < 2 or table.diagonal().any() or min(table.min(), costs.weight.min()) < 0:
        return None
    least_cost = table[~np.eye(len(table), dtype=bool)].min()
    whole, lowest_size = sum_minima(pair.heights)
    excess, scale = _sum_excesses(pair.flows, costs.weight, least_cost)
    bound = whole - excess
    if whole - bound > fair_gap * abs(whole):
        # Scaled balances give a mix of the heights and the unary costs, whose minima bound that of the mix.
        scale *= _ROUNDED_DOWN
        bound = max(bound, scale * whole + (1 - scale) * _sum_cheapest(costs.unary, costs.offsets))
    if pair.flows.dtype == np.float32:
        return float(bound)  # These heights are exact.
    size = lowest_size + np.abs(pair.held).sum() + table.max() * costs.weight.sum() + level_size
    return float(bound - _DRIFT * size)


@kernel
def sum_minima(heights: Floats) -> tuple[float, float]:
    """Return the sum of each node's least height, and that of their sizes."""
    lows, totals, sizes = np.empty(_BLOCK, heights.dtype), np.zeros(_BLOCK), np.zeros(_BLOCK)
    for first in range(0, heights.shape[1], _BLOCK):
        lows[:] = np.inf
        for label in range(len(heights)):
            row = heights[label, first : first + _BLOCK]
            for i in range(len(row)):
                lows[i] = row[i] if row[i] < lows[i] else lows[i]
        for i in range(min(_BLOCK, heights.shape[1] - first)):
            totals[i] += lows[i]
            sizes[i] += abs(lows[i])
    return totals.sum(), sizes.sum()


@kernel
def _sum_excesses(flows: Floats, weights: Floats, least_cost: float) -> tuple[float, float]:
    """Return how far the edges' spreads exceed their least costs in all, and the scale at which none does."""
    lows, highs = np.empty(_BLOCK, flows.dtype), np.empty(_BLOCK, flows.dtype)
    totals, scales = np.zeros(_BLOCK), np.ones(_BLOCK, flows.dtype)
    for first in range(0, len(weights), _BLOCK):
        own, row = weights[first : first + _BLOCK], flows[0, first:]
        for i in range(len(own)):
            lows[i] = highs[i] = row[i]
        for label in range(1, len(flows)):
            row = flows[label, first:]
            for i in range(len(own)):
                lows[i], highs[i] = min(lows[i], row[i]), max(highs[i], row[i])
        for i in range(len(own)):
            spread, room = highs[i] - lows[i], own[i] * least_cost
            totals[i] += max(spread - room, 0)
            scales[i] = min(scales[i], room / spread) if spread > room else scales[i]
    return totals.sum(), float(scales.min())


@borrowing_kernel
def _sum_cheapest(unary: Floats, offsets: Ints) -> float:
    total = 0.0
    for node in range(len(offsets) - 1):
        least = np.inf
        for place in range(np.uint64(offsets[node]), np.uint64(offsets[node + 1])):
            least = min(least, unary[place])
        total += least
    return total


@borrowing_kernel
def write_messages(graph: Graph, costs: MoveCosts, pair: Pair, slots: Ints, messages: Floats) -> None:
    """Make the balances the messages of a graph whose nodes are visited as numbered."""
    for edge in range(len(costs.weight)):
        arc = INDEX(2 * edge + (graph.tails[2 * edge] > graph.tails[2 * edge + 1]))
        node = graph.tails[arc]
        for label in range(costs.offsets[node + 1] - costs.offsets[node]):
            messages[slots[edge] + label] = balance(costs, pair, arc, INDEX(label))
