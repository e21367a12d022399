"""The planes in which an image is shown: one in 2D, three in 3D, each the way radiologists turn it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.runtime.arrays import Array, Bools, Floats, bounding_box

# For each plane, the LPS axis that runs down the picture with its sign, and the one that runs across.
PLANES = {"axial": (1, 1, 0), "coronal": (2, -1, 0), "sagittal": (2, -1, 1)}

# The longer side of a view in its own coordinates, which are the units of paths and points.
VIEW_SIDE = 1000.0
# Finer detail than this many voxels a side would not show on a screen, so it is skipped.
MOST_VOXELS_A_SIDE = 1024
# From where to where each axis of LPS runs.
SIDES = ("RL", "AP", "IS")
# Percentiles shown as black and white, so that a marker or a metal clip does not dim the rest.
WINDOW_PERCENTILES = 0.5, 99.5
WINDOW_SAMPLES_A_SIDE = 96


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
    # The patient's sides at the left, right, top and bottom, where the grid tells them.
    letters: str = ""

    @property
    def axis(self) -> int | None:
        """The array axis along which a volume's planes follow each other."""
        return next((axis for axis in range(len(self.shape)) if axis not in (self.down, self.across)), None)

    def at(self, index: int) -> "View":
        """Return the same plane on another slice."""
        return replace(self, through=(index,) * len(self.shape))

    def described(self) -> dict[str, object]:
        """Return what the viewer needs to know of it."""
        return {
            "name": self.name,
            "size": self.size,
            "letters": self.letters,
            "to_index": self.to_index()[:2],
        }

    def cut(self, voxels: Array) -> Array:
        """Return the plane's voxels as the rows of a picture. A first axis of channels is kept."""
        index: list[int | slice] = list(self.through)
        for axis, step in zip((self.down, self.across), self.steps, strict=True):
            first = (abs(step) - 1) // 2
            index[axis] = slice(first if step > 0 else -1 - first, None, step)
        plane = voxels[(..., *index)]
        return plane if self.down < self.across else plane.swapaxes(-1, -2)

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

    def near(self, indices: Floats) -> Bools:
        """Tell which points lie on this slice."""
        if self.axis is None:
            return np.ones(len(indices), bool)
        return (
            np.clip(np.rint(indices[:, self.axis]), 0, self.shape[self.axis] - 1) == self.through[self.axis]
        )

    def contours(self, plane: Bools) -> list[Floats]:
        """Return the closed outlines of a mask's `cut`, in view coordinates."""
        from contourpy import contour_generator

        if not plane.any():
            return []
        rows, columns = bounding_box(plane)
        lines = contour_generator(z=np.pad(plane[rows, columns], 1), line_type="Separate").lines(0.5)
        corner, scale = np.array([columns.start, rows.start]) - 0.5, np.divide(self.size, plane.shape[::-1])
        return [(np.asarray(line) + corner) * scale for line in lines]


def views_of(grid: Grid, through: tuple[int, ...], most_a_side: int = MOST_VOXELS_A_SIDE) -> list[View]:
    """Return the array planes through one voxel that lie nearest to the anatomical ones."""
    directions = grid.affine[:-1, :-1] / grid.spacing
    world = range(grid.ndim)
    array_axis = max(permutations(world), key=lambda order: np.abs(directions[world, order]).sum())
    extents = grid.spacing * grid.shape

    def step(world_axis: int, sign: int) -> int:
        axis = array_axis[world_axis]
        stride = -(-grid.shape[axis] // most_a_side)
        return stride if sign * directions[world_axis, axis] > 0 else -stride

    views = []
    for name, (vertical, sign, horizontal) in (
        PLANES if grid.ndim == 3 else {"image": PLANES["axial"]}
    ).items():
        down, across = array_axis[vertical], array_axis[horizontal]
        width, height = (extents[[across, down]] * VIEW_SIDE / extents.max()).tolist()
        steps = step(vertical, sign), step(horizontal, 1)
        letters = _letters(grid, across, steps[1]) + _letters(grid, down, steps[0])
        views.append(View(name, grid.shape, through, down, across, steps, (width, height), letters))
    return views


def _letters(grid: Grid, axis: int, step: int) -> str:
    """Name the sides from and to which an array axis runs. A plain picture has no place in a patient."""
    if not grid.has_spacing or (grid.ndim == 2 and grid.plane is None):
        return ""
    direction = step * grid.affine[:-1, axis]
    direction = direction if grid.plane is None else grid.plane[:3, :2] @ direction
    largest = np.abs(direction).argmax()
    return SIDES[largest][:: int(np.sign(direction[largest]))]


def window_of(planes: Sequence[Array]) -> tuple[float, float]:
    """Return the values to show as black and white."""
    strides = [max(1, min(plane.shape[-2:]) // WINDOW_SAMPLES_A_SIDE) for plane in planes]
    samples = [plane[..., ::by, ::by].ravel() for plane, by in zip(planes, strides, strict=True)]
    values = np.concatenate(samples, dtype=float)
    values = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
    black, white = (float(values[round(share / 100 * (len(values) - 1))]) for share in WINDOW_PERCENTILES)
    if black == white:
        black, white = float(values[0]), float(values[-1])
    return black, white if black < white else black + 1


def centre_of(masks: Iterable[Bools], landmarks: Iterable[Floats], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the middle of the box around some masks and landmarks, or of the array if there are none."""
    boxes = [bounding_box(mask) for mask in masks if mask.any()]
    for points in landmarks:
        voxels = np.clip(np.rint(points), 0, np.subtract(shape, 1)).astype(int)
        boxes.append(tuple(map(slice, voxels.min(axis=0).tolist(), (voxels.max(axis=0) + 1).tolist())))
    boxes = boxes or [tuple(slice(0, size) for size in shape)]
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
        pieces.append("M" + " ".join(map(str, line[:-1][turns].round(2).ravel().tolist())) + "Z")
    return "".join(pieces)
