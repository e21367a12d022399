"""Linear interpolation of an image on another grid, or at points."""

import numpy as np

from medmrf.imaging.filters import FEWEST_VALUES_TO_SHARE, smooth
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.interpolation import blend, cell_at
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.kernels import inline_kernel, kernel
from medmrf.runtime.threads import split_range

# The blur that a well-sampled image is taken to have, in its own voxels.
NATURAL_SIGMA = 0.4


def resample(image: Image, grid: Grid, *, fill: float | None = None, antialias: bool = True) -> Image:
    """Interpolate an image on `grid`, as float32.

    Beyond the image's extent the value is `fill`, or else that of the nearest edge. With `antialias`,
    detail too fine for the new grid is averaged away first.
    """
    if antialias:
        image = reduce_for(image, grid)
    to_source = np.linalg.inv(image.grid.affine) @ grid.affine
    return Image(interpolate_affine(image.voxels, to_source, grid.shape, fill), grid)


def reduce_for(image: Image, grid: Grid) -> Image:
    """Remove the detail that `grid` could not hold: by block means as far as they go, then by a blur."""
    steps = np.linalg.norm((np.linalg.inv(image.grid.affine) @ grid.affine)[:-1, :-1], axis=1)
    # Blocks stay half a step wide, so that interpolating between them blurs little.
    factors = np.clip(steps // 2, 1, image.grid.shape).astype(int)
    image = block_means(image, tuple(factors))
    sigmas = NATURAL_SIGMA * np.sqrt(np.maximum((steps / factors) ** 2 - 1, 0))
    return Image(smooth(image.voxels, np.minimum(sigmas, image.grid.shape)), image.grid)


def block_means(image: Image, factors: tuple[int, ...]) -> Image:
    """Average blocks of voxels. What fills no block is dropped evenly from both ends."""
    voxels, to_source = image.voxels, np.eye(image.ndim + 1)
    for axis, factor in enumerate(factors):
        if factor > 1:
            count, spare = divmod(voxels.shape[axis], factor)
            lines = np.moveaxis(voxels, axis, 0)[spare // 2 :][: count * factor]
            total = lines[::factor].astype(np.float32)
            for member in range(1, factor):
                total += lines[member::factor]
            voxels = np.moveaxis(total / np.float32(factor), 0, axis)
            to_source[axis, axis], to_source[axis, -1] = factor, spare // 2 + (factor - 1) / 2
    return Image(voxels, Grid(voxels.shape, image.grid.affine @ to_source, image.grid.has_spacing))


def interpolate_affine(
    voxels: Array, to_source: Floats, shape: tuple[int, ...], fill: float | None = None
) -> Floats:
    """Fill an array of `shape`, whose indices `to_source` takes to those of `voxels`."""
    missing = 3 - voxels.ndim
    matrix = np.eye(4)
    matrix[missing:, missing:] = to_source
    result = np.empty((1,) * missing + tuple(shape), np.float32)
    arguments = _as_volume(voxels), matrix, np.float32(np.nan if fill is None else fill), fill is None, result
    rows = result.shape[0] * result.shape[1]
    if result.size < FEWEST_VALUES_TO_SHARE:
        _interpolate_rows(0, rows, *arguments)
    else:
        split_range(_interpolate_rows, rows, *arguments)
    return result.reshape(shape)


def interpolate(voxels: Array, indices: Floats, fill: float | None = None) -> Floats:
    """Interpolate at finite array indices, whose coordinates run along the last axis."""
    points = np.ascontiguousarray(indices, np.float32).reshape(-1, voxels.ndim)
    values = np.empty(len(points), np.float32)
    outside = np.float32(np.nan if fill is None else fill)
    _interpolate_points(_as_volume(voxels), points, outside, fill is None, values)
    return values.reshape(indices.shape[:-1])


def _as_volume(voxels: Array) -> Floats:
    return np.ascontiguousarray(voxels, np.float32).reshape((1,) * (3 - voxels.ndim) + voxels.shape)


@inline_kernel
def _value_at(
    values: Floats, shape: tuple[int, int, int], z: float, y: float, x: float, fill: float, repeats_edge: bool
) -> float:
    depth, height, width = shape
    if repeats_edge or (-0.5 <= z <= depth - 0.5 and -0.5 <= y <= height - 0.5 and -0.5 <= x <= width - 0.5):
        return blend(values, 0, cell_at(shape, z, y, x, 1))
    return fill


@kernel
def _interpolate_rows(
    first: int, last: int, volume: Floats, matrix: Floats, fill: float, repeats_edge: bool, result: Floats
) -> None:
    values = volume.ravel()
    for row in range(first, last):
        k, j = divmod(row, result.shape[1])
        z = matrix[0, 0] * k + matrix[0, 1] * j + matrix[0, 3]
        y = matrix[1, 0] * k + matrix[1, 1] * j + matrix[1, 3]
        x = matrix[2, 0] * k + matrix[2, 1] * j + matrix[2, 3]
        for i in range(result.shape[2]):
            result[k, j, i] = _value_at(
                values,
                volume.shape,
                z + matrix[0, 2] * i,
                y + matrix[1, 2] * i,
                x + matrix[2, 2] * i,
                fill,
                repeats_edge,
            )


@kernel
def _interpolate_points(
    volume: Floats, points: Floats, fill: float, repeats_edge: bool, values: Floats
) -> None:
    ndim, flat = points.shape[1], volume.ravel()
    for i in range(len(points)):
        z = points[i, 0] if ndim == 3 else np.float32(0)
        values[i] = _value_at(
            flat, volume.shape, z, points[i, ndim - 2], points[i, ndim - 1], fill, repeats_edge
        )
