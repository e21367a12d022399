"""Lower bounds from FastPD's duals.

The moves keep the balances within the costs only for pairs that hold a label in use. A bound must pay
for what the other pairs exceed theirs by, or scale the balances down until they do not.
"""

import numpy as np

from medmrf.mrf.ragged import least_labels
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.solvers.graphcut.costs import MoveCosts
from medmrf.solvers.graphcut.fastpd_duals import Pair, balance
from medmrf.solvers.graphcut.network import INDEX, Graph

# Rounding in double precision moves a height by less than this share of the numbers that went into it.
_DRIFT = 2.0**-44
# Takes back more than a division in single precision can round up.
_ROUNDED_DOWN = 1 - 2.0**-22


def bound_from_spreads(costs: MoveCosts, pair: Pair, level_size: float, fair_gap: float) -> float | None:
    """Bound a semi-metric energy without looking at pairs of labels. Return None for other energies.

    An edge's balances exceed no cost while their spread over the labels is within its least cost.
    """
    table = costs.table
    if table is None or len(table) < 2 or table.diagonal().any() or min(table.min(), costs.weight.min()) < 0:
        return None
    least_cost = table[~np.eye(len(table), dtype=bool)].min()
    spreads, rooms = np.ptp(pair.flows, axis=0), costs.weight * least_cost
    lowest = pair.heights.min(axis=0)
    whole = lowest.sum(dtype=float)
    bound = whole - np.maximum(spreads - rooms, 0).sum(dtype=float)
    if whole - bound > fair_gap * abs(whole):
        # Scaled balances give a mix of the heights and the unary costs, whose minima bound that of the mix.
        with np.errstate(all="ignore"):
            scale = float(np.fmin.reduce(rooms / spreads)) * _ROUNDED_DOWN
        cheapest = costs.unary[costs.offsets[:-1] + least_labels(costs.unary, costs.offsets)].sum()
        bound = max(bound, scale * whole + (1 - scale) * cheapest)
    if pair.flows.dtype == np.float32:
        return float(bound)  # These heights are exact.
    size = np.abs(lowest).sum() + np.abs(pair.held).sum() + table.max() * costs.weight.sum() + level_size
    return float(bound - _DRIFT * size)


@borrowing_kernel
def write_messages(graph: Graph, costs: MoveCosts, pair: Pair, slots: Ints, messages: Floats) -> None:
    """Make the balances the messages of a graph whose nodes are visited as numbered."""
    for edge in range(len(costs.weight)):
        arc = INDEX(2 * edge + (graph.tails[2 * edge] > graph.tails[2 * edge + 1]))
        node = graph.tails[arc]
        for label in range(costs.offsets[node + 1] - costs.offsets[node]):
            messages[slots[edge] + label] = balance(costs, pair, arc, INDEX(label))
