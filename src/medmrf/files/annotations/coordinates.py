"""Points as users write them (x, y, z in voxels or in LPS millimetres), to and from array indices."""

import numpy as np

from medmrf.files.images.placement import Placement
from medmrf.imaging.image import Grid, apply_affine
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError

# A point still belongs to a slice this far outside its thickness, which allows for rounding.
OFF_SLICE_MM = 0.5


def from_voxels(points: Floats, grid: Grid) -> Floats:
    """Turn x, y[, z] voxel numbers into indices."""
    indices = points[:, ::-1]
    if indices.shape[1] == 3 and grid.ndim == 2:
        axis = Placement.of(grid).flat_axis or 0
        if np.abs(indices[:, axis]).max(initial=0) > 0.5:
            raise InputError("the points are 3D, but the image is 2D")
        indices = np.delete(indices, axis, axis=1)
    if indices.shape[1] != grid.ndim:
        raise InputError("the points have no z, but the image is 3D")
    return np.ascontiguousarray(indices)


def from_world(points: Floats, grid: Grid) -> Floats:
    """Turn LPS points into indices. For a slice, two coordinates are those within its plane."""
    if points.shape[1] == grid.ndim:
        return grid.to_index(points)
    if grid.ndim == 3:
        raise InputError("the points have no z, but the image is 3D")
    placement = Placement.of(grid)
    axis = placement.flat_axis or 0
    indices = apply_affine(np.linalg.inv(placement.affine), points)
    thickness_mm = np.linalg.norm(placement.affine[:3, axis])
    off_mm = np.abs(indices[:, axis]).max(initial=0) * thickness_mm
    if off_mm > thickness_mm / 2 + OFF_SLICE_MM:
        raise InputError(f"the image is 2D, and a point lies {off_mm:.3g} mm off its plane")
    return np.delete(indices, axis, axis=1)


def to_lps(indices: Floats, grid: Grid) -> Floats:
    """Return world points, with three coordinates for a slice that has a place in the patient."""
    world = grid.to_world(indices)
    return world if grid.plane is None else apply_affine(grid.plane, world)


def from_itk_world(points: Floats, grid: Grid) -> Floats:
    """Turn the LPS points of 3D Slicer or ANTs into indices.

    These give some pictures another spacing than we do, such as their dpi. A user who told us the true
    spacing may have told them too, so the reading that puts the points in the picture counts.
    """
    own = from_world(points, grid)
    readings = [own / scale for scale in _itk_scales(grid)]
    return max(readings, key=lambda indices: is_inside(indices, grid).mean() > 0.9)


def to_itk_world(indices: Floats, grid: Grid) -> Floats:
    """Return points with three coordinates, that lie on the image in 3D Slicer and ANTs."""
    world = to_lps(indices * _itk_scales(grid)[0], grid)
    return np.pad(world, ((0, 0), (0, 3 - world.shape[1])))


def is_inside(indices: Floats, grid: Grid) -> Bools:
    return ((indices >= -0.5) & (indices <= np.array(grid.shape) - 0.5)).all(axis=-1)


def _itk_scales(grid: Grid) -> list[Floats]:
    """List what ITK's spacing may be, as multiples of ours, with the likeliest first."""
    placement, same = Placement.of(grid), np.ones(grid.ndim)
    if placement.itk_spacing is None or grid.ndim == 3:
        return [same]
    scale = np.array(placement.itk_spacing)[::-1] / grid.spacing
    # Where ITK finds no spacing at all, a viewer's own DICOM reader often does.
    is_stated = placement.instances and tuple(placement.itk_spacing) != (1, 1)
    return [same, scale] if grid.has_spacing and not is_stated else [scale, same]
