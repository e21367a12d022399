"""A binary heap in three arrays, whose items can change their key.

`heap` lists the items, `place` gives each item's index in it, and `key` each item's key.
"""

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel


@borrowing_kernel
def sift(heap: Ints, place: Ints, key: Floats, size: int, item: int, at: int) -> None:
    """Put an item at index `at`, and move it up or down to where its key belongs."""
    while at > 0 and key[heap[(at - 1) >> 1]] > key[item]:
        heap[at] = heap[(at - 1) >> 1]
        place[heap[at]] = at
        at = (at - 1) >> 1
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and key[heap[child + 1]] < key[heap[child]]:
            child += 1
        if key[heap[child]] >= key[item]:
            break
        heap[at] = heap[child]
        place[heap[at]] = at
        at = child
    heap[at] = item
    place[item] = at
