"""Feature maps as flat lists of positions, so that no kernel needs to know the dimension.

Rows are laid end to end with one zero between them, and planes likewise. A neighbour is then always
the same distance away in the list, and the zeros are the convolution's padding.
"""

import math
from functools import cached_property

import numpy as np

from medmrf.runtime import simd
from medmrf.runtime.arrays import Floats, Ints

POSITION_MULTIPLE = 8  # whole tiles on every machine


def aligned_zeros(*shape: int) -> Floats:
    """Allocate float32 on a cache line, because a vector that straddles two loads at half speed."""
    return simd.aligned_zeros(math.prod(shape), np.float32).reshape(shape)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Layout:
    """Where each cell of a grid lies in the list. Positions `first` to `last` hold them all."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        pitches = [size + 1 for size in shape[1:]]
        self.strides = np.array([math.prod(pitches[axis:]) for axis in range(len(shape))])
        self.first = round_up(int(self.strides.sum()), POSITION_MULTIPLE)
        self.last = self.first + round_up(shape[0] * int(self.strides[0]), POSITION_MULTIPLE)
        self.size = self.last + self.first
        self.cells: Ints = self.first + np.tensordot(self.strides, np.indices(shape), 1)

    @cached_property
    def gaps(self) -> Ints:
        """The positions between `first` and `last` that must stay zero."""
        is_gap = np.ones(self.last, bool)
        is_gap[: self.first] = is_gap[self.cells] = False
        return np.flatnonzero(is_gap)

    def runs(self, kernel_shape: tuple[int, ...]) -> Ints:
        """Return how far from its centre each row of a kernel begins."""
        taps = np.indices(kernel_shape)[..., 0].reshape(len(kernel_shape), -1).T
        return (taps - np.array(kernel_shape) // 2) @ self.strides


def split_into_blocks(values: Ints, block: tuple[int, ...]) -> Ints:
    """Rearrange an array as (blocks, members of a block), both in C order."""
    ndim = len(block)
    paired = values.reshape(
        [n for size, side in zip(values.shape, block, strict=True) for n in (size // side, side)]
    )
    return paired.transpose(*range(0, 2 * ndim, 2), *range(1, 2 * ndim, 2)).reshape(-1, math.prod(block))
