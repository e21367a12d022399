"""Dense DAISY (Tola, Lepetit and Fua, 2010) and dense SIFT (Lowe, 2004) for 2D pictures.

Both pool gradient orientations around every pixel once. A descriptor is then a few of those
histograms, gathered from fixed offsets.
"""

from dataclasses import dataclass

import numpy as np

from medmrf.imaging.filters import filter_axis, smooth
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import finite_kernel
from medmrf.runtime.threads import split_range

ORIENTATIONS = 8
DAISY_RADIUS_PX, DAISY_RINGS, DAISY_PETALS = 15, 3, 8
SIFT_BINS = 4  # along each axis
SIFT_CLIP = 0.2  # Lowe's limit on one value, so that a single strong edge does not fill the descriptor
# Gradients this small, in a picture that runs from 0 to 1, are noise: normalising must not blow them up.
FAINTEST_GRADIENT = 2e-3


@dataclass(frozen=True, eq=False)
class DenseDescriptors:
    histograms: Floats  # (layers, rows, columns, ORIENTATIONS)
    taps: Ints  # (histograms of a descriptor, 3): layer, row offset, column offset
    is_clipped: bool  # whether the whole descriptor is normalised, clipped and normalised again

    @property
    def length(self) -> int:
        return len(self.taps) * ORIENTATIONS

    def at(self, pixels: Ints) -> Floats:
        """Return the descriptor at each (row, column). Histograms past the edge repeat those on it."""
        flat = np.ascontiguousarray(pixels, np.int32).reshape(-1, 2)
        result = np.empty((len(flat), self.length), np.float32)
        split_range(_gather, len(flat), self.histograms, self.taps, self.is_clipped, flat, result)
        return result.reshape(*pixels.shape[:-1], self.length)

    def scores(self, pixels: Ints, weights: Floats, rows: Ints) -> Floats:
        """Return `at(pixels[i]) @ weights[rows[i]]` for each i, without storing the descriptors."""
        result = np.empty(len(pixels), np.float32)
        arguments = np.ascontiguousarray(pixels, np.int32), np.ascontiguousarray(weights, np.float32), rows
        split_range(_score, len(pixels), self.histograms, self.taps, self.is_clipped, *arguments, result)
        return result


def daisy(picture: Floats) -> DenseDescriptors:
    """Describe each pixel by 200 values: histograms at the centre and on three rings of eight."""
    down, across = _gradient(picture)
    angles = 2 * np.pi * np.arange(ORIENTATIONS) / ORIENTATIONS
    pooled = np.empty((*picture.shape, ORIENTATIONS), np.float32)
    _rectified_derivatives(
        down.ravel(), across.ravel(), np.array([np.sin(angles), np.cos(angles)], np.float32), pooled.ravel()
    )
    histograms = np.empty((DAISY_RINGS, *pooled.shape), np.float32)
    taps, blur_so_far = [(0, 0, 0)], 0.0
    for ring in range(DAISY_RINGS):
        radius = DAISY_RADIUS_PX * (ring + 1) / DAISY_RINGS
        more_blur = np.sqrt((radius / 2) ** 2 - blur_so_far**2)
        pooled, blur_so_far = smooth(pooled, (more_blur, more_blur, 0)), radius / 2
        _normalise_histograms(pooled.ravel(), histograms[ring].ravel())
        bearings = 2 * np.pi * np.arange(DAISY_PETALS) / DAISY_PETALS
        taps += [(ring, round(radius * np.sin(angle)), round(radius * np.cos(angle))) for angle in bearings]
    return DenseDescriptors(histograms, np.array(taps), is_clipped=False)


def sift(picture: Floats, bin_px: int) -> DenseDescriptors:
    """Describe each pixel by 128 values: 4 × 4 histograms of `bin_px` pixels a side, bilinearly binned."""
    down, across = _gradient(picture)
    pooled = np.zeros((*picture.shape, ORIENTATIONS), np.float32)
    _bin_orientations(np.arctan2(down, across).ravel(), np.hypot(down, across).ravel(), pooled.ravel())
    triangle = (bin_px - np.abs(np.arange(1 - bin_px, bin_px))) / bin_px**2
    pooled = filter_axis(filter_axis(pooled, triangle, 0), triangle, 1)
    offsets = (2 * np.arange(SIFT_BINS) + 1 - SIFT_BINS) * bin_px // 2
    taps = [(0, row, column) for row in offsets for column in offsets]
    return DenseDescriptors(pooled[None], np.array(taps), is_clipped=True)


def _gradient(picture: Floats) -> tuple[Floats, Floats]:
    return filter_axis(picture, (-0.5, 0, 0.5), 0), filter_axis(picture, (-0.5, 0, 0.5), 1)


@finite_kernel
def _rectified_derivatives(down: Floats, across: Floats, directions: Floats, result: Floats) -> None:
    for pixel in range(len(down)):
        for o in range(ORIENTATIONS):
            slope = down[pixel] * directions[0, o] + across[pixel] * directions[1, o]
            result[pixel * ORIENTATIONS + o] = max(slope, np.float32(0))


@finite_kernel
def _bin_orientations(angle: Floats, strength: Floats, result: Floats) -> None:
    for pixel in range(len(angle)):
        position = angle[pixel] * (ORIENTATIONS / (2 * np.pi)) + ORIENTATIONS
        below = int(position)
        result[pixel * ORIENTATIONS + below % ORIENTATIONS] = strength[pixel] * (below + 1 - position)
        result[pixel * ORIENTATIONS + (below + 1) % ORIENTATIONS] = strength[pixel] * (position - below)


@finite_kernel
def _normalise_histograms(pooled: Floats, result: Floats) -> None:
    for pixel in range(len(pooled) // ORIENTATIONS):
        squares = np.float32(FAINTEST_GRADIENT**2)
        for o in range(ORIENTATIONS):
            squares += pooled[pixel * ORIENTATIONS + o] ** 2
        scale = np.float32(1) / np.sqrt(squares)
        for o in range(ORIENTATIONS):
            result[pixel * ORIENTATIONS + o] = pooled[pixel * ORIENTATIONS + o] * scale


@finite_kernel
def _gather(
    first: int, last: int, histograms: Floats, taps: Ints, is_clipped: bool, pixels: Ints, result: Floats
) -> None:
    _, height, width, _ = histograms.shape
    source, length = histograms.ravel(), len(taps) * ORIENTATIONS
    for i in range(first, last):
        for tap in range(len(taps)):
            row = min(max(pixels[i, 0] + taps[tap, 1], 0), height - 1)
            column = min(max(pixels[i, 1] + taps[tap, 2], 0), width - 1)
            here = np.uintp(((taps[tap, 0] * height + row) * width + column) * ORIENTATIONS)
            for o in range(ORIENTATIONS):
                result[i, np.uintp(tap * ORIENTATIONS + o)] = source[here + np.uintp(o)]
        if is_clipped:
            squares = np.float32(len(taps) * (FAINTEST_GRADIENT / 2) ** 2)
            for k in range(length):
                squares += result[i, k] ** 2
            scale, squares = np.float32(1) / np.sqrt(squares), np.float32(SIFT_CLIP**2)
            for k in range(length):
                result[i, k] = min(result[i, k] * scale, np.float32(SIFT_CLIP))
                squares += result[i, k] ** 2
            scale = np.float32(1) / np.sqrt(squares)
            for k in range(length):
                result[i, k] *= scale


@finite_kernel
def _score(
    first: int,
    last: int,
    histograms: Floats,
    taps: Ints,
    is_clipped: bool,
    pixels: Ints,
    weights: Floats,
    rows: Ints,
    result: Floats,
) -> None:
    descriptors = np.empty((32, weights.shape[1]), np.float32)
    for start in range(first, last, len(descriptors)):
        count = min(len(descriptors), last - start)
        _gather(0, count, histograms, taps, is_clipped, pixels[start:], descriptors)
        for i in range(count):
            row, total = rows[start + i], np.float32(0)
            for k in range(weights.shape[1]):
                total += descriptors[i, k] * weights[row, k]
            result[start + i] = total
