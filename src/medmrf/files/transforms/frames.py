"""The world in which ITK puts a 2D image, where that is not ours.

ITK takes a picture's dpi for its spacing, and reads one DICOM slice as a volume. A frame is the matrix
from our world to ITK's. For a slice it is 4 × 3, and `completed` adds the normal.
"""

import numpy as np

from medmrf.files.images.placement import Placement, unit
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats


def itk_frame(grid: Grid, ndim: int | None = None) -> Floats:
    """Return the frame of an image as ITK reads it, or as a program does that was told its `ndim`."""
    if grid.ndim == 3:
        return np.eye(4)
    placement = Placement.of(grid)
    affine = placement.affine.copy()
    if placement.itk_spacing:
        affine[:, [2, 1]] *= placement.itk_spacing / np.linalg.norm(affine[:, [2, 1]], axis=0)
    to_itk = np.delete(affine, placement.flat_axis or 0, axis=1)
    if (ndim or (3 if len(placement.shape) == 3 or placement.instances else 2)) == 2:
        steps = [unit(step[:2]) * np.linalg.norm(step) for step in to_itk.T[:2]]
        to_itk = np.vstack([np.column_stack([*steps, to_itk[:2, 2]]), [0, 0, 1]])
    return (to_itk @ np.linalg.inv(grid.affine)).round(12)


def completed(frame: Floats) -> Floats:
    if frame.shape != (4, 3):
        return frame
    return np.insert(frame, 2, [*unit(np.cross(frame[:3, 0], frame[:3, 1])), 0], axis=1)


def reversed_frame(frame: Floats) -> Floats:
    """Return the matrix from ITK's world to ours. It drops the distance from a slice's plane."""
    inverse = np.linalg.inv(completed(frame))
    return np.delete(inverse, 2, axis=0) if frame.shape == (4, 3) else inverse


def affine_in_frames(affine: Floats, fixed: Floats, moving: Floats) -> Floats:
    if fixed.shape == (4, 3):
        affine = np.insert(np.insert(affine, 2, 0, axis=0), 2, [0, 0, 1, 0], axis=1)
    return completed(moving) @ affine @ np.linalg.inv(completed(fixed))


def field_in_frames(field: Floats, grid: Grid, fixed: Floats, moving: Floats) -> Floats:
    """Turn the displacements on a 2D grid into those between ITK's worlds."""
    return (field @ moving[:-1, :-1].T + _offsets(grid, fixed, moving)).astype(np.float32)


def field_from_frames(field: Floats, grid: Grid, fixed: Floats, moving: Floats) -> Floats:
    moved = field.reshape(*grid.shape, -1) - _offsets(grid, fixed, moving)
    return (moved @ reversed_frame(moving)[:-1, :-1].T).astype(np.float32)


def _offsets(grid: Grid, fixed: Floats, moving: Floats) -> Floats:
    """Return how far apart ITK's two worlds put each voxel of ours."""
    apart = (moving - fixed) @ grid.affine
    return np.moveaxis(np.indices(grid.shape), 0, -1) @ apart[:-1, :-1].T + apart[:-1, -1]
