"""Separating cycle inequalities: finding frustrated cycles, on which the marginals fit no labelling.

Ask of nodes yes-or-no questions: has it this label? Around any cycle of such questions, the answer
changes an even number of times. So if an odd number of a cycle's steps expect a change and the others
none, every labelling disappoints at least one step. Marginals that disappoint less than one in all
violate this inequality, and the worst cycle through a question is a shortest path in a graph with two
copies of each (Barahona and Mahjoub 1986; Sontag and Jaakkola 2007).
"""

from typing import NamedTuple

import numpy as np

from medmrf.mrf.ragged import grouped, starts_of
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, kernel
from medmrf.solvers.dual_ascent.reparametrisation import Masks
from medmrf.solvers.exact.heaps import sift
from medmrf.solvers.exact.tables import Tables

# The most pairs of questions to link, which bounds a search's memory and keeps it well under a second.
MOST_LINKS = 500_000
# Nanoseconds to look along one link in a search, and to set one up.
LOOK_WORK, LINK_WORK = 30, 200


class SeparationSettings(NamedTuple):
    least_fraction: float = 0.02  # a label whose marginal is nearer to 0 or 1 is on no violated cycle
    least_violation: float = 0.02  # an inequality that is violated by less does not repay its multiplier
    step_length: float = 0.003  # added for each step, so that the shortest of equal cycles is found


class Inequalities(NamedTuple):
    length: Ints  # steps of each cycle
    steps: Ints  # (steps, 5): a slot and its label, another of the same table, and 1 if a change is expected
    strength: Floats  # each cycle's multiplier

    def subset(self, is_kept: Bools) -> "Inequalities":
        steps = self.steps[np.repeat(is_kept, self.length)]
        return Inequalities(self.length[is_kept], steps, self.strength[is_kept])

    def joined(self, other: "Inequalities") -> "Inequalities":
        """Add the cycles that are new."""
        both = Inequalities._make(map(np.concatenate, zip(self, other, strict=True)))
        if len(both.length) == 0:
            return both
        # Two cycles with one fingerprint would cost an inequality, and never the bound's truth.
        mixed = both.steps @ np.array([1_000_003, 7_919, 998_244_353, 104_729, 1])
        fingerprints = np.add.reduceat(mixed * (mixed * mixed >> 7), starts_of(both.length)[:-1])
        is_first = np.zeros(len(fingerprints), bool)
        is_first[np.unique(fingerprints, return_index=True)[1]] = True
        return both.subset(is_first)

    def sizes(self, tables: Tables) -> Ints:
        """Return the entries of each step's table."""
        table = tables.table[self.steps[:, 0]]
        return tables.start[table + 1] - tables.start[table]

    def masks(self, tables: Tables) -> Masks:
        """Mark the entries that disappoint each step."""
        start = starts_of(self.sizes(tables))
        is_marked = np.empty(start[-1], np.uint8)
        if len(is_marked):
            _mark(tables, self.steps, start, is_marked)
        return Masks(starts_of(self.length), tables.table[self.steps[:, 0]], start, is_marked)


NO_INEQUALITIES = Inequalities(np.empty(0, np.int64), np.empty((0, 5), np.int64), np.empty(0))


def frustrated_cycles(
    tables: Tables, weights: Floats, random: np.random.Generator, work: float, settings: SeparationSettings
) -> tuple[Inequalities, float]:
    """Return the worst cycle through as many fractional questions as `work` allows, and the work done."""
    offsets = tables.offsets
    counts, own = np.diff(offsets), weights[: offsets[-1]]
    beliefs = own / np.repeat(np.add.reduceat(own, offsets[:-1]), counts)
    is_asked = np.abs(beliefs - 0.5) < 0.5 - settings.least_fraction
    is_asked[offsets[:-1][counts == 2]] = False  # The other label's question is the same one.
    asked = np.flatnonzero(is_asked)
    asked_first = np.searchsorted(asked, offsets)
    asked_a_slot = np.diff(asked_first)[tables.node]
    sums, squares = (np.add.reduceat(asked_a_slot**power, tables.first[:-1]) for power in (1, 2))
    link_count = min((sums**2 - squares).sum() // 2, MOST_LINKS)
    links, changes = np.empty((link_count, 4), np.int64), np.empty(link_count)
    ends = np.empty(2 * link_count, np.int64)
    entries_read = _link_questions(tables, weights, asked, asked_first, links, ends, changes)
    setup = LINK_WORK * link_count + 2 * entries_read
    graph, most_looks = (*grouped(ends, len(asked)), ends, changes), max(work, setup) / LOOK_WORK
    roots = random.permutation(len(asked))
    length, walks, looks = _shortest_odd_walks(*graph, roots, float(most_looks), settings)
    steps = np.column_stack([links[walks >> 1], walks & 1])
    return Inequalities(length, steps, np.zeros(len(length))), setup + LOOK_WORK * looks


@borrowing_kernel
def _link_questions(
    tables: Tables, weights: Floats, asked: Ints, asked_first: Ints, links: Ints, ends: Ints, changes: Floats
) -> int:
    """Write how likely the answers to two questions of a table are to differ. Count the entries read."""
    start, link, read = tables.start, 0, 0
    for slot in range(len(tables.node)):
        table, node, stride = tables.table[slot], tables.node[slot], tables.stride[slot]
        entries, count = weights[start[table] : start[table + 1]], start[node + 1] - start[node]
        for other_slot in range(slot + 1, tables.first[table + 1]):
            other, other_stride = tables.node[other_slot], tables.stride[other_slot]
            other_count = start[other + 1] - start[other]
            for one in range(asked_first[node], asked_first[node + 1]):
                for two in range(asked_first[other], asked_first[other + 1]):
                    if link == len(changes):
                        return read
                    a, b = asked[one] - start[node], asked[two] - start[other]
                    total, differing, entry = 0.0, 0.0, 0
                    for row in range(len(entries) // stride):
                        has_a = row % count == a
                        for _ in range(stride // (other_count * other_stride)):
                            for column in range(other_count):
                                for _ in range(other_stride):
                                    total += entries[entry]
                                    differing += entries[entry] * (has_a != (column == b))
                                    entry += 1
                    links[link, 0], links[link, 1], links[link, 2], links[link, 3] = slot, a, other_slot, b
                    ends[2 * link], ends[2 * link + 1], changes[link] = one, two, differing / total
                    link, read = link + 1, read + len(entries)
    return read


@kernel
def _shortest_odd_walks(
    first: Ints, leaving: Ints, ends: Ints, changes: Floats, roots: Ints, most_looks: float,
    settings: SeparationSettings,
) -> tuple[Ints, Ints, int]:  # fmt: skip
    """Search from each root until paths of both parities meet. A step is twice its link plus its parity.

    A state is twice a question plus the parity of the changes that the path to it expects.
    """
    states = 2 * len(roots)
    heap, place = np.empty(states, np.int64), np.empty(states, np.int64)
    before, came_by = np.empty(states, np.int64), np.empty(states, np.int64)
    seen_from, distance = np.zeros(states, np.int64), np.empty(states, np.float64)
    length, walks = np.empty(len(roots), np.int64), np.empty(32 * states, np.int64)
    is_cleared = np.zeros(len(roots), np.int64)
    found, used, looks = 0, 0, 0
    for root in roots:
        if looks > most_looks or used + 2 * states > len(walks):
            break
        origin, size, best = 2 * root, np.int64(1), 1 - settings.least_violation
        heap[0], distance[origin], seen_from[origin] = origin, 0.0, root + 1
        left, right, closing = -1, -1, -1
        while size > 0 and 2 * distance[heap[0]] < best:
            state, size = heap[0], size - 1
            sift(heap, place, distance, size, heap[size], np.int64(0))
            place[state] = -1
            for end in leaving[first[state >> 1] : first[(state >> 1) + 1]]:
                looks += 1
                if is_cleared[ends[end ^ 1]]:
                    continue
                for parity in range(2):
                    step = end & ~1 | parity
                    reach = distance[state] + settings.step_length + abs(parity - changes[end >> 1])
                    if reach >= best:
                        continue
                    target = 2 * ends[end ^ 1] + (state & 1 ^ parity)
                    twin = target ^ 1
                    if seen_from[twin] == root + 1 and place[twin] < 0 and reach + distance[twin] < best:
                        best, left, right, closing = reach + distance[twin], state, twin, step
                    if seen_from[target] != root + 1:
                        seen_from[target], place[target], size = root + 1, size, size + 1
                    elif place[target] < 0 or reach >= distance[target]:
                        continue
                    distance[target], before[target], came_by[target] = reach, state, step
                    sift(heap, place, distance, size, target, place[target])
        if closing < 0:
            is_cleared[root] = 1  # No violated cycle passes through it, so later searches leave it out.
            continue
        begin, walks[used], used = used, closing, used + 1
        while left != right:  # Back to where the paths part; the stem before that is no part of the cycle.
            if distance[left] < distance[right]:
                left, right = right, left
            walks[used], left, used = came_by[left], before[left], used + 1
        length[found], found = used - begin, found + 1
    return length[:found], walks[:used], looks


@borrowing_kernel
def _mark(tables: Tables, steps: Ints, start: Ints, is_marked: Ints) -> None:
    for step in range(len(steps)):
        marks = is_marked[start[step] : start[step + 1]]
        for entry in range(len(marks)):
            marks[entry] = steps[step, 4]
        for side in (0, 2):
            slot, label = steps[step, side], steps[step, side + 1]
            node, stride = tables.node[slot], tables.stride[slot]
            count = tables.start[node + 1] - tables.start[node]
            for row in range(label * stride, len(marks), count * stride):
                for entry in range(row, row + stride):
                    marks[entry] ^= 1
