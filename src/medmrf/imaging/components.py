"""Connected components, by joining runs of voxels (He, Chao and Suzuki, IEEE TIP 17, 2008).

SciPy's labelling takes a tenth of a one-image command to import, and several times as long on a CT's masks.
"""

import numpy as np

from medmrf.imaging.separable import as_volume
from medmrf.runtime.arrays import Bools, Ints
from medmrf.runtime.kernels import borrowing_kernel, borrowing_step


def label_components(mask: Bools, by_corners: bool = False) -> tuple[Ints, Ints]:
    """Return each voxel's component, numbered from 1 in C order, and the components' sizes."""
    _, height, width = as_volume(mask).shape
    # A spare column ends each row's last run.
    padded = np.zeros((mask.size // max(width, 1), width + 1), bool)
    padded[:, :-1] = mask.reshape(len(padded), width)
    edges = np.flatnonzero(np.diff(padded.ravel(), prepend=False))
    rows, starts = np.divmod(edges[::2], width + 1)
    lengths, roots = edges[1::2] - edges[::2], np.arange(len(rows))
    _join_runs(
        np.searchsorted(rows, np.arange(len(padded) + 1)),
        starts,
        starts + lengths,
        height,
        int(by_corners),
        roots,
    )
    numbers = np.cumsum(roots == np.arange(len(roots)), dtype=np.int32)[roots]
    components = np.zeros(mask.shape, np.int32)
    components[mask] = np.repeat(numbers, lengths)
    return components, np.bincount(numbers, lengths)[1:].astype(np.intp)


@borrowing_kernel
def _join_runs(firsts: Ints, starts: Ints, ends: Ints, height: int, reach: int, roots: Ints) -> None:
    """Give each run the first run of its component. Row r has the runs from `firsts[r]` to the next row's."""
    for row in range(len(firsts) - 1):
        for earlier in range(4):  # The row before, and the three beside it in the plane before.
            across = earlier - 2 if earlier else -1
            other = row + across - height * (earlier > 0)
            if other < 0 or not 0 <= row % height + across < height or (earlier % 2 and not reach):
                continue
            a, b = firsts[row], firsts[other]
            while a < firsts[row + 1] and b < firsts[other + 1]:
                if starts[a] < ends[b] + reach and starts[b] < ends[a] + reach:
                    one, two = _root(roots, a), _root(roots, b)
                    roots[max(one, two)] = min(one, two)
                a, b = (a + 1, b) if ends[a] < ends[b] else (a, b + 1)
    for run in range(len(roots)):
        roots[run] = roots[roots[run]]


@borrowing_step
def _root(roots: Ints, run: int) -> int:
    while roots[run] != run:
        roots[run] = roots[roots[run]]
        run = roots[run]
    return run
