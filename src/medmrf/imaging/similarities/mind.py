"""MIND-SSC: each voxel is described by how alike the patches around it are to one another.

After Heinrich et al., MICCAI 2013. Twelve patch distances are graded from 0 to 5, and grade g is
stored as g set bits, so the distance between two descriptors is one population count.
"""

import math

import numpy as np

from medmrf.imaging.filters import filter_axis
from medmrf.imaging.separable import as_volume
from medmrf.imaging.similarities.measure import Measure
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.kernels import finite_kernel, inline_kernel
from medmrf.runtime.threads import share

# Two neighbours a and b give two of the twelve pairs of patches: (a, b) and (−b, −a). In 3D these are
# the edges of the octahedron of neighbours. A square has only four, so 2D adds pairs with the centre.
NEIGHBOURS = {
    2: [((1, 0), (0, 1)), ((1, 0), (0, -1)), *(((0, 0), b) for b in [(0, 1), (1, 0), (1, 1), (1, -1)])],
    3: [
        *(((1, 0, 0), b) for b in [(0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)]),
        *(((0, 1, 0), b) for b in [(0, 0, 1), (0, 0, -1)]),
    ],
}
PATCH_TAPS = (0.25, 0.5, 0.25)
MARGIN_VOXELS = 3
GRADES = 5
# Distances, in units of their mean, at which exp(−distance) passes from one grade to the next.
GRADE_LIMITS = tuple(-math.log((grade + 0.5) / GRADES) for grade in range(GRADES))
# Patch distances below this share of the image's mean are taken for noise.
NOISE_SHARE = 0.01


def self_similarity(voxels: Floats) -> Array:
    """Return each voxel's descriptor, packed into a uint64."""
    padded = np.pad(voxels, MARGIN_VOXELS, mode="edge")
    flat = padded.ravel()
    pairs = np.array(NEIGHBOURS[voxels.ndim]) @ (np.array(padded.strides) // padded.itemsize)
    reach = int(np.abs(pairs[:, 1] - pairs[:, 0]).max())
    distances = np.zeros((len(pairs), flat.size), np.float32)
    for squares, (a, b) in zip(distances[:, reach:-reach], pairs, strict=True):
        np.subtract(flat[reach:-reach], flat[reach + b - a :][: len(squares)], out=squares)
    patches = np.square(distances, out=distances).reshape(len(pairs), *padded.shape)
    for axis in range(1, patches.ndim):
        patches = filter_axis(patches, PATCH_TAPS, axis)
    inner = (slice(MARGIN_VOXELS, -MARGIN_VOXELS),) * voxels.ndim
    noise = np.float32(NOISE_SHARE * patches[(slice(None), *inner)].mean() + 1e-30)
    starts = (pairs * (1, -1) + reach + flat.size * np.arange(len(pairs))[:, None]).ravel()
    words = np.empty(flat.size, np.uint64)
    middle = words[reach:-reach]
    share(_pack, -(-len(middle) // CHUNK), patches.size, patches.ravel(), starts, noise, middle)
    return np.ascontiguousarray(words.reshape(padded.shape)[inner])


class SelfSimilarity(Measure):
    def describe(self, moving: Floats) -> Array:
        return self_similarity(moving)

    def costs(self, described: Array) -> Floats:
        return np.bitwise_count(self.fixed ^ described).astype(np.float32)

    def shifted_costs(self, padded: Floats, corners: Ints, cell: int) -> Floats:
        # With rows as long as the padded ones, a whole slice is compared in one vectorised loop.
        widths = [(0, 0)] * (padded.ndim - 1) + [(0, padded.shape[-1] - self.fixed.shape[-1])]
        words, weights = (as_volume(np.pad(values, widths)) for values in (self.fixed, self.weights))
        starts = np.ravel_multi_index(tuple(corners.T), padded.shape)
        costs = np.empty((len(corners), *(-(-size // cell) for size in self.fixed.shape)), np.float32)
        cells, moving = as_volume(costs, 1), as_volume(self.describe(padded))
        work = len(corners) * words.size
        share(
            _compare, cells.shape[1], work, words, weights, moving, starts, cell, self.fixed.shape[-1], cells
        )
        return costs


# Voxels graded at a time: their twelve distances stay in the first cache.
CHUNK = 512


@finite_kernel
def _pack(first: int, last: int, patches: Floats, starts: Ints, noise: float, words: Array) -> None:
    least, scale = np.empty(CHUNK, np.float32), np.empty(CHUNK, np.float32)
    for chunk in range(first, last):
        packed = words[chunk * CHUNK : (chunk + 1) * CHUNK]
        for i in range(len(packed)):
            least[i], scale[i], packed[i] = 1e30, 0, 0
        for start in starts:
            distances = patches[start + chunk * CHUNK :]
            for i in range(len(packed)):
                least[i] = min(least[i], distances[i])
                scale[i] += distances[i]
        for i in range(len(packed)):
            scale[i] = np.float32(1) / (scale[i] / np.float32(len(starts)) - least[i] + noise)
        for start in starts:
            distances = patches[start + chunk * CHUNK :]
            for i in range(len(packed)):
                distance, bits = (distances[i] - least[i]) * scale[i], np.uint32(0)
                for grade in range(GRADES):
                    bits |= np.uint32(1 << grade if distance < np.float32(GRADE_LIMITS[grade]) else 0)
                packed[i] = packed[i] << np.uint64(GRADES) | np.uint64(bits)


@inline_kernel
def _set_bits(word: np.uint64) -> np.uint64:
    # LLVM recognises this idiom, and uses the processor's own instruction.
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)


@finite_kernel
def _compare(
    first: int,
    last: int,
    fixed: Array,
    weights: Floats,
    moving: Array,
    starts: Ints,
    cell: int,
    width: int,
    costs: Floats,
) -> None:
    depth, height, stride = fixed.shape
    plane, columns = np.empty(height * stride, np.float32), np.empty(stride + cell, np.float32)
    flat_fixed, flat_weights, flat_moving = fixed.ravel(), weights.ravel(), moving.ravel()
    for k in range(first, last):
        for label in range(len(starts)):
            for i in range(len(plane)):
                plane[i] = 0
            for z in range(k * cell, min((k + 1) * cell, depth)):
                here, weight = flat_fixed[z * len(plane) :], flat_weights[z * len(plane) :]
                there = flat_moving[starts[label] + z * moving.shape[1] * stride :]
                for i in range(len(plane) - stride + width):
                    plane[i] += weight[i] * np.float32(np.int32(_set_bits(here[i] ^ there[i])))
            for j in range(costs.shape[2]):
                for x in range(len(columns)):
                    columns[x] = 0
                for y in range(j * cell, min((j + 1) * cell, height)):
                    row = plane[y * stride :]
                    for x in range(stride):
                        columns[x] += row[x]
                for i in range(costs.shape[3]):
                    costs[label, k, j, i] = 0
                for member in range(cell):
                    for i in range(costs.shape[3]):
                        costs[label, k, j, i] += columns[np.uint64(i * cell + member)]
