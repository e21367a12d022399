"""The resampler: an image on another grid, directly or through a map of the world, and values at points."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.image import Grid, Image, LabelMap, cell_affine
from medmrf.imaging.sampling import Field, sample
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import finite_kernel
from medmrf.runtime.threads import map_in_threads

Interpolator: TypeAlias = Callable[[Array, Floats, float | None], Array]
"""Takes one channel's voxels, indices (..., D) and the value beyond the edge, and returns values (...)."""

# The blur that a well-sampled image is taken to have, in its own voxels.
NATURAL_SIGMA = 0.4
# Work goes in pieces of about this many voxels, which fit the cache.
PIECE_VOXELS = 32_768
ROW_POINTS = 128
LARGE_VOXELS = 2**24


def resample(
    image: Image,
    grid: Grid,
    *,
    fill: float | Sequence[float] | None = None,
    antialias: bool = True,
    through: Callable[[Floats], Floats] | Floats | None = None,
    interpolator: Interpolator | None = None,
) -> Image:
    """Put an image on `grid`: a label map by its nearest voxels, and all else linearly, as float32.

    `through` takes world points (n, D) of the grid to the image's world, or holds the displacement that does
    so for each voxel. Beyond the image's extent the value is `fill`, one or one a channel, or else that of
    the nearest edge. With `antialias`, detail too fine for the new grid is averaged away before linear
    interpolation.
    """
    interpolator = interpolator or (nearest if isinstance(image, LabelMap) else interpolate)
    fills = np.broadcast_to(np.array(fill), image.channel_count).tolist()
    if interpolator is interpolate:
        image = reduce_for(image, grid) if antialias else image
        if not callable(through):
            return image.with_voxels(_pulled(image, grid, through, None if fill is None else fills), grid)
    channels = np.ascontiguousarray(image.stacked, np.float32 if interpolator is interpolate else None)
    to_index = np.linalg.inv(image.grid.affine)
    dtype = interpolator(channels[0], np.zeros((1, grid.ndim)), fills[0]).dtype
    result = np.empty((len(fills), math.prod(grid.shape)), dtype)
    field = through.reshape(-1, grid.ndim) if isinstance(through, np.ndarray) else None

    def fill_piece(first: int) -> None:
        piece = result[:, first : first + PIECE_VOXELS]
        points = lattice_points(grid, first, PIECE_VOXELS)
        if callable(through):
            points = through(points)
        elif field is not None:
            points += field[first : first + PIECE_VOXELS]
        indices = moved_points(to_index, points)
        for values, voxels, own in zip(piece, channels, fills, strict=True):
            values[:] = interpolator(voxels, indices, own)

    list(map_in_threads(fill_piece, range(0, result.shape[1], PIECE_VOXELS)))
    return image.with_voxels(result.reshape(-1, *grid.shape), grid)


def _pulled(image: Image, grid: Grid, field: Floats | None, fills: list[float] | None) -> Floats:
    """Interpolate linearly by whole rows, which needs no list of points."""
    to_index = np.linalg.inv(image.grid.affine)
    if field is None:
        return interpolate_affine(image.stacked, to_index @ grid.affine, grid.shape, fills)
    channels = for_sampling(image).stacked
    steps, rows = (to_index @ grid.affine)[:-1], max(1, 8 * PIECE_VOXELS // field[0].size)
    result = np.empty((len(channels), *grid.shape), np.float32)

    def pull(first: int) -> None:
        piece = Field.of_voxels(np.moveaxis(field[first : first + rows], -1, 0))
        matrix = np.column_stack([steps[:, :-1], to_index[:-1, :-1], steps[:, -1] + first * steps[:, 0]])
        result[:, first : first + rows] = sample(channels, matrix, piece, fills)

    list(map_in_threads(pull, range(0, grid.shape[0], rows)))
    return result


def for_sampling(image: Image) -> Image:
    """Return the values as no label map, and in a type that the sampler takes."""
    # A large CT is not copied. For a small one that would not repay compiling the sampler for another type.
    is_kept = image.voxels.dtype in (np.int16, np.uint16) and image.voxels.size > LARGE_VOXELS
    voxels = np.ascontiguousarray(image.voxels, None if is_kept else np.float32)
    return Image(voxels, image.grid, image.channels, image.modalities)


def reduce_for(image: Image, grid: Grid) -> Image:
    """Remove the detail that `grid` could not hold: by block means as far as they go, then by a blur."""
    steps = np.linalg.norm((np.linalg.inv(image.grid.affine) @ grid.affine)[:-1, :-1], axis=1)
    # Blocks stay half a step wide, so that interpolating between them blurs little.
    factors = np.clip(steps // 2, 1, image.grid.shape).astype(int)
    image = block_means(image, tuple(factors))
    sigmas = NATURAL_SIGMA * np.sqrt(np.maximum((steps / factors) ** 2 - 1, 0))
    return image.with_voxels(smooth(image.stacked, [0, *np.minimum(sigmas, image.grid.shape)]))


def block_means(image: Image, factors: tuple[int, ...]) -> Image:
    """Average blocks of voxels. What fills no block is dropped evenly from both ends."""
    counts, spare = np.divmod(image.grid.shape, factors)
    if max(factors) == 1:
        return image.with_voxels(
            image.stacked, Grid(image.grid.shape, image.grid.affine, image.grid.has_spacing)
        )
    whole = image.stacked[:, *map(slice, spare // 2, spare // 2 + counts * factors)]
    means = np.empty((len(whole), *counts), np.float32)
    # A few slices at a time stay in the cache, where a whole CT would be copied for each axis.
    rows = max(8 * PIECE_VOXELS // whole[:, : factors[0]].size, 1)

    def average(first: int) -> None:
        voxels = whole[:, first * factors[0] : (first + rows) * factors[0]]
        for axis, factor in enumerate(factors, 1):
            if factor > 1:
                lines = np.moveaxis(voxels, axis, 0)
                total = lines[::factor].astype(np.float32)
                for member in range(1, factor):
                    total += lines[member::factor]
                voxels = np.moveaxis(total / np.float32(factor), 0, axis)
        means[:, first : first + rows] = voxels

    each = map if rows >= counts[0] else map_in_threads
    list(each(average, range(0, counts[0], rows)))
    to_source = cell_affine(factors)
    to_source[:-1, -1] += spare // 2
    return image.with_voxels(
        means, Grid(tuple(counts), image.grid.affine @ to_source, image.grid.has_spacing)
    )


def interpolate_affine(
    channels: Array, to_source: Floats, shape: tuple[int, ...], fills: Sequence[float] | None = None
) -> Floats:
    """Fill channels of `shape`, whose indices `to_source` takes to those of the given ones."""
    matrix = np.insert(to_source[:-1], [len(shape)] * len(shape), 0, axis=1)
    return sample(np.asarray(channels, np.float32), matrix, Field.at_rest(shape), fills)


def interpolate(voxels: Array, indices: Floats, fill: float | None = None) -> Floats:
    """Interpolate at finite array indices, whose coordinates run along the last axis."""
    ndim, count = voxels.ndim, indices.size // voxels.ndim
    # The points are the displacements of a lattice that shows nothing else.
    rows = np.zeros((ndim, (count // ROW_POINTS + 1) * ROW_POINTS), np.float32)
    rows[:, :count] = indices.reshape(-1, ndim).T
    field = Field.of_voxels(rows.reshape(ndim, *[1] * (ndim - 2), -1, ROW_POINTS))
    channels, fills = np.asarray(voxels, np.float32)[None], None if fill is None else [fill]
    return (
        sample(channels, np.eye(ndim, 2 * ndim + 1, ndim), field, fills)
        .ravel()[:count]
        .reshape(indices.shape[:-1])
    )


def nearest(voxels: Array, indices: Floats, fill: float | None = None) -> Array:
    """Return the values of the voxels nearest to finite array indices, in their own type."""
    if fill is not None and voxels.dtype.kind != "f" and np.array(fill).astype(voxels.dtype) != fill:
        raise InputError(f"labels of type {voxels.dtype} cannot hold the fill value {fill}")
    cells, is_inside = np.zeros(indices.shape[:-1], np.intp), np.ones(indices.shape[:-1], bool)
    points = np.ascontiguousarray(indices, float).reshape(-1, voxels.ndim)
    _find_nearest(points, np.array(voxels.shape), cells.reshape(-1), is_inside.reshape(-1))
    values = voxels.take(cells)
    return values if fill is None else np.where(is_inside, values, voxels.dtype.type(fill))


@finite_kernel
def _find_nearest(points: Floats, shape: Array, cells: Array, is_inside: Array) -> None:
    for axis, size in enumerate(shape):
        for i in range(len(points)):
            cell = np.floor(points[i, axis] + 0.5)
            within = min(max(cell, 0.0), size - 1.0)
            cells[i] = cells[i] * size + int(within)
            is_inside[i] &= cell == within


@finite_kernel
def moved_points(affine: Floats, points: Floats) -> Floats:
    """Do `apply_affine` on points (n, D), several times as fast as a matrix product of so few columns."""
    moved, last = np.empty(points.shape), points.shape[1] - 1
    for axis in range(last + 1):
        a, b, c = affine[axis, 0], affine[axis, 1], affine[axis, 2] * (last - 1)
        shift = affine[axis, last + 1]
        for i in range(len(points)):
            moved[i, axis] = a * points[i, 0] + b * points[i, 1] + c * points[i, last] + shift
    return moved


def lattice_points(grid: Grid, first: int = 0, most: int = sys.maxsize) -> Floats:
    """Return where a grid's voxels lie in the world, from the flat index `first` on."""
    points = np.empty((min(most, math.prod(grid.shape) - first), grid.ndim))
    _place_lattice(np.array(grid.affine, float, order="C"), first, np.array(grid.shape), points)
    return points


@finite_kernel
def _place_lattice(affine: Floats, first: int, shape: Array, points: Floats) -> None:
    ndim, width, done = len(shape), shape[-1], 0
    while done < len(points):
        row, x = divmod(first + done, width)
        z, y = divmod(row, shape[-2])
        line = points[done : done + width - x]
        for axis in range(ndim):
            start, step = affine[axis, 0] * z + affine[axis, -3] * y + affine[axis, -1], affine[axis, -2]
            for i in range(len(line)):
                line[i, axis] = start + step * (x + i)
        done += len(line)
