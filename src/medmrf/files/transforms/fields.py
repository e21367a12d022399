"""Our displacement fields as NRRD files that ITK applies to the same place as we do."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from medmrf.files.images.formats.nrrd import read_values, write_array
from medmrf.files.limits import check_voxel_count
from medmrf.files.transforms.frames import completed, field_from_frames, field_in_frames
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError


def write_field(path: Path, field: Floats, grid: Grid, frames: Sequence[Floats] = ()) -> None:
    if frames:
        field, grid = field_in_frames(field, grid, *frames), _in_frame(grid, frames[0])
    write_array(path, np.asarray(field, np.float32).reshape(*grid.shape, -1), grid.affine, "vector")


def read_field(path: Path, grid: Grid, frames: Sequence[Floats] = ()) -> Floats:
    stored = _in_frame(grid, frames[0]) if frames else grid
    check_voxel_count(grid.shape)
    if (values := read_values(path, (*stored.shape, stored.ndim))) is None:
        raise InputError("it is not the field that result.json describes")
    field = np.asarray(values, np.float32)
    return field_from_frames(field, grid, *frames) if frames else field


def _in_frame(grid: Grid, frame: Floats) -> Grid:
    """A slice becomes a volume of one slice."""
    if frame.shape == (3, 3):
        return Grid(grid.shape, frame @ grid.affine)
    normal = completed(frame)[:, 2]
    affine = np.column_stack([normal, frame @ grid.affine])
    # ITK's tools expect x, y and z to turn as a right hand does.
    affine[:, 0] *= -np.sign(np.linalg.det(affine))
    return Grid((1, *grid.shape), affine)
