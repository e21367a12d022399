"""Lists of different lengths laid end to end, as the labels of all nodes are."""

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel


def starts_of(lengths: Ints) -> Ints:
    """Return where each list begins, and where the last ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def spans(starts: Ints | int, lengths: Ints) -> Ints:
    """Return the indices of several ranges, end to end."""
    return np.repeat(starts - starts_of(lengths)[:-1], lengths) + np.arange(lengths.sum())


def least_labels(costs: Floats, offsets: Ints) -> Ints:
    """Return the place of the first least cost in each list."""
    labels = np.empty(len(offsets) - 1, np.int32)
    _find_least(costs, offsets, labels)
    return labels


@borrowing_kernel
def _find_least(costs: Floats, offsets: Ints, labels: Ints) -> None:
    for node in range(len(labels)):
        row, least, best = costs[offsets[node] : offsets[node + 1]], np.inf, 0
        for label in range(len(row)):
            best = label if row[label] < least else best
            least = min(least, row[label])
        labels[node] = best


def grouped(keys: Ints, key_count: int) -> tuple[Ints, Ints]:
    """Sort items by their keys, stably. Return where each key's items begin, and the items."""
    starts, items = starts_of(np.bincount(keys, minlength=key_count)), np.empty(len(keys), np.int64)
    _deal(keys.astype(np.int64, copy=False), starts.copy(), items)
    return starts, items


@borrowing_kernel
def _deal(keys: Ints, places: Ints, items: Ints) -> None:
    for item, key in enumerate(keys):
        items[places[key]] = item
        places[key] += 1
