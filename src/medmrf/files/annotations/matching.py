"""Lay stored voxels on an image's grid by flips, transposes and whole-voxel shifts, never by resampling."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from medmrf.files.images.placement import Placement
from medmrf.imaging.image import SAME_GRID_VOXELS, Grid, apply_affine
from medmrf.runtime.arrays import Array, Bools, Floats
from medmrf.runtime.errors import InputError

# Makes a structure's mask on a grid. The flag says that the user vouches for the two belonging together.
MaskMaker = Callable[[Grid, bool], Bools]

# Rounded spacings and directions add up towards the far corner. Below a half, each voxel is still nearest.
DRIFT_VOXELS = 0.45


class Mismatch(InputError):
    """Truth that would fit its image, were it not for what its header says."""


def laid_on(
    grid: Grid, voxels: Array, placement: Placement, may_be_cropped: bool = False, is_trusted: bool = False
) -> Array:
    """Return the voxels on `grid`, with zeros around them if they `may_be_cropped`.

    Where the header does not fit, voxels that are trusted lie on the image's in the order of storage.
    """
    try:
        return _by_header(grid, voxels, placement, may_be_cropped)
    except Mismatch:
        if not is_trusted:
            raise
        return voxels.reshape(grid.shape)


def _by_header(grid: Grid, voxels: Array, placement: Placement, may_be_cropped: bool) -> Array:
    target = Placement.of(grid)
    where, block = block_on(grid, voxels, placement)
    if block.shape == target.volume_shape and block.size == voxels.size:
        return np.ascontiguousarray(block).reshape(grid.shape)
    if not may_be_cropped:
        raise _another_grid(placement, target)
    whole = np.zeros(target.volume_shape, voxels.dtype)
    whole[where] = block
    return whole.reshape(grid.shape)


def block_on(
    grid: Grid, voxels: Array, placement: Placement, by_pixel: bool = False
) -> tuple[tuple[slice, ...], Array]:
    """Return the part of the grid's three-axis volume that the voxels cover, and their values there."""
    target = Placement.of(grid)
    if by_pixel or not (placement.has_spacing and grid.has_spacing):
        # A picture has no place of its own, so it lies on the image pixel for pixel.
        if placement.grid().shape != grid.shape:
            raise _another_grid(placement, target)
        return (slice(None),) * 3, voxels.reshape(target.volume_shape)
    corners = np.array(list(itertools.product(*[(0, side - 1) for side in placement.volume_shape])))
    for affine in _as_programs_see(target):
        to_target = np.linalg.inv(affine) @ placement.affine
        if target.flat_axis is not None and 2 in (len(placement.shape), len(target.shape)):
            # A 2D file cannot say how far along the normal it lies.
            to_target[target.flat_axis, 3] = 0
        landed = apply_affine(to_target, corners)
        first, last = np.rint(landed.min(axis=0)).astype(int), np.rint(landed.max(axis=0)).astype(int)
        start, stop = np.maximum(first, 0), np.minimum(last + 1, target.volume_shape)
        for order in itertools.permutations(range(3)):
            flipped = to_target[range(3), order] < 0
            expected = np.where(flipped, last - corners[:, order], first + corners[:, order])
            off = np.abs(landed - expected).max(axis=1)
            if off.min() < SAME_GRID_VOXELS and off.max() < DRIFT_VOXELS and (start < stop).all():
                turned = voxels.reshape(placement.volume_shape).transpose(order)
                turned = np.flip(turned, tuple(np.flatnonzero(flipped)))
                return tuple(map(slice, start, stop)), turned[tuple(map(slice, start - first, stop - first))]
    raise _another_grid(placement, target)


def _as_programs_see(image: Placement) -> Iterator[Floats]:
    """Labels lie on the grid that the drawing program made of the image, and few programs keep a shear."""
    yield image.affine
    yield image.without_shear().affine
    # A NIfTI qform holds the nearest rotation.
    spacing = np.linalg.norm(image.steps, axis=0)
    left, _, right = np.linalg.svd(image.steps / spacing)
    yield Placement.from_steps(image.shape, left @ right * spacing, image.affine[:3, 3]).affine


def _another_grid(own: Placement, image: Placement) -> InputError:
    def listed(values: Array, joint: str = " × ") -> str:
        return joint.join(f"{value + 0:.6g}" for value in values)

    grids = own.grid(), image.grid()
    if sorted(grids[0].shape) != sorted(grids[1].shape) or not (own.has_spacing and image.has_spacing):
        cause = "size {} against {}".format(*(listed(np.array(grid.shape[::-1])) for grid in grids))
    elif not np.allclose(np.sort(grids[0].spacing), np.sort(grids[1].spacing)):
        cause = "spacing {} against {} mm".format(*(listed(grid.spacing[::-1]) for grid in grids))
    elif np.allclose(own.steps, image.steps, atol=1e-4):
        cause = "origin ({}) against ({}) mm".format(
            *(listed(each.affine[:3, 3], ", ") for each in (own, image))
        )
    else:
        cause = "their axes or origins differ"
    error = Mismatch if grids[0].shape == grids[1].shape else InputError
    return error(f"it is on another grid than its image: {cause}")
