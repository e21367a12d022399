"""A click in the middle of a piece takes the whole piece from its structure."""

import math

import numpy as np
from scipy import ndimage

from medmrf.evaluation.boundaries import bounding_box
from medmrf.runtime.arrays import Array, Bools, Ints
from medmrf.segmentation.corrections.cuts import Scene
from medmrf.segmentation.corrections.layers import Box
from medmrf.segmentation.corrections.windows import Window, thick_axis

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
    """End a structure before one of its last thick slices. What lies beyond its end takes its place."""
    box = bounding_box(scene.labels == value)
    labels, places = scene.labels[box], seeds - [side.start for side in box]
    last, own = labels.shape[axis] - 1, places[0, axis]
    if min(own, last - own) > scene.settings.end_share * last:
        return None
    direction = -1 if own <= last / 2 else 1
    going = _piece_of(labels == value, places[0])
    going &= (np.indices(labels.shape, sparse=True)[axis] - own) * direction >= 0
    if not _is_middle(scene, going, places, depth):
        return None
    past = box[axis].start - 1 if direction < 0 else box[axis].stop
    beyond = scene.labels[(*box[:axis], slice(max(past, 0), past + 1), *box[axis + 1 :])]
    return box, np.where(going, beyond if beyond.size else 0, labels)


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
