"""What each tool does to one layer of labels. Each returns a box, and the labels there afterwards."""

import math
from functools import partial

import numpy as np
from scipy import ndimage

from medmrf.imaging.image import Grid
from medmrf.review.corrections.cuts import Cut, Scene, copy_slice, grow_region, shift_boundary
from medmrf.review.corrections.layers import Box
from medmrf.review.corrections.pieces import ball_size, is_lined_by, without_end, without_island
from medmrf.review.corrections.windows import Window, nearest_voxel, thick_axis, voxels_along
from medmrf.runtime.arrays import Array, Floats, Ints

Relabelled = tuple[Box, Array]


def take_in(scene: Scene, value: int, seeds: Ints, has_shape: bool) -> Relabelled:
    """Make a structure hold the seeds, none of which it holds yet."""
    grid, axis = scene.image.grid, thick_axis(scene.image.grid)
    nearest = partial(nearest_voxel, scene.labels, value, True, seeds[len(seeds) // 2], grid)
    farthest = scene.settings.farthest * scene.radius
    if has_shape and (anchor := nearest(farthest, axis)) is not None:
        cut = shift_boundary(scene, seeds, anchor)
    elif (
        has_shape
        and axis is not None
        and not np.ptp(seeds[:, axis])
        and (anchor := nearest(farthest)) is not None
    ):
        cut = copy_slice(scene, seeds, anchor, axis)
    else:
        cut = grow_region(scene, seeds, value)
    return _applied(scene, cut, seeds, value)


def leave_out(scene: Scene, value: int, seeds: Ints, has_shape: bool) -> Relabelled:
    """Take the seeds, all of which it holds, from a structure. Only a cavity and its wall trade voxels."""
    grid, labels, axis = scene.image.grid, scene.labels, thick_axis(scene.image.grid)
    middle, diagonal = seeds[len(seeds) // 2], float(np.linalg.norm(grid.spacing * grid.shape))
    anchor = nearest_voxel(labels, value, False, middle, grid, diagonal, axis)
    if anchor is None:
        return paint(labels, grid, value, seeds, 0, None, False)
    depth = float(np.linalg.norm((middle - anchor) * grid.spacing))
    if labels[tuple(anchor)] and not is_lined_by(scene, value, labels[tuple(anchor)], middle):
        background = nearest_voxel(labels, 0, True, middle, grid, diagonal, axis)
        anchor = anchor if background is None else background
    gaining = labels[tuple(anchor)]
    most = ball_size(scene.radius, grid.ndim) / 2 if has_shape else math.inf
    if island := without_island(scene, value, seeds, depth, most):
        return island[0], np.where(island[1], gaining, labels[island[0]])
    if has_shape and axis is not None and (ended := without_end(scene, value, seeds, depth, axis)):
        return ended
    return _applied(scene, shift_boundary(scene, seeds, anchor), seeds, gaining)


def drag(scene: Scene, value: int, start: Floats, end: Floats) -> Relabelled | None:
    """Move a structure's boundary from a point on it to another point."""
    grid, labels = scene.image.grid, scene.labels
    step = (end - start) / (np.abs(end - start).max() or 1)
    path = voxels_along(np.array([start + step / 2, end - step / 2]), grid.shape)
    is_held = labels[tuple(path.T)] == value
    grows = is_held.mean() < 0.5
    seeds, reach = path[is_held != grows], 4 * grid.spacing.max()
    anchor = nearest_voxel(labels, value, grows, seeds[0], grid, reach, thick_axis(grid))
    if anchor is None:
        return None
    beyond = voxels_along(np.array([end + 0.6 * step, end + 3 * step]), grid.shape)
    return _applied(scene, shift_boundary(scene, seeds, anchor, beyond), seeds, labels[tuple(anchor)])


def paint(
    labels: Array, grid: Grid, value: int, voxels: Ints, radius: float, axis: int | None, adds: bool
) -> Relabelled:
    """Set or clear all within `radius` of some voxels; only on their slices, given an `axis`."""
    window = Window.around(voxels, radius, grid)
    if axis is not None:
        box = (
            *window.box[:axis],
            slice(voxels[:, axis].min(), voxels[:, axis].max() + 1),
            *window.box[axis + 1 :],
        )
    else:
        box = window.box
    before = labels[box]
    is_far = np.ones(before.shape, bool)
    is_far[tuple((voxels - [side.start for side in box]).T)] = False
    is_under = ndimage.distance_transform_edt(is_far, grid.spacing) <= radius
    return box, np.where(is_under & (adds | (before == value)), value * adds, before).astype(labels.dtype)


def _applied(scene: Scene, cut: Cut, seeds: Ints, gaining: int) -> Relabelled:
    window, joining, gained = cut
    labels = scene.labels[window.box].copy()
    if window.steps.max() > 1:
        # Interpolated alone, the joining cells would leave a crack along the old boundary.
        together = window.enlarged(joining | gained) > 0.5
        is_near = window.enlarged(ndimage.maximum_filter(joining, np.where(window.steps > 1, 3, 1))) > 0.5
        joining = together & is_near & np.isin(labels, scene.labels[tuple(seeds.T)])
    labels[joining] = gaining
    labels[tuple((seeds - window.first).T)] = gaining
    return window.box, labels
