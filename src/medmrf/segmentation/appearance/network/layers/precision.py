"""Mixed precision: the operands of a matrix multiplication as float32, or as pairs of bfloat16."""

import numpy as np

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.kernels import inline_kernel, kernel
from medmrf.segmentation.appearance.network.layers.layout import Layout, aligned_zeros


class Operands:
    """Makes operands of float32 arrays. Each stays valid until the next of its `slot` is made."""

    def __init__(self, is_bfloat16: bool) -> None:
        self.is_bfloat16 = is_bfloat16
        self._scratch: dict[int, Array] = {}

    def summed_over_channels(self, features: Floats, slot: int = 0) -> Array:
        if not self.is_bfloat16:
            return features
        words = self._words(slot, len(features), features.shape[1] // 2)
        _round(features.view(np.uint32).ravel(), words.view(np.uint16).ravel())
        return words

    def summed_over_positions(self, features: Floats, layout: Layout, slot: int) -> tuple[Array, int]:
        """Return the operand, and where its positions end.

        A position is paired with the one half the list further on, so that neighbours stay neighbours.
        """
        if not self.is_bfloat16:
            return features, layout.last
        half, bits = (layout.last - layout.first) // 2, features.view(np.uint32)
        words = self._words(slot, layout.size - half, features.shape[1])
        _pair(bits[:-half].ravel(), bits[half:].ravel(), words.ravel())
        return words, layout.last - half

    def _words(self, slot: int, rows: int, columns: int) -> Array:
        if len(self._scratch.get(slot, ())) < rows * columns:
            self._scratch[slot] = aligned_zeros(rows * columns).view(np.uint32)
        return self._scratch[slot][: rows * columns].reshape(rows, columns)


def weight_operands(weights: Floats, inputs: int, is_bfloat16: bool) -> tuple[Array, Array]:
    """Return the weights, and those that carry a gradient back: taps reversed, and channels swapped."""
    runs, length, outputs = weights.shape
    forward = words = weights
    if is_bfloat16:
        forward = aligned_zeros(runs, length // 2, outputs).view(np.uint32)
        _pair_rows(weights.view(np.uint32).reshape(-1, outputs), forward.reshape(-1, outputs))
        words = Operands(True).summed_over_channels(weights.reshape(-1, outputs))
    taps = words.reshape(-1, inputs, words.shape[-1])[::-1]
    backward = aligned_zeros(len(taps), words.shape[-1], inputs).view(words.dtype)
    backward[...] = taps.transpose(0, 2, 1)
    return forward, backward.reshape(runs, -1, inputs)


@inline_kernel
def _nearest(bits: np.uint32) -> np.uint32:
    """Round a float32's bits to their upper half, which is a bfloat16."""
    return np.uint32(np.uint32(bits + np.uint32(0x8000)) >> np.uint32(16))


@kernel
def _round(bits: Array, halves: Array) -> None:
    for i in range(len(bits)):
        halves[i] = _nearest(bits[i])


@inline_kernel
def _pair(low: Array, high: Array, words: Array) -> None:
    for i in range(len(words)):
        words[i] = _nearest(low[i]) | np.uint32(_nearest(high[i]) << np.uint32(16))


@kernel
def _pair_rows(bits: Array, words: Array) -> None:
    for row in range(len(words)):
        _pair(bits[2 * row], bits[2 * row + 1], words[row])
