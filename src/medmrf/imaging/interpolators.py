"""Interpolators beyond the nearest and the linear one, for `resample`."""

import numpy as np

from medmrf.imaging.image import Image
from medmrf.imaging.interpolation import locate
from medmrf.imaging.resample import nearest
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import inline_kernel, kernel


def spline_coefficients(image: Image) -> Image:
    """Return the cubic B-spline through an image's values, with its edges mirrored."""
    from scipy.ndimage import spline_filter

    if not np.isfinite(image.voxels).all():
        raise InputError("cubic interpolation would spread its NaN or infinite voxels; use linear")
    channels = [
        spline_filter(np.asarray(each, np.float32), 3, np.float32, "mirror") for each in image.stacked
    ]
    return Image(image.with_voxels(np.stack(channels)).voxels, image.grid, image.channels, image.modalities)


def cubic(coefficients: Array, indices: Floats, fill: float | None = None) -> Floats:
    """Evaluate a channel of `spline_coefficients` at array indices (n, D)."""
    values = np.empty(len(indices), np.float32)
    _cubic(coefficients.reshape((1, *coefficients.shape)[-3:]), indices, values)
    return _filled(values, coefficients.shape, indices, fill)


def label_vote(labels: Array, indices: Floats, fill: float | None = None) -> Array:
    """Give each point the label whose mask, interpolated linearly, is highest there."""
    winners = np.empty(indices.shape)
    comparable = labels.view(f"u{labels.itemsize}").reshape((1, *labels.shape)[-3:])
    _vote(comparable, indices, winners)
    # A point beyond the edge keeps its place, and so gets the fill.
    is_inside = ((indices >= -0.5) & (indices < np.array(labels.shape) - 0.5)).all(axis=1, keepdims=True)
    return nearest(labels, np.where(is_inside, winners, indices), fill)


def _filled(values: Floats, shape: tuple[int, ...], indices: Floats, fill: float | None) -> Floats:
    if fill is not None:
        for axis, size in enumerate(shape):
            values[np.abs(indices[:, axis] - (size - 1) / 2) > size / 2] = fill
    return values


@inline_kernel
def _taps(position: float, size: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the four coefficients around a position along one axis, and their weights."""
    inside = min(max(position, -0.5), size - 0.5)
    first = int(np.floor(inside)) - 1
    t = inside - first - 1
    s = 1 - t
    weights = s * s * s / 6, (4 - 3 * t * t * (1 + s)) / 6, (4 - 3 * s * s * (1 + t)) / 6, t * t * t / 6
    a, b = _mirrored(first, size), _mirrored(first + 1, size)
    return (a, b, _mirrored(first + 2, size), _mirrored(first + 3, size)), weights


@inline_kernel
def _mirrored(index: int, size: int) -> int:
    return min(abs(size - 1 - abs(size - 1 - abs(index))), size - 1)


@kernel
def _cubic(volume: Floats, points: Floats, values: Floats) -> None:
    is_flat = points.shape[1] == 2
    for n in range(len(points)):
        ks, down = _taps(0.0 if is_flat else points[n, 0], volume.shape[0])
        js, over = _taps(points[n, -2], volume.shape[1])
        (a, b, c, d), (wa, wb, wc, wd) = _taps(points[n, -1], volume.shape[2])
        total = 0.0
        for p in range(1 if is_flat else 4):
            plane = 0.0
            for q in range(4):
                k, j = ks[p], js[q]
                line = (
                    wa * volume[k, j, a] + wb * volume[k, j, b] + wc * volume[k, j, c] + wd * volume[k, j, d]
                )
                plane += over[q] * line
            total += plane if is_flat else down[p] * plane
        values[n] = total


@kernel
def _vote(volume: Array, points: Floats, winners: Floats) -> None:
    """Write the index of a corner of each point's cell that holds the winning label."""
    depth, height, width = volume.shape
    corners, found, weights = np.empty((8, 3), np.int64), np.empty(8, volume.dtype), np.empty(8)
    for n in range(len(points)):
        k, down, _ = locate(points[n, 0] if points.shape[1] == 3 else 0.0, depth)
        (j, over, _), (i, along, _) = locate(points[n, -2], height), locate(points[n, -1], width)
        count = 0
        for corner in range(8):
            dz, dy, dx = corner >> 2, corner >> 1 & 1, corner & 1
            z, y, x = min(k + dz, depth - 1), min(j + dy, height - 1), min(i + dx, width - 1)
            slot = 0
            while slot < count and found[slot] != volume[z, y, x]:
                slot += 1
            if slot == count:
                found[slot], weights[slot], count = volume[z, y, x], 0.0, count + 1
                corners[slot, 0], corners[slot, 1], corners[slot, 2] = z, y, x
            weights[slot] += (
                (down if dz else 1 - down) * (over if dy else 1 - over) * (along if dx else 1 - along)
            )
        best = 0
        for slot in range(1, count):
            best = slot if weights[slot] > weights[best] else best
        for axis in range(1, points.shape[1] + 1):
            winners[n, -axis] = corners[best, -axis]
