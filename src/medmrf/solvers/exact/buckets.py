"""Bucket elimination: choosing a plan, and carrying it out.

A node's bucket holds the tables in which it is the first to go. Their sum, minimised over the node's
label, is a message over the remaining nodes. The best labels are kept, and read back in reverse order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from medmrf.mrf.ragged import grouped, starts_of
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, kernel
from medmrf.solvers.exact.orders import PLANNING_WORK, Plan, candidate_plans, plan_elimination, sweep_ranks
from medmrf.solvers.exact.tables import Scopes, Tables, entry_count

# Entries of a message that are computed together, so that their sums stay in the first-level cache.
BLOCK = 512
# Additions between two returns to Python: about a tenth of a second.
WORK_A_CALL = 10**8
# The best labels are kept as uint16.
MOST_LABELS = 2**16
# Nanoseconds for each entry of a bucket.
ELIMINATION_WORK = 4


@dataclass(frozen=True)
class PlanningSettings:
    patience: float = 5e8  # ns to seek an order for, which is also about how long a refusal takes
    quick_work: float = 5e7  # ns: an elimination this short is not worth a better plan
    most_plans: int = 100  # more random orders seldom find a narrower one
    probed_nodes: int = 20_000  # a large graph is refused once a connected piece this big proves too wide


def cheapest_plan(
    scopes: Scopes, counts: Ints, memory_bytes: float, settings: PlanningSettings
) -> tuple[Plan | None, float]:
    """Return the quickest of some plans that fit in memory, and the nanoseconds that planning should take.

    Two kinds of plan are tried, and more while that is likely to pay and the settings' patience lasts.
    """
    # The tables are held twice: as they are, and beside the messages.
    memory_bytes -= 16 * entry_count(scopes, counts)
    if memory_bytes <= 0 or counts.max() > MOST_LABELS:
        return None, 0.0
    bits = math.log2(max(memory_bytes / 8, 2) * counts.max())
    work_a_plan = 4.0 * PLANNING_WORK * (np.count_nonzero(counts[scopes.nodes] > 1) + 100)
    if np.count_nonzero(counts > 1) > 2 * settings.probed_nodes:
        ranks = sweep_ranks(scopes, counts)
        piece = np.where(ranks <= np.sort(ranks[counts > 1])[settings.probed_nodes], counts, 1)
        if all(plan_elimination(scopes, piece, bits, ranks * r, min_fill=not r) is None for r in (0, 1)):
            return None, work_a_plan / 4
    best, at_stake = None, math.inf
    for tried, plan in enumerate(islice(candidate_plans(scopes, counts, bits), settings.most_plans), 1):
        if plan is not None and plan.bytes <= memory_bytes and (best is None or plan.work < best.work):
            best, at_stake = plan, ELIMINATION_WORK * plan.work
        spent = tried * work_a_plan
        if at_stake <= max(4 * spent, settings.quick_work) or (tried > 1 and spent > settings.patience):
            break
    return best, spent


class _Inputs(NamedTuple):
    """Tables, then messages, and which of them each bucket sums."""

    address: Ints
    first: Ints
    node: Ints
    stride: Ints
    bucket_first: Ints
    of_bucket: Ints


def eliminate(tables: Tables, plan: Plan, may_go_on: Callable[[], bool]) -> Ints | None:
    """Return a best labelling of the tables, or None if told to stop first."""
    buckets, counts = len(plan.node), np.diff(tables.offsets)
    position = np.full(tables.node_count, buckets)
    position[plan.node] = np.arange(buckets)
    first = np.concatenate([tables.first[:-1], len(tables.node) + plan.first])
    node = np.concatenate([tables.node, plan.scope])
    owner = np.minimum.reduceat(np.append(position[node], buckets), first[:-1])
    owner[first[:-1] == first[1:]] = buckets
    address = np.concatenate([tables.start[:-1], len(tables.costs) + plan.address])
    stride = np.concatenate([tables.stride, plan.stride])
    inputs = _Inputs(address, first, node, stride, *grouped(owner, buckets))
    values = np.empty(len(tables.costs) + plan.room)
    values[: len(tables.costs)] = tables.costs
    choice_start = starts_of(plan.size)
    choices = np.empty(choice_start[-1], np.uint16)
    bucket, entry = 0, 0
    while True:
        bucket, entry = _send(plan, inputs, counts, values, choices, choice_start, bucket, entry)
        if bucket == buckets:
            break
        if not may_go_on():
            return None
    labels = np.zeros(tables.node_count, np.int64)
    _read_back(plan, choices, choice_start, labels)
    return labels


@kernel
def _send(
    plan: Plan, inputs: _Inputs, counts: Ints, values: Floats, choices: Ints, choice_start: Ints,
    bucket: int, entry: int,
) -> tuple[int, int]:  # fmt: skip
    """Compute messages from an entry of a bucket on, for a while, and return where to go on."""
    sums, axis_of = np.empty(BLOCK, np.float64), np.empty(len(counts), np.int64)
    message_base, work = len(inputs.address) - len(plan.node), 0
    while bucket < len(plan.node):
        node, scope = plan.node[bucket], plan.scope[plan.first[bucket] : plan.first[bucket + 1]]
        strides, axes = plan.stride[plan.first[bucket] : plan.first[bucket + 1]], len(scope)
        summed = inputs.of_bucket[inputs.bucket_first[bucket] : inputs.bucket_first[bucket + 1]]
        outer_axes, block = axes, 1
        while outer_axes > 0 and block * counts[scope[outer_axes - 1]] <= BLOCK:
            outer_axes, block = outer_axes - 1, block * counts[scope[outer_axes - 1]]

        # For each input: its stride along each axis, then along the node, and each block entry's offset.
        width = axes + 2 + block
        layouts = np.zeros(len(summed) * width, np.int64)
        for axis in range(axes):
            axis_of[scope[axis]] = axis
        axis_of[node] = axes
        for k in range(len(summed)):
            layout = layouts[k * width : (k + 1) * width]
            for slot in range(inputs.first[summed[k]], inputs.first[summed[k] + 1]):
                layout[axis_of[inputs.node[slot]]] = inputs.stride[slot]
            for axis in range(axes - 1, outer_axes - 1, -1):
                for j in range(axes + 2 + strides[axis], axes + 2 + strides[axis] * counts[scope[axis]]):
                    layout[j] = layout[j - strides[axis]] + layout[axis]

        while entry < plan.size[bucket]:
            if work > WORK_A_CALL:
                return bucket, entry
            for k in range(len(summed)):
                base = inputs.address[summed[k]]
                for axis in range(outer_axes):
                    base += layouts[k * width + axis] * (entry // strides[axis] % counts[scope[axis]])
                layouts[k * width + axes + 1] = base
            message = values[inputs.address[message_base + bucket] + entry :]
            chosen = choices[choice_start[bucket] + entry :]
            for j in range(block):
                message[j], chosen[j] = np.inf, 0
            for label in range(counts[node]):
                for j in range(block):
                    sums[j] = 0.0
                for k in range(len(summed)):
                    at = k * width + axes
                    base = layouts[at + 1] + label * layouts[at]
                    for j in range(block):
                        sums[j] += values[np.uint64(base + layouts[np.uint64(at + 2 + j)])]
                for j in range(block):
                    chosen[j] = label if sums[j] < message[j] else chosen[j]
                    message[j] = min(message[j], sums[j])
            entry += block
            work += (block + 16) * counts[node] * (len(summed) + 1)
        bucket, entry = bucket + 1, 0
    return bucket, entry


@borrowing_kernel
def _read_back(plan: Plan, choices: Ints, choice_start: Ints, labels: Ints) -> None:
    for bucket in range(len(plan.node) - 1, -1, -1):
        entry = choice_start[bucket]
        for axis in range(plan.first[bucket], plan.first[bucket + 1]):
            entry += plan.stride[axis] * labels[plan.scope[axis]]
        labels[plan.node[bucket]] = choices[entry]
