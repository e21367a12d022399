"""An array whose axes of time, channels, colour and space lie in any order."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from medmrf.files.limits import check_voxel_count
from medmrf.runtime.arrays import Array


class Axes:
    """Z, Y and X are space, C is channels and S colour. Any other letter is frames.

    The array is unpacked in `blocks`: one for each index of its first axis, if that holds frames or
    channels and `may_split`, so that a long film is never in memory.
    """

    def __init__(self, sizes: Sequence[int], letters: str, may_split: bool) -> None:
        frames = [axis for axis, letter in enumerate(letters) if letter not in "CSZYX"]
        channels = [axis for axis, letter in enumerate(letters) if letter == "C"]
        self.frames, self.channels = (math.prod(sizes[axis] for axis in each) for each in (frames, channels))
        self._outer, self._inner = frames + channels, [letters.index(a) for a in "SZYX" if a in letters]
        self.blocks = sizes[0] if may_split and self._outer[:1] == [0] else 1
        self._block_shape = (sizes[0] // self.blocks, *sizes[1:])
        check_voxel_count(self._block_shape[::-1])

    def volumes(
        self, numbers: Sequence[int], read: Callable[[list[int]], Iterator[Array]]
    ) -> Iterator[Array]:
        """Yield these volumes, given a function that yields blocks by their rising numbers."""
        each, wanted = self.frames * self.channels // self.blocks, set(numbers)
        blocks = sorted({number // each for number in numbers})
        for block, values in zip(blocks, read(blocks), strict=True):
            turned = values.reshape(self._block_shape).transpose(self._outer + self._inner)
            for number, index in enumerate(np.ndindex(turned.shape[: len(self._outer)]), block * each):
                if number in wanted:
                    yield turned[index]
