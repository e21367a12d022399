"""Reparametrisation: the steps of block-coordinate ascent on the smoothed dual.

At temperature T a table stands for the weights exp(−cost / T). Each step moves cost between tables so
that their marginals agree, as Sinkhorn's algorithm does, and so needs next to no exponentials. Steps
overshoot where that is safe, which carries news across a graph several times as fast. Whatever they
do only chooses multipliers: the bound is computed afresh from those.
"""

import math
from typing import NamedTuple

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.solvers.exact.tables import Tables

# No weight falls below this, so that none vanishes. Products of two or three must stay normal numbers.
LEAST_WEIGHT = 1e-80
# A product is folded into a logarithm when it leaves the range from this to its inverse.
LEAST_PRODUCT = 1e-100
# A node's step is stretched to the power 7/4 only where it changes no marginal by more than this factor.
OVERSHOOT_RANGE = 2.0
CYCLE_OVERSHOOT = 1.5
# The longest step of a cycle's multiplier, in units of the temperature.
LONGEST_CYCLE_STEP = 2.0


class Scalings(NamedTuple):
    """The factor by which each label of each slot has been scaled: `product * exp(logarithm)`."""

    start: Ints  # for each slot
    product: Floats
    logarithm: Floats


class Masks(NamedTuple):
    """Inequalities that each say: at least one of these tables is at a marked entry."""

    first: Ints  # (inequalities + 1): the first step of each
    table: Ints  # (steps)
    start: Ints  # (steps + 1): where each step's marks begin
    is_marked: Ints  # uint8


@borrowing_kernel
def _marginal(weights: Floats, stride: int, sums: Floats) -> None:
    if len(weights) == 4 and len(sums) == 2:
        sums[0], sums[1] = weights[0] + weights[3 - stride], weights[stride] + weights[3]
        return
    for a in range(len(sums)):
        sums[a] = 0.0
    for begin in range(0, len(weights), len(sums) * stride):
        rows = weights[begin:]
        if stride == 1:
            for a in range(len(sums)):
                sums[a] += rows[a]
        else:
            for a in range(len(sums)):
                total = 0.0
                for weight in rows[a * stride : (a + 1) * stride]:
                    total += weight
                sums[a] += total


@borrowing_kernel
def _scale(weights: Floats, stride: int, factors: Floats) -> None:
    if len(weights) == 4 and len(factors) == 2:
        for entry, a in ((0, 0), (3, 1)):
            weights[entry] = max(weights[entry] * factors[a], LEAST_WEIGHT)
        weights[3 - stride] = max(weights[3 - stride] * factors[0], LEAST_WEIGHT)
        weights[stride] = max(weights[stride] * factors[1], LEAST_WEIGHT)
        return
    for begin in range(0, len(weights), len(factors) * stride):
        rows = weights[begin:]
        if stride == 1:
            for a in range(len(factors)):
                rows[a] = max(rows[a] * factors[a], LEAST_WEIGHT)
        else:
            for a in range(len(factors)):
                row, factor = rows[a * stride :], factors[a]
                for entry in range(stride):
                    row[entry] = max(row[entry] * factor, LEAST_WEIGHT)


@borrowing_kernel
def equalise_marginals(
    tables: Tables, weights: Floats, scalings: Scalings, scratch: Floats, is_forward: bool
) -> None:
    """At each node in turn, give all its tables the geometric mean of their marginals."""
    nodes, start = len(tables.node_first) - 1, tables.start
    for step in range(nodes):
        node = step if is_forward else nodes - 1 - step
        slots = tables.node_slots[tables.node_first[node] : tables.node_first[node + 1]]
        count, members = start[node + 1] - start[node], len(slots)
        if members == 1:
            continue
        totals = scratch[members * count :]
        for k in range(members):
            table, sums = tables.table[slots[k]], scratch[k * count : (k + 1) * count]
            _marginal(weights[start[table] : start[table + 1]], tables.stride[slots[k]], sums)
            total = 0.0
            for a in range(count):
                total += sums[a]
            totals[k] = 1 / total
            for a in range(count):
                sums[a] *= totals[k]
        mean_total = 0.0
        for a in range(count):
            product, logarithm, least = 1.0, 0.0, 1.0
            for k in range(members):
                product, least = product * scratch[k * count + a], min(least, scratch[k * count + a])
                if product < LEAST_PRODUCT:
                    product, logarithm = 1.0, logarithm + math.log(product)
            mean = math.exp((logarithm + math.log(product)) / members)
            mean_total += mean
            for k in range(members):
                ratio = mean / scratch[k * count + a]
                if mean < OVERSHOOT_RANGE * least:
                    ratio *= ratio / math.sqrt(math.sqrt(ratio))
                scratch[k * count + a] = ratio
                at = scalings.start[slots[k]] + a
                scalings.product[at] *= ratio
                if not LEAST_PRODUCT < scalings.product[at] < 1 / LEAST_PRODUCT:
                    scalings.logarithm[at] += math.log(scalings.product[at])
                    scalings.product[at] = 1.0
        for k in range(members):
            table, factors = tables.table[slots[k]], scratch[k * count : (k + 1) * count]
            normaliser = totals[k] / mean_total
            for a in range(count):
                factors[a] *= normaliser
            _scale(weights[start[table] : start[table + 1]], tables.stride[slots[k]], factors)


@borrowing_kernel
def update_cycle_multipliers(
    start: Ints, masks: Masks, weights: Floats, strength: Floats, totals: Floats
) -> None:
    """Take a Newton step on each inequality's multiplier. `strength` is in units of the temperature."""
    for cycle in range(len(strength)):
        # The shortfall is 1 less the marked shares. Its whole part is kept apart, so that tiny shares count.
        whole, shortfall, variance = 1, 0.0, 0.0
        for step in range(masks.first[cycle], masks.first[cycle + 1]):
            table = weights[start[masks.table[step]] :]
            marks = masks.is_marked[masks.start[step] : masks.start[step + 1]]
            marked, others = 0.0, 0.0
            for entry in range(4 if len(marks) == 4 else len(marks)):
                marked += table[entry] * marks[entry]
                others += table[entry] * (1 - marks[entry])
            totals[step] = 1 / (marked + others)
            marked, others = marked * totals[step], others * totals[step]
            whole -= marked > others
            shortfall += others if marked > others else -marked
            variance += marked * others
        change = (whole + shortfall) / variance
        change *= CYCLE_OVERSHOOT if abs(change) < 0.5 else 1.0
        change = max(min(change, LONGEST_CYCLE_STEP), -LONGEST_CYCLE_STEP, -strength[cycle])
        if change == 0:
            continue
        strength[cycle] += change
        tilt = math.exp(change)
        for step in range(masks.first[cycle], masks.first[cycle + 1]):
            table = weights[start[masks.table[step]] :]
            marks = masks.is_marked[masks.start[step] : masks.start[step + 1]]
            plain, tilted = totals[step], totals[step] * tilt
            for entry in range(len(marks)):
                table[entry] = max(table[entry] * (tilted if marks[entry] else plain), LEAST_WEIGHT)


@borrowing_kernel
def add_messages(tables: Tables, message_start: Ints, messages: Floats, costs: Floats) -> None:
    """Add each slot's message to its table. A node's own message is set so that all of its sum to zero."""
    nodes, start = len(tables.node_first) - 1, tables.start
    for entry in range(start[nodes]):
        messages[entry] = 0.0
    for slot in range(len(tables.node) - 1, -1, -1):
        message = messages[message_start[slot] : message_start[slot + 1]]
        table, stride = tables.table[slot], tables.stride[slot]
        if slot >= nodes:
            own = messages[start[tables.node[slot]] :]
            for a in range(len(message)):
                own[a] -= message[a]
        for begin in range(start[table], start[table + 1], len(message) * stride):
            for a in range(len(message)):
                for entry in range(begin + a * stride, begin + (a + 1) * stride):
                    costs[entry] += message[a]


@borrowing_kernel
def subtract_multipliers(start: Ints, masks: Masks, strength: Floats, costs: Floats) -> None:
    """Take each inequality's multiplier off its marked entries."""
    for cycle in range(len(strength)):
        for step in range(masks.first[cycle], masks.first[cycle + 1]):
            table = costs[start[masks.table[step]] :]
            marks = masks.is_marked[masks.start[step] : masks.start[step + 1]]
            for entry in range(len(marks)):
                table[entry] -= strength[cycle] * marks[entry]
