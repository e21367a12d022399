"""How a 2D model's pixels lie in a picture.

A pose takes the model's (row, column) to the picture's world, by a shift, a turn and a scaling.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.shapes.alignment import fit_similarity, procrustes, scale_of
from medmrf.shapes.boxes import covering_grid

MOST_ASPECT = 16  # a longer picture would need a frame that is nearly all margin
# Of a picture's side. Smaller structures would need frames of ten million pixels, and gigabytes a look.
LEAST_SHAPE_SHARE = 0.01

_SWAP_AXES = np.eye(3)[[1, 0, 2]]


@dataclass(frozen=True)
class Resolution:
    """How large the model's pixels are made."""

    shape_side_px: float = 200  # the size of all structures together, where the pictures allow it
    most_enlargement: float = 1.5  # of the training pictures: more would cost time and show nothing new
    enlarged_side_px: float = 128  # they are enlarged only up to this, since it narrows the network's view
    largest_typical_side_px: float = 512  # of a whole training picture, which bounds the search
    least_shape_side_px: float = 32


def check_aspect(grid: Grid, case: str = "") -> None:
    sides = grid.spacing * grid.shape
    if sides.max() > MOST_ASPECT * sides.min():
        raise InputError(f"{case}the picture is over {MOST_ASPECT} times as long as it is wide")


def _side_of(grid: Grid) -> float:
    return math.sqrt(grid.voxel_size * math.prod(grid.shape))


@dataclass(frozen=True, eq=False)
class Poses:
    """The mean shape, and how it lay in the training pictures.

    `sides_px` is the least, the median and the greatest side of a picture, in the model's pixels.
    """

    mean: Floats
    sides_px: tuple[float, float, float]
    widest_turn_radians: float
    scale_step: float = 1.22  # between neighbouring poses of the search
    turn_step_radians: float = math.radians(30)
    beyond_extremes: float = 1.3  # how many times past the training pictures' scales it looks,
    beyond_median: float = 2.3  # and at least past their median
    largest_frame_side_px: float = 1500  # which bounds the memory
    margin_px: float = 8  # landmarks may lie this far outside the picture

    def frame_of(self, pose: Floats, grid: Grid) -> Grid:
        """Return the model's pixels that cover a picture in a pose."""
        return covering_grid(pose, grid.to_world(grid.corners()), self.margin_px)

    def finer_frame(self, pose: Floats, grid: Grid) -> Grid:
        return self.frame_of(pose @ turned_and_scaled(0, 1 / self.scale_step), grid)

    def fitted_to(self, points: Floats) -> Floats:
        """Return the pose that takes the mean shape nearest to world points, among which NaN is missing."""
        return fit_similarity(self.mean[:, ::-1], points, np.isfinite(points[:, 0])) @ _SWAP_AXES

    def allowed(self, pose: Floats, grid: Grid) -> bool:
        least, greatest = self._searched_sides() * scale_of(pose)
        return bool(least / self.scale_step <= _side_of(grid) <= greatest * self.scale_step)

    def other_scales(self, pose: Floats, grid: Grid) -> tuple[float, float]:
        """Return the scalings of a pose that would make this picture the largest and the smallest."""
        side = _side_of(grid) / scale_of(pose)
        return side / self.sides_px[2], side / self.sides_px[0]

    def candidates(self, grid: Grid) -> list[Floats]:
        """Return the poses to search, the likeliest first."""
        typical = self.sides_px[1]
        limits = np.log(self._searched_sides() / typical) / math.log(self.scale_step)
        scale_steps = range(round(limits[0]), round(limits[1]) + 1)
        turns = round(self.widest_turn_radians / self.turn_step_radians)
        pairs = [(scale, turn) for scale in scale_steps for turn in range(-turns, turns + 1)]
        poses: list[Floats] = []
        for scale_step, turn_step in sorted(pairs, key=lambda pair: abs(pair[0]) + abs(pair[1])):
            pixel = _side_of(grid) / typical / self.scale_step**scale_step
            pose = turned_and_scaled(turn_step * self.turn_step_radians, pixel)
            pose[:2, 2] = grid.to_world(grid.corners()).min(axis=0)
            poses.append(pose @ _SWAP_AXES)
        return poses

    def _searched_sides(self) -> Floats:
        least, typical, greatest = self.sides_px
        widest = max(greatest * self.beyond_extremes, typical * self.beyond_median)
        return np.array([least / self.beyond_extremes, max(min(widest, self.largest_frame_side_px), typical)])


def turned_and_scaled(radians: float, scale: float) -> Floats:
    x, y = scale * math.cos(radians), scale * math.sin(radians)
    return np.array([[x, -y, 0], [y, x, 0], [0, 0, 1]])


def pose_change(before: Floats, after: Floats) -> float:
    """Return how much a change of pose turns and scales, as a share of a length."""
    return float(np.linalg.norm((np.linalg.inv(before) @ after)[:2, 0] - [1, 0]))


def learn_poses(shapes: Floats, grids: Sequence[Grid], wanted: Resolution = Resolution()) -> Poses:
    """Choose the model's pixel size from world shapes (cases, landmarks, 2) and their pictures."""
    alignment = procrustes(shapes)
    extent = np.ptp(alignment.mean, axis=0)
    shape_side = math.sqrt(extent.max() * max(extent.min(), extent.max() / 4))
    world_sides = shape_side / np.array([scale_of(pose) for pose in alignment.poses])
    fields = np.array([_side_of(grid) for grid in grids]) / world_sides
    if np.median(fields) > 1 / LEAST_SHAPE_SHARE:
        raise InputError(
            f"the structures span less than {LEAST_SHAPE_SHARE:.0%} of their pictures; "
            "crop the pictures nearer to them"
        )
    native_px = np.median(world_sides / np.sqrt([grid.voxel_size for grid in grids]))
    side_px = min(
        wanted.shape_side_px,
        max(native_px, min(wanted.most_enlargement * native_px, wanted.enlarged_side_px)),
        wanted.largest_typical_side_px / np.median(fields),
    )
    side_px = max(side_px, wanted.least_shape_side_px)
    least, typical, greatest = (np.percentile(fields, [0, 50, 100]) * side_px).tolist()
    turns = np.abs(np.arctan2(alignment.poses[:, 1, 0], alignment.poses[:, 0, 0]))
    return Poses(
        alignment.mean[:, ::-1] * side_px / shape_side, (least, typical, greatest), float(turns.max())
    )
