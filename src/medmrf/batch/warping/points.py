"""Points and meshes through a chain. They travel as they are, where an image is pulled from the far end."""

from pathlib import Path

import numpy as np

from medmrf.files.annotations.coordinates import from_world, to_lps
from medmrf.files.annotations.moving_meshes import check_mesh_endings, move_mesh
from medmrf.files.annotations.points import (
    DECIMALS,
    VOXEL_COLUMNS,
    WORLD_COLUMNS,
    is_points_file,
    read_point_columns,
    read_points,
    write_points,
)
from medmrf.files.spreadsheets import is_table, write_table
from medmrf.files.stored.chains import Chain
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError


def warp_points(source: Path, chain: Chain, target: Path) -> None:
    if not is_points_file(target):
        raise InputError(f"{target}: points are written as .csv or .mrk.json")
    start, end = chain.source_grid, chain.target_grid
    points = start.to_world(read_points(source, start)) if start else _millimetres(source, chain.ndim)
    carried, columns = chain.between(start, end).forwards(points), read_point_columns(source)
    if end is not None or not is_table(target) or (columns and VOXEL_COLUMNS[0] in columns[0]):
        end = end or _world(chain.ndim)
        write_points(target, end.to_index(carried), end, columns)
    else:  # With no image at the end, there are no voxels to count.
        rows = zip(columns or [{}] * len(carried), carried.round(DECIMALS).tolist(), strict=True)
        write_table(target, (row | dict(zip(WORLD_COLUMNS, point, strict=False)) for row, point in rows))


def warp_mesh(source: Path, chain: Chain, target: Path) -> None:
    check_mesh_endings(source, target)
    forwards = chain.between(chain.source_grid, chain.target_grid).forwards
    start, end = (grid or _world(chain.ndim) for grid in (chain.source_grid, chain.target_grid))

    def move(vertices: Floats) -> Floats:
        moved = to_lps(end.to_index(forwards(start.to_world(from_world(vertices, start)))), end)
        return np.pad(moved, [(0, 0), (0, 3 - moved.shape[1])])

    move_mesh(source, target, move)


def _millimetres(source: Path, ndim: int) -> Floats:
    """Read points that need no image, which are those that lie in one place on any grid."""
    advice = "name the image that they belong to with --drawn-on"
    try:
        first, second = (grid.to_world(read_points(source, grid)) for grid in (_world(ndim), _world(ndim, 2)))
    except InputError as error:
        raise InputError(f"{error}; if the points count voxels, {advice}") from error
    if not np.allclose(first, second):
        raise InputError(f"{source}: its points count voxels, and the transform does not say whose; {advice}")
    return first


def _world(ndim: int, spacing_mm: float = 1) -> Grid:
    return Grid.upright((2,) * ndim, spacing_mm)
