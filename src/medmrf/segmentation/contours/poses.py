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
from medmrf.segmentation.views import covering_grid
from medmrf.shapes.alignment import fit_similarity, procrustes, scale_of

SHAPE_SIDE_PX = 200  # the size of all structures together, where the pictures allow it
MOST_ENLARGEMENT = 1.5  # of the training pictures: more would cost time and show nothing new
LARGEST_TYPICAL_SIDE_PX = 512  # of a whole training picture, which bounds the search
LEAST_SHAPE_SIDE_PX = 32
FRAME_MARGIN_PX = 8  # landmarks may lie this far outside the picture
# Neighbouring poses of the search, and how far it looks past the training pictures.
SCALE_STEP, TURN_STEP_RADIANS = 1.22, math.radians(30)
BEYOND_THE_EXTREMES, BEYOND_THE_MEDIAN = 1.3, 2.3
LARGEST_FRAME_SIDE_PX = 1500
# Of a picture's side. Smaller structures would need frames of ten million pixels, and gigabytes a look.
LEAST_SHAPE_SHARE = 0.01

_SWAP_AXES = np.eye(3)[[1, 0, 2]]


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

    def fitted_to(self, points: Floats) -> Floats:
        """Return the pose that takes the mean shape nearest to world points, among which NaN is missing."""
        return fit_similarity(self.mean[:, ::-1], points, np.isfinite(points[:, 0])) @ _SWAP_AXES

    def allowed(self, pose: Floats, grid: Grid) -> bool:
        least, greatest = self._searched_sides() * scale_of(pose)
        return bool(least / SCALE_STEP <= _side_of(grid) <= greatest * SCALE_STEP)

    def other_scales(self, pose: Floats, grid: Grid) -> tuple[float, float]:
        """Return the scalings of a pose that would make this picture the largest and the smallest."""
        side = _side_of(grid) / scale_of(pose)
        return side / self.sides_px[2], side / self.sides_px[0]

    def candidates(self, grid: Grid) -> list[Floats]:
        """Return the poses to search, the likeliest first."""
        typical = self.sides_px[1]
        limits = np.log(self._searched_sides() / typical) / math.log(SCALE_STEP)
        scale_steps = range(round(limits[0]), round(limits[1]) + 1)
        turns = round(self.widest_turn_radians / TURN_STEP_RADIANS)
        pairs = [(scale, turn) for scale in scale_steps for turn in range(-turns, turns + 1)]
        poses: list[Floats] = []
        for scale_step, turn_step in sorted(pairs, key=lambda pair: abs(pair[0]) + abs(pair[1])):
            pixel = _side_of(grid) / typical / SCALE_STEP**scale_step
            pose = turned_and_scaled(turn_step * TURN_STEP_RADIANS, pixel)
            pose[:2, 2] = grid.to_world(grid.corners()).min(axis=0)
            poses.append(pose @ _SWAP_AXES)
        return poses

    def _searched_sides(self) -> Floats:
        least, typical, greatest = self.sides_px
        widest = max(greatest * BEYOND_THE_EXTREMES, typical * BEYOND_THE_MEDIAN)
        return np.array([least / BEYOND_THE_EXTREMES, max(min(widest, LARGEST_FRAME_SIDE_PX), typical)])


def turned_and_scaled(radians: float, scale: float) -> Floats:
    x, y = scale * math.cos(radians), scale * math.sin(radians)
    return np.array([[x, -y, 0], [y, x, 0], [0, 0, 1]])


def frame_of(pose: Floats, grid: Grid) -> Grid:
    """Return the model's pixels that cover a picture in a pose."""
    return covering_grid(pose, grid.to_world(grid.corners()), FRAME_MARGIN_PX)


def pose_change(before: Floats, after: Floats) -> float:
    """Return how much a change of pose turns and scales, as a share of a length."""
    return float(np.linalg.norm((np.linalg.inv(before) @ after)[:2, 0] - [1, 0]))


def learn_poses(shapes: Floats, grids: Sequence[Grid]) -> Poses:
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
    side_px = min(SHAPE_SIDE_PX, MOST_ENLARGEMENT * native_px, LARGEST_TYPICAL_SIDE_PX / np.median(fields))
    side_px = max(side_px, LEAST_SHAPE_SIDE_PX)
    least, typical, greatest = (np.percentile(fields, [0, 50, 100]) * side_px).tolist()
    turns = np.abs(np.arctan2(alignment.poses[:, 1, 0], alignment.poses[:, 0, 0]))
    return Poses(
        alignment.mean[:, ::-1] * side_px / shape_side, (least, typical, greatest), float(turns.max())
    )
