"""Dead-end elimination on label grids: shrinking them to the boxes in which the optimum can still lie.

A label whose min-marginal is above the best energy found is in no optimum. On large grids that soon holds
for nearly all labels, and later sweeps need only the box around each node's others.
"""

import math
from typing import NamedTuple

import numpy as np

from medmrf.mrf.energy import variant
from medmrf.mrf.ragged import spans
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.runtime.simd import at, first_within, keep_compact, load, width
from medmrf.solvers.message_passing.passing import Passing, precision_for


class Window(NamedTuple):
    """Some of an energy's labels. Each labelling that uses another costs more than `ceiling`."""

    passing: Passing
    kept: Ints | None = None  # where these labels are among the energy's unary costs; None if they are all
    starts: Ints | None = None  # where each node's labels begin there
    ceiling: float = math.inf

    def labels(self) -> Ints:
        """Choose a labelling, in the energy's own numbers."""
        labels = self.passing.labels()
        if self.kept is None or self.starts is None:
            return labels
        return self.kept[self.passing.energy.offsets[:-1] + labels] - self.starts


def cropped(window: Window, ceiling: float, gap: float, kept_share: float) -> Window | None:
    """After a backward sweep, drop the labels that cost more than `ceiling`, if `kept_share` is enough."""
    energy, passing = window.passing.energy, window.passing
    grids, ceiling = energy.positions, min(ceiling, window.ceiling)
    # Rounded up, because the beliefs are compared in their own precision.
    limits = np.nextafter((ceiling - passing.belief_bases()).astype(passing.beliefs.dtype), math.inf)
    limits = np.minimum(limits, np.finfo(limits.dtype).max)
    low, high = grids.shape - 1, np.zeros_like(grids.shape)
    _find_boxes(passing.beliefs, passing.graph.rows, limits, grids.shape, low, high)
    shape = np.maximum(high - low, 0) + 1
    counts = shape.prod(axis=1)
    if counts.sum() > kept_share * len(energy.unary):
        return None
    labels = _labels_in_boxes(grids.shape, low, shape)
    kept = labels + np.repeat(energy.offsets[:-1], counts)
    boxes = grids._replace(origin=grids.origin + low * grids.step, shape=shape)
    smaller = variant(energy, counts, unary=energy.unary[kept], positions=boxes)
    heir = Passing(smaller, passing.stages, precision_for(smaller, gap))
    heir.keep_beliefs()
    receivers = passing.earlier_ends()
    sizes = counts[receivers]
    old_cells = np.repeat(passing.slots[:-1], sizes) + labels[spans(smaller.offsets[receivers], sizes)]
    heir.messages[spans(heir.slots[:-1], sizes)] = passing.messages[old_cells]
    if window.kept is None:
        return Window(heir, kept, energy.offsets[:-1], ceiling)
    return Window(heir, window.kept[kept], window.starts, ceiling)


def _labels_in_boxes(grid_shape: Ints, low: Ints, shape: Ints) -> Ints:
    """Number each box's cells as its node's whole grid does, one axis after another."""
    nodes: Ints = np.arange(len(shape))
    labels: Ints = np.zeros(len(shape), np.int64)
    for axis in range(shape.shape[1]):
        sizes = shape[nodes, axis]
        labels = spans(labels * grid_shape[nodes, axis] + low[nodes, axis], sizes)
        nodes = np.repeat(nodes, sizes)
    return labels


@borrowing_kernel
def _find_boxes(beliefs: Floats, rows: Ints, limits: Floats, shape: Ints, low: Ints, high: Ints) -> None:
    """Widen each node's box to its labels whose belief is within its limit."""
    keep_compact()
    lanes, last_axis = width(beliefs), shape.shape[1] - 1
    for node in range(len(limits)):
        belief, limit, length = at(beliefs, rows[node]), limits[node], shape[node, last_axis]
        label = 0
        while label < rows[node + 1] - rows[node]:
            # A load may reach into the next node's row, or the spare line after the last.
            skipped = first_within(load(belief, label), limit)
            label += skipped
            if skipped == lanes or label >= rows[node + 1] - rows[node]:
                continue
            line, last = label // length, length - 1
            while belief[line * length + last] > limit:
                last -= 1
            low[node, last_axis] = min(low[node, last_axis], label - line * length)
            high[node, last_axis] = max(high[node, last_axis], last)
            label = (line + 1) * length
            for axis in range(last_axis - 1, -1, -1):
                line, cell = divmod(line, shape[node, axis])
                low[node, axis], high[node, axis] = min(low[node, axis], cell), max(high[node, axis], cell)
