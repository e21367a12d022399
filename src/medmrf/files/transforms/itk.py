"""The transforms of ITK, ANTs and elastix, as matrices and displacement fields in ITK's world."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk

from medmrf.files.images.placement import Placement
from medmrf.files.limits import check_voxel_count
from medmrf.files.reading import reading
from medmrf.files.transforms.elastix import is_elastix, read_elastix
from medmrf.imaging.image import Grid, apply_affine
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

TRANSFORM_ENDINGS = (".tfm", ".txt", ".mat", ".h5", ".hdf5")
FIELD_ENDINGS = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
# A B-spline is sampled this often between control points, and into at most this many voxels.
SAMPLES_A_CELL, MOST_SAMPLES = 16, 4_000_000
# A field's affine part is fitted to this many samples along each axis.
FITTED_SAMPLES = 16


class ForeignTransform(NamedTuple):
    """`parts` take a point of the fixed world to the moving one, in turn. `files` are all that were read."""

    parts: list[Floats | Transform]
    ndim: int
    fixed_grid: Grid | None
    files: list[Path]

    @property
    def matrix(self) -> Floats | None:
        """The whole transform, if it is linear."""
        matrix = np.eye(self.ndim + 1)
        for part in self.parts:
            if isinstance(part, Transform):
                return None
            matrix = part @ matrix
        return matrix


def read_foreign(path: Path) -> ForeignTransform:
    with reading(path, "a transform of ITK, ANTs or elastix"):
        name, files, fixed = path.name.lower(), [path], None
        if name.endswith(FIELD_ENDINGS):
            transforms = [read_field(path)]
        elif not name.endswith(TRANSFORM_ENDINGS):
            raise InputError(
                f"a transform is a folder of results, an ITK transform ({', '.join(TRANSFORM_ENDINGS)}), "
                "elastix's TransformParameters or an image of displacements"
            )
        elif is_elastix(path):
            transforms, fixed, files = read_elastix(path, read_field)
        else:
            transforms = list(_in_turn(sitk.ReadTransform(str(path))))
        parts = list(map(_part, transforms))
        if isinstance(transforms[0], sitk.DisplacementFieldTransform):
            fixed = fixed or transforms[0].GetFixedParameters()
        ndim = transforms[0].GetDimension()
        grid = _grid(fixed, ndim) if fixed else None
        if grid and ndim == 3 and 1 in grid.shape:
            grid = Placement(grid.shape, grid.affine).grid()
        return ForeignTransform(parts, ndim, grid, files)


def read_field(path: Path) -> Any:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_voxel_count(reader.GetSize())
    if reader.GetNumberOfComponents() != reader.GetDimension():
        raise InputError("it is no displacement field of ITK's, which holds one vector a voxel")
    reader.SetOutputPixelType(sitk.sitkVectorFloat64)
    return sitk.DisplacementFieldTransform(reader.Execute())


def _in_turn(transform: Any) -> Iterator[Any]:
    """A composite applies its last member first."""
    transform = transform.Downcast()
    if isinstance(transform, sitk.CompositeTransform):
        for number in reversed(range(transform.GetNumberOfTransforms())):
            yield from _in_turn(transform.GetNthTransform(number))
    else:
        yield transform


def _part(transform: Any) -> Floats | Transform:
    ndim = transform.GetDimension()
    if transform.IsLinear():
        origin, *ends = np.array(list(map(transform.TransformPoint, np.eye(ndim + 1, ndim, -1).tolist())))
        matrix = np.eye(ndim + 1)
        matrix[:-1, :-1], matrix[:-1, -1] = (ends - origin).T, origin
        if not abs(np.linalg.det(matrix)) > 0:
            raise InputError("its matrix flattens the image, or is not finite")
        return matrix
    if isinstance(transform, sitk.BSplineTransform):
        transform = _sampled(transform)
    if not isinstance(transform, sitk.DisplacementFieldTransform):
        raise InputError(f"medmrf cannot apply its {transform.GetName()}")
    grid, image = _grid(transform.GetFixedParameters(), ndim), transform.GetDisplacementField()
    field = sitk.GetArrayViewFromImage(image).astype(np.float32)
    return Transform(grid, grid, _fitted_affine(field, grid), grid, field)


def _sampled(spline: Any) -> Any:
    cells = np.array(spline.GetTransformDomainMeshSize())
    each = max(1, min(SAMPLES_A_CELL, math.floor((MOST_SAMPLES / cells.prod()) ** (1 / len(cells)))))
    # A hair inside the domain, since the spline is zero from its far edge on.
    spacing = np.array(spline.GetTransformDomainPhysicalDimensions()) / (each * cells) * (1 - 1e-6)
    direction = np.reshape(spline.GetTransformDomainDirection(), (len(cells), -1))
    origin = spline.GetTransformDomainOrigin() + 1e-6 * direction @ spacing
    place = (each * cells + 1).tolist(), origin.tolist(), spacing.tolist(), direction.ravel().tolist()
    return sitk.DisplacementFieldTransform(
        sitk.TransformToDisplacementField(spline, sitk.sitkVectorFloat64, *place)
    )


def _grid(fixed_parameters: Any, ndim: int) -> Grid:
    """ITK lists a grid as its size, origin, spacing and direction."""
    size, origin, spacing, *direction = np.reshape(fixed_parameters, (ndim + 3, ndim))
    affine = np.eye(ndim + 1)
    affine[:-1, :-1], affine[:-1, -1] = (np.array(direction) * spacing)[:, ::-1], origin
    return Grid(tuple(size[::-1].round()), affine)


def _fitted_affine(field: Floats, grid: Grid) -> Floats:
    """Return a field's linear trend, which takes over beyond it and starts the search for the inverse."""
    axes = [np.unique(np.linspace(0, size - 1, FITTED_SAMPLES).astype(int)) for size in grid.shape]
    indices = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, grid.ndim)
    points, shifts = apply_affine(grid.affine, indices), np.nan_to_num(field[tuple(indices.T)])
    centre, affine = points.mean(axis=0), np.eye(grid.ndim + 1)
    slopes = np.linalg.lstsq(points - centre, shifts - shifts.mean(axis=0), rcond=1e-6)[0].T
    affine[:-1, :-1] += slopes
    affine[:-1, -1] = shifts.mean(axis=0) - slopes @ centre
    return affine if np.linalg.det(affine) > 0 else np.eye(grid.ndim + 1)
