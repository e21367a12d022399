"""Masks in boxes of their own, and their connected pieces."""

from collections.abc import Iterable

import numpy as np

from medmrf.imaging.components import label_components
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import resample
from medmrf.runtime.arrays import Array, Bools, Floats, Ints, bounding_box
from medmrf.shapes.boxes import Box, box_around, covering_grid, subgrid

# The log-odds beyond the grid on which an appearance gave them.
NOTHING = -12.0


def tight_box(mask: Bools, margin: Ints | int = 0) -> Box:
    """Return the box that holds a mask, with a margin as far as the array goes. An empty mask's is empty."""
    return bounding_box(mask, margin) or (slice(0, 0),) * mask.ndim


def widened(box: Box, margin: Ints | int, shape: tuple[int, ...]) -> Box:
    first, last = ends_of(box)
    return tuple(
        map(slice, np.maximum(first - margin, 0).tolist(), np.minimum(last + margin, shape).tolist())
    )


def ends_of(box: Box) -> tuple[Ints, Ints]:
    return np.array([side.start for side in box]), np.array([side.stop for side in box])


def cropped(image: Image, box: Box) -> Image:
    return image.with_voxels(
        image.stacked[:, *box] if image.channel_count > 1 else image.voxels[box],
        subgrid(image.grid, *ends_of(box)),
    )


def box_on(grid: Grid, other: Grid) -> Box:
    """Return the voxels of `grid` that the whole of another grid lies over."""
    corners = other.corners()
    return box_around(grid.to_index(other.to_world(corners + np.where(corners > 0, 0.5, -0.5))), grid.shape)


def log_odds_on(log_odds: Image, grid: Grid) -> Floats:
    if log_odds.grid is grid or log_odds.grid.matches(grid):
        return log_odds.voxels
    return resample(log_odds, grid, fill=NOTHING, antialias=False).voxels


def on_one_grid(log_odds: Iterable[Image]) -> tuple[Floats, Grid]:
    """Stack log-odds on the part of the finest one's lattice that holds them all."""
    images = list(log_odds)
    grid = min((image.grid for image in images), key=lambda grid: grid.voxel_size)
    if not all(image.grid.matches(grid) for image in images):
        grid = covering_grid(
            grid.affine, np.vstack([one.grid.to_world(one.grid.corners()) for one in images])
        )
    return np.array([log_odds_on(image, grid) for image in images]), grid


def positive_part(log_odds: Image, grid: Grid) -> tuple[Box, Floats]:
    """Return the box of `grid` that holds all positive log-odds, and the log-odds in it."""
    near = tight_box(log_odds.voxels > 0, 2)
    if not near[0].stop:
        return near, np.empty((0,) * grid.ndim, np.float32)
    part = cropped(log_odds, near)
    box = box_on(grid, part.grid)
    return box, log_odds_on(part, subgrid(grid, *ends_of(box)))


def ranked_pieces(mask: Bools, by_corners: bool = False) -> tuple[Ints, Ints]:
    """Return each voxel's piece, and the pieces from largest to smallest. Only faces touch, by default."""
    pieces, sizes = label_components(mask, by_corners)
    return pieces, np.argsort(-sizes, kind="stable") + 1


def piece_sizes(mask: Bools) -> Ints:
    """Count the voxels of each piece, largest first. Voxels that share a corner are of one piece."""
    return -np.sort(-label_components(mask[tight_box(mask)], by_corners=True)[1])


def largest_pieces(mask: Bools, count: int = 1) -> Bools:
    pieces, by_size = ranked_pieces(mask)
    return only(pieces, by_size[:count]) if len(by_size) > count else mask


def only(pieces: Ints, kept: Array) -> Bools:
    is_kept = np.zeros(pieces.max() + 1, bool)
    is_kept[kept] = True
    return is_kept[pieces]


def expected_dice(mask: Bools, chances: Floats) -> float:
    """Return the Dice that a mask would score if each voxel's chance of being inside were right."""
    return float(2 * chances[mask].sum() / max(chances.sum() + np.count_nonzero(mask), 1))
