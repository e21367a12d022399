"""Simulated annealing by Gibbs sampling. At temperature zero it is iterated conditional modes."""

from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.solvers.exact.tables import Tables

# Samples are drawn from a table of 2**NOISE_BITS Gumbel variates, by a linear congruential generator.
NOISE_BITS = 12
MULTIPLIER, INCREMENT = 6364136223846793005, 1442695040888963407


class Chain(NamedTuple):
    """A labelling of finite tables, and what a change of one label would cost."""

    labels: Ints
    entry: Ints  # each table's present entry
    field: Floats  # for each label: the sum of its node's tables, the other nodes staying as they are


def chain_at(tables: Tables, labels: Ints) -> Chain:
    entry = tables.start[:-1] + np.add.reduceat(tables.stride * labels[tables.node], tables.first[:-1])
    chain = Chain(labels.astype(np.int64), entry, np.zeros(len(tables.label)))
    _sum_fields(tables, chain)
    return chain


def change_costs(tables: Tables, chain: Chain) -> Floats:
    """Return what it would cost to give each node each label."""
    return chain.field - np.repeat(chain.field[tables.offsets[:-1] + chain.labels], np.diff(tables.offsets))


def sample(tables: Tables, chain: Chain, temperatures: Floats, random: np.random.Generator) -> int:
    """Sweep once at each temperature. Return roughly the nanoseconds that this took."""
    return _sample(
        tables, chain, temperatures, random.gumbel(size=2**NOISE_BITS), int(random.integers(2**62))
    )


@borrowing_kernel
def _sum_fields(tables: Tables, chain: Chain) -> None:
    for slot in range(len(tables.node)):
        node, stride = tables.node[slot], tables.stride[slot]
        field = chain.field[tables.start[node] : tables.start[node + 1]]
        row = chain.entry[tables.table[slot]] - stride * chain.labels[node]
        for a in range(len(field)):
            field[a] += tables.costs[row + a * stride]


@borrowing_kernel
def _sample(tables: Tables, chain: Chain, temperatures: Floats, noise: Floats, state: int) -> int:
    start, costs, labels, work = tables.start, tables.costs, chain.labels, 0
    for temperature in temperatures:
        work += 4 * len(chain.field) + 15 * len(labels)
        for node in range(len(labels)):
            field = chain.field[start[node] : start[node + 1]]
            chosen, least = labels[node], np.inf
            for a in range(len(field)):
                state = state * MULTIPLIER + INCREMENT
                value = field[a] - temperature * noise[state >> 40 & (1 << NOISE_BITS) - 1]
                if value < least:
                    chosen, least = a, value
            change = chosen - labels[node]
            if change == 0:
                continue
            labels[node] = chosen
            for slot in tables.node_slots[tables.node_first[node] + 1 : tables.node_first[node + 1]]:
                table, shift = tables.table[slot], change * tables.stride[slot]
                chain.entry[table] += shift
                for other_slot in range(tables.first[table], tables.first[table + 1]):
                    if other_slot != slot:
                        other, stride = tables.node[other_slot], tables.stride[other_slot]
                        row = chain.entry[table] - stride * labels[other]
                        field = chain.field[start[other] : start[other + 1]]
                        for a in range(len(field)):
                            field[a] += costs[row + a * stride] - costs[row + a * stride - shift]
                        work += 24 + 2 * len(field)
    return work
