"""A click in the middle of a piece takes the whole piece from its structure."""

import math

import numpy as np
from scipy import ndimage

from medmrf.review.corrections.cuts import Scene
from medmrf.review.corrections.layers import Box
from medmrf.review.corrections.windows import Window, thick_axis
from medmrf.runtime.arrays import Array, Bools, Ints, bounding_box

# A piece is compact if it ends within this many times its depth from its middle.
COMPACT_DEPTHS = 5


def without_island(
    scene: Scene, value: int, seeds: Ints, depth: float, most: float
) -> tuple[Box, Bools] | None:
    """Return the compact piece that holds the seeds, if it is smaller than `most` in world units."""
    grid = scene.image.grid
    window = Window.around(seeds, COMPACT_DEPTHS * depth, grid)
    piece = _piece_of(scene.labels[window.box] == value, seeds[0] - window.first)
    sides = zip(bounding_box(piece), window.box, grid.shape, strict=True)
    goes_on = any(
        (own.start == 0 < side.start) or (side.start + own.stop == side.stop < size)
        for own, side, size in sides
    )
    if (
        goes_on
        or piece.sum() * grid.voxel_size >= most
        or not _is_middle(scene, piece, seeds - window.first, depth)
    ):
        return None
    return window.box, piece


def without_end(scene: Scene, value: int, seeds: Ints, depth: float, axis: int) -> tuple[Box, Array] | None:
    """End a structure before one of its last thick slices. What lies beyond its end takes its place.

    Where that is nothing, a cavity takes its wall with it, and a wall its cavity.
    """
    own = bounding_box(scene.labels == value)
    first, last, clicked = own[axis].start, own[axis].stop - 1, seeds[0, axis]
    if min(clicked - first, last - clicked) > scene.settings.end_share * (last - first):
        return None
    direction = -1 if clicked - first <= last - clicked else 1
    is_past = (np.indices(scene.labels.shape, sparse=True)[axis] - clicked) * direction >= 0
    going = np.zeros(scene.labels.shape, bool)
    going[own] = _piece_of(scene.labels[own] == value, seeds[0] - [side.start for side in own])
    going &= is_past
    if not _is_middle(scene, going, seeds, depth):
        return None
    after = first - 1 if direction < 0 else last + 1
    successors = scene.labels.take([after], axis, mode="clip") * (0 <= after < scene.labels.shape[axis])
    if np.mean(np.broadcast_to(successors, going.shape)[going] == 0) > 0.5:
        middle = np.full(3, (first + last) // 2)
        for other in np.setdiff1d(scene.labels.take(clicked, axis), [0, value]):
            if is_lined_by(scene, value, other, middle):
                going |= is_past & (scene.labels == other)
        successors = np.zeros_like(successors)
    box = bounding_box(going)
    return box, np.where(going[box], np.broadcast_to(successors, going.shape)[box], scene.labels[box])


def is_lined_by(scene: Scene, value: int, other: int, voxel: Ints) -> bool:
    """Tell whether two labels are a cavity and its wall, as seen on a voxel's slice."""
    axis = thick_axis(scene.image.grid) or 0
    plane = scene.labels if scene.labels.ndim == 2 else scene.labels.take(voxel[axis], axis)
    for inner, outer in (value, other), (other, value):
        rim = plane[ndimage.binary_dilation(plane == inner) & (plane != inner)]
        if np.count_nonzero(rim == outer) > scene.settings.lined_share * len(rim):
            return True
    return False


def ball_size(radius: float, ndim: int) -> float:
    return (math.pi if ndim == 2 else 4 / 3 * math.pi) * radius**ndim


def _piece_of(mask: Bools, voxel: Ints) -> Bools:
    pieces = ndimage.label(mask, np.ones((3,) * mask.ndim))[0]
    return pieces == pieces[tuple(voxel)]


def _is_middle(scene: Scene, piece: Bools, places: Ints, depth: float) -> bool:
    """Among thick slices, depth is measured within the clicked one."""
    spacing, axis = scene.image.grid.spacing, thick_axis(scene.image.grid)
    if not piece[tuple(places.T)].all():
        return False
    if axis is not None:
        piece, spacing = piece.take(places[0, axis], axis), np.delete(spacing, axis)
    deepest = ndimage.distance_transform_edt(np.pad(piece[bounding_box(piece)], 1), spacing).max()
    return bool(depth >= scene.settings.middle * deepest)
