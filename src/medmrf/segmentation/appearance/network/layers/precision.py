"""Mixed precision: the operands of a matrix multiplication as float32, or as pairs of bfloat16."""

import numpy as np

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.kernels import inline_kernel, kernel
from medmrf.segmentation.appearance.network.layers.layout import aligned_zeros


def weight_operands(weights: Floats, inputs: int, is_bfloat16: bool) -> tuple[Array, Array]:
    """Return the weights, and those that carry a gradient back: taps reversed, and channels swapped."""
    (runs, length, outputs), factors = weights.shape, 1 + is_bfloat16
    forward = aligned_zeros(runs, length // 2, outputs).view(np.uint32) if is_bfloat16 else weights
    backward = aligned_zeros(runs, length // inputs * outputs // factors, inputs).view(forward.dtype)
    write_operands(weights, forward, backward)
    return forward, backward


@kernel
def write_operands(weights: Floats, forward: Array, backward: Array) -> None:
    """Bring the arrays of `weight_operands` up to date."""
    inputs, outputs = backward.shape[2], weights.shape[2]
    bits = weights.view(np.uint32).reshape(-1, outputs)
    words = bits
    if forward.size < weights.size:
        pairs, words = (
            forward.view(np.uint32).reshape(-1, outputs),
            np.empty((len(bits), outputs // 2), np.uint32),
        )
        for row in range(len(pairs)):
            pair(bits[2 * row], bits[2 * row + 1], pairs[row])
        round_to_halves(bits.ravel(), words.view(np.uint16).ravel())
    taps = backward.view(np.uint32).reshape(-1, words.shape[1], inputs)
    for tap in range(len(taps)):
        own = words[(len(taps) - 1 - tap) * inputs :]
        for word in range(taps.shape[1]):
            for i in range(inputs):
                taps[tap, word, i] = own[i, word]


@inline_kernel
def _nearest(bits: np.uint32) -> np.uint32:
    """Round a float32's bits to their upper half, which is a bfloat16."""
    return np.uint32(np.uint32(bits + np.uint32(0x8000)) >> np.uint32(16))


@kernel
def round_to_halves(bits: Array, halves: Array) -> None:
    for i in range(len(bits)):
        halves[i] = _nearest(bits[i])


@kernel
def pair(low: Array, high: Array, words: Array) -> None:
    for i in range(len(words)):
        words[i] = _nearest(low[i]) | np.uint32(_nearest(high[i]) << np.uint32(16))
