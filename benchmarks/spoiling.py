"""Scans as they go wrong: cut off, reversed, sliced in another plane, or with a structure erased."""

import numpy as np
from scipy import ndimage

import medmrf
from medmrf.imaging.resample import resample
from medmrf.shapes.boxes import subgrid


def cut_off(case, turn):
    """Drop half of a volume's slices, or a quarter of a picture, from each side in turn."""
    image = case.image
    first, last = np.zeros(image.ndim, int), np.array(image.grid.shape)
    axis, share = (0, 2) if image.ndim == 3 else (turn // 2 % 2, 4)
    if turn % 2:
        first[axis] = last[axis] // share
    else:
        last[axis] -= last[axis] // share
    voxels = image.stacked[:, *map(slice, first, last)]
    return image.with_voxels(np.ascontiguousarray(voxels), subgrid(image.grid, first, last))


def reversed_slices(case, turn):
    """Store the slices in the other order, under the same header."""
    return case.image.with_voxels(np.ascontiguousarray(case.image.stacked[:, ::-1]))


def other_plane(case, turn):
    """Swap the slice axis with another, and in every second case slice it again at the usual spacing."""
    image, axis = case.image, 1 + turn // 2 % 2
    order = [0, 1, 2]
    order[0], order[axis] = axis, 0
    directions, spacing = image.grid.affine[:3, :3] / image.grid.spacing, image.grid.spacing[order]
    voxels = np.ascontiguousarray(image.stacked.swapaxes(1, 1 + axis))

    def grid(shape, steps):
        affine = image.grid.affine.copy()
        affine[:3, :3] = directions * steps
        return medmrf.Grid(tuple(shape), affine)

    turned = image.with_voxels(voxels, grid(voxels.shape[1:], spacing))
    shape = np.ceil(voxels.shape[1:] * spacing / image.grid.spacing)
    return resample(turned, grid(shape, image.grid.spacing)) if turn % 2 else turned


def erased(case, turn):
    """Paint over the smallest structure, or the next smallest, with its surroundings."""
    masks = sorted((mask for mask in case.masks.values() if mask.any()), key=np.count_nonzero)
    hole = ndimage.binary_dilation(masks[turn % min(2, len(masks))], iterations=2)
    voxels = case.image.grey().voxels.astype(np.float32)
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    smooth = ndimage.gaussian_filter(voxels[*nearest], 3)
    return medmrf.Image(np.where(hole, smooth, voxels), case.image.grid)


SPOILINGS = {2: (cut_off, erased), 3: (cut_off, reversed_slices, other_plane)}
