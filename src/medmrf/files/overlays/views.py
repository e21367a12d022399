"""The planes in which an image is shown: one in 2D, three in 3D, each the way radiologists turn it."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from medmrf.evaluation.boundaries import bounding_box
from medmrf.imaging.image import Grid, apply_affine
from medmrf.runtime.arrays import Array, Bools, Floats

# For each plane, the LPS axis that runs down the picture with its sign, and the one that runs across.
PLANES = {"axial": (1, 1, 0), "coronal": (2, -1, 0), "sagittal": (2, -1, 1)}

# The longer side of a view in its own coordinates, which are the units of paths and points.
VIEW_SIDE = 1000.0
# Finer detail than this many voxels a side would not show on a screen, so it is skipped.
MOST_VOXELS_A_SIDE = 1024


@dataclass(frozen=True, eq=False)
class View:
    """A plane through an array, whose axes `down` and `across` are taken with the signed `steps`.

    View coordinates are (right, down) from the picture's corner, within `size`.
    """

    name: str
    shape: tuple[int, ...]
    through: tuple[int, ...]
    down: int
    across: int
    steps: tuple[int, int]
    size: tuple[float, float]

    def cut(self, voxels: Array) -> Array:
        """Return the plane's voxels as the rows of a picture."""
        index: list[int | slice] = list(self.through)
        for axis, step in zip((self.down, self.across), self.steps, strict=True):
            first = (abs(step) - 1) // 2
            index[axis] = slice(first if step > 0 else -1 - first, None, step)
        plane = voxels[tuple(index)]
        return plane if self.down < self.across else plane.T

    def to_index(self) -> Floats:
        """Return the homogeneous matrix that takes view coordinates to the plane's two array indices."""
        matrix = np.eye(3)
        matrix[:2] = 0
        for column, axis in enumerate((self.across, self.down)):
            row, length, forwards = (
                int(axis == max(self.down, self.across)),
                self.shape[axis],
                self.steps[1 - column] > 0,
            )
            matrix[row, column] = (length if forwards else -length) / self.size[column]
            matrix[row, 2] = -0.5 if forwards else length - 0.5
        return matrix

    def place(self, indices: Floats) -> Floats:
        """Return the view coordinates of points given as array indices."""
        return apply_affine(np.linalg.inv(self.to_index()), indices[:, sorted((self.down, self.across))])

    def contours(self, mask: Bools) -> list[Floats]:
        """Return the closed outlines of a mask within this plane, in view coordinates."""
        from contourpy import contour_generator

        plane = self.cut(mask)
        if not plane.any():
            return []
        rows, columns = bounding_box(plane)
        lines = contour_generator(z=np.pad(plane[rows, columns], 1), line_type="Separate").lines(0.5)
        corner, scale = np.array([columns.start, rows.start]) - 0.5, np.divide(self.size, plane.shape[::-1])
        return [(np.asarray(line) + corner) * scale for line in lines]


def views_of(grid: Grid, through: tuple[int, ...]) -> list[View]:
    """Return the array planes through one voxel that lie nearest to the anatomical ones."""
    directions = grid.affine[:-1, :-1] / grid.spacing
    world = range(grid.ndim)
    array_axis = max(permutations(world), key=lambda order: np.abs(directions[world, order]).sum())
    extents = grid.spacing * grid.shape

    def step(world_axis: int, sign: int) -> int:
        axis = array_axis[world_axis]
        stride = -(-grid.shape[axis] // MOST_VOXELS_A_SIDE)
        return stride if sign * directions[world_axis, axis] > 0 else -stride

    views = []
    for name, (vertical, sign, horizontal) in (
        PLANES if grid.ndim == 3 else {"image": PLANES["axial"]}
    ).items():
        down, across = array_axis[vertical], array_axis[horizontal]
        width, height = (extents[[across, down]] * VIEW_SIDE / extents.max()).tolist()
        steps = step(vertical, sign), step(horizontal, 1)
        views.append(View(name, grid.shape, through, down, across, steps, (width, height)))
    return views


def centre_of(masks: list[Bools], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the middle of the box around some masks, or of the array if they are empty."""
    boxes = [bounding_box(mask) for mask in masks if mask.any()] or [tuple(slice(0, size) for size in shape)]
    return tuple(
        (min(side.start for side in sides) + max(side.stop for side in sides) - 1) // 2
        for sides in zip(*boxes, strict=True)
    )


def svg_path(contours: list[Floats]) -> str:
    """Return closed contours as the data of an SVG path, without the points inside straight runs."""
    pieces = []
    for line in contours:
        moves = np.diff(line, axis=0)
        turns = np.abs(moves - np.roll(moves, 1, axis=0)).max(axis=1) > 1e-6
        pieces.append("M" + " ".join(map(str, line[:-1][turns].round(1).ravel().tolist())) + "Z")
    return "".join(pieces)
