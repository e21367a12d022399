"""The working grids.

A working grid has cubic voxels, and its axes are the image's own, reordered and flipped to lie nearest
to z, y and x. So the way an image is stored cannot change the result, and a huge image has a capped size.
"""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.runtime.arrays import Floats


@dataclass(frozen=True)
class GridSettings:
    most_pixels: int = 640**2  # of a working picture: more cost time, and gain little
    most_voxels: int = 2_500_000  # of a working volume
    leeway: float = 2  # the larger image is only sampled, so it may be this much finer than the cap
    coarsest_side: int = 30  # voxels along an average axis of the coarsest level: enough for an organ's form
    least_halved_side: int = 30  # a volume this wide is halved anyway: its search is then three times as fast


def working_grids(
    fixed: Grid, moving: Grid, spacing: float | None, settings: GridSettings = GridSettings()
) -> tuple[Grid, Grid]:
    """Return both working grids. Their voxels are equally large, where the cap and the units allow.

    The work is done on the smaller, so only that one is held to the cap.
    """
    most = settings.most_pixels if fixed.ndim == 2 else settings.most_voxels
    capped = np.array(
        [(grid.voxel_size * math.prod(grid.shape) / most) ** (1 / grid.ndim) for grid in (fixed, moving)]
    )
    finest = np.array([fixed.spacing.min(), moving.spacing.min()])
    spacings = np.maximum(finest, capped)
    if fixed.has_spacing and moving.has_spacing:
        shared = max(finest.min(), capped.min())
        spacings = np.full(2, spacing) if spacing else np.maximum(shared, capped / settings.leeway)
    elif spacing:
        spacings *= spacing / spacings[0]
    return respaced(_upright_axes(fixed)[2], spacings[0]), respaced(_upright_axes(moving)[2], spacings[1])


def field_grid(fixed: Grid, spacing: float | None) -> Grid:
    """Return the grid for the results: the fixed image's, with no step under `spacing`."""
    if spacing is None or spacing <= fixed.spacing.min():
        return fixed
    return respaced(fixed, np.maximum(fixed.spacing, spacing))


def on_grid(image: Image, grid: Grid) -> Floats:
    """Return an image's channels on its working grid."""
    order, flipped, upright = _upright_axes(image.grid)
    stacked = np.flip(image.stacked.transpose(0, *np.add(order, 1)), tuple(axis + 1 for axis in flipped))
    if upright.matches(grid):
        return np.array(stacked, np.float32, order="C")
    return np.stack([resample(Image(voxels, upright), grid).voxels for voxels in stacked])


def respaced(grid: Grid, spacing: float | Floats) -> Grid:
    """Return a grid with the same axes, centre and extent."""
    steps = spacing / grid.spacing
    shape = np.maximum(np.rint(grid.shape / steps), 2)
    to_source = np.diag([*steps, 1.0])
    to_source[:-1, -1] = (np.array(grid.shape) - 1 - (shape - 1) * steps) / 2
    return Grid(tuple(shape), grid.affine @ to_source, grid.has_spacing, grid.plane)


def _upright_axes(grid: Grid) -> tuple[list[int], tuple[int, ...], Grid]:
    cosines = (grid.affine[:-1, :-1] / grid.spacing)[::-1]
    order = list(max(permutations(range(grid.ndim)), key=lambda axes: np.abs(cosines[:, axes]).trace()))
    flipped = tuple(np.flatnonzero(cosines[:, order].diagonal() < 0).tolist())
    shape, affine = [grid.shape[axis] for axis in order], grid.affine[:, [*order, grid.ndim]]
    for axis in flipped:
        affine[:, -1] += (shape[axis] - 1) * affine[:, axis]
        affine[:, axis] *= -1
    return order, flipped, Grid(tuple(shape), affine, grid.has_spacing)
