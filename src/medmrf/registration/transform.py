"""The result of a registration, which moves images and points both ways."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self, overload

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.imaging.resample import interpolate, resample
from medmrf.imaging.separable import as_volume
from medmrf.mrf.checks import as_numbers
from medmrf.registration.discrete.lattice import LevelRecord
from medmrf.registration.fields.jacobian import jacobian_determinants
from medmrf.registration.fields.mapping import (
    Residual,
    go_backwards,
    go_forwards,
    lattice_points,
    residual_of,
)
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import Kernel
from medmrf.runtime.threads import map_in_threads

# Images are warped in pieces of about this many voxels, which fit the cache.
PIECE_VOXELS = 32_768
# Whole numbers are labels if they are this few, or if neighbours off the background are this often equal:
# scans reach a quarter, and even the thin ribbon of the cortex 0.95.
FEW_LABELS = 16
EQUAL_NEIGHBOURS_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Findings:
    """How a registration went. Similarity is the correlation of the images' edge directions, at most 1."""

    kind: str
    metric: str
    similarity_before: float
    similarity_after: float
    levels: tuple[LevelRecord, ...]
    review_reasons: tuple[str, ...]
    coarse_uncertainty: Image

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)


@dataclass(frozen=True, eq=False)
class Transform:
    """A one-to-one map from the fixed image's world to the moving image's.

    `field` has shape (*field_grid.shape, D). It holds the whole displacement of each voxel, as (x, y[, z])
    in world units, and is interpolated linearly. `affine` is its linear part, which takes over beyond the
    grid. `field_grid` is the fixed image's grid, unless a coarser one was asked for.
    """

    fixed_grid: Grid
    moving_grid: Grid
    affine: Floats
    field_grid: Grid
    field: Floats
    findings: Findings | None = None

    def __post_init__(self) -> None:
        ndim = self.fixed_grid.ndim
        if self.moving_grid.ndim != ndim or self.field.shape != (*self.field_grid.shape, ndim):
            raise InputError(f"a field of shape {self.field.shape} does not fit the transform's grids")
        # A sum is not finite if any term is not, and needs no second array.
        if not np.isfinite(self.field.sum()):
            raise InputError("the field holds displacements that are not finite")
        object.__setattr__(self, "affine", checked_affine(self.affine, ndim, "the transform's affine"))

    @classmethod
    def identity(cls, fixed: Grid, moving: Grid) -> Self:
        """Return the transform that leaves every world point where it is."""
        corner = Grid((2,) * fixed.ndim, fixed.affine, fixed.has_spacing)
        return cls(
            fixed, moving, np.eye(fixed.ndim + 1), corner, np.zeros((*corner.shape, fixed.ndim), np.float32)
        )

    @overload
    def to_fixed(
        self, moving: Image, *, labels: bool | None = ..., fill: float = ..., grid: Grid | None = ...
    ) -> Image: ...
    @overload
    def to_fixed(self, moving: ArrayLike) -> Floats: ...
    def to_fixed(
        self,
        moving: Image | ArrayLike,
        *,
        labels: bool | None = None,
        fill: float = 0,
        grid: Grid | None = None,
    ) -> Image | Floats:
        """Carry an image, or world points (..., D), from the moving image's world to the fixed image's.

        An image lands on the fixed grid, or on `grid`, with `fill` where it does not reach. A label map
        is recognised and never blended; `labels` overrules that guess.
        """
        if isinstance(moving, Image):
            return self._pull(moving, grid or self.fixed_grid, True, labels, fill)
        return self._carry(moving, False)

    @overload
    def to_moving(
        self, fixed: Image, *, labels: bool | None = ..., fill: float = ..., grid: Grid | None = ...
    ) -> Image: ...
    @overload
    def to_moving(self, fixed: ArrayLike) -> Floats: ...
    def to_moving(
        self,
        fixed: Image | ArrayLike,
        *,
        labels: bool | None = None,
        fill: float = 0,
        grid: Grid | None = None,
    ) -> Image | Floats:
        """Carry an image or world points the other way: see `to_fixed`."""
        if isinstance(fixed, Image):
            return self._pull(fixed, grid or self.moving_grid, False, labels, fill)
        return self._carry(fixed, True)

    def jacobian(self) -> Image:
        """Return the factor by which each voxel's volume grows on the way to the moving image."""
        return Image(jacobian_determinants(self.field, self.field_grid.affine[:-1, :-1]), self.field_grid)

    def uncertainty(self) -> Image:
        """Return the expected error at each voxel, in world units."""
        if self.findings is None:
            raise InputError("a stored transform keeps its uncertainty beside it, in uncertainty.nii.gz")
        return resample(self.findings.coarse_uncertainty, self.field_grid, antialias=False)

    @cached_property
    def _residual(self) -> Residual:
        return residual_of(self.field, self.field_grid.affine, self.affine)

    def _route(self, is_forwards: bool) -> tuple[Floats, Kernel, Floats]:
        """Return the matrix from one world to the kernel's indices, the kernel, and the matrix back out."""
        fixed, moving = self.field_grid.affine, self.affine @ self.field_grid.affine
        if is_forwards:
            return np.linalg.inv(fixed), go_forwards, moving
        return np.linalg.inv(moving), go_backwards, fixed

    def _carry(self, points: ArrayLike, is_forwards: bool) -> Floats:
        ndim, world = self.fixed_grid.ndim, as_numbers(points, "points")
        if world.shape[-1:] != (ndim,) or not np.isfinite(world).all():
            raise InputError(
                f"points must be finite and have shape (..., {ndim}), not {world.shape}; "
                "pass an image as an Image"
            )
        inwards, go, outwards = self._route(is_forwards)
        indices = np.zeros((world.size // ndim, 3))
        indices[:, -ndim:] = apply_affine(inwards, world.reshape(-1, ndim))
        go(self._residual, indices)
        return apply_affine(outwards, indices[:, -ndim:]).reshape(world.shape)

    def _pull(self, image: Image, grid: Grid, is_forwards: bool, labels: bool | None, fill: float) -> Image:
        ndim = self.fixed_grid.ndim
        if image.ndim != ndim or grid.ndim != ndim:
            raise InputError(f"the transform is {ndim}D, but the image is {5 - ndim}D")
        is_nearest = looks_like_labels(image.voxels) if labels is None else labels
        source = image.voxels if is_nearest else np.ascontiguousarray(image.voxels, np.float32)
        if source.dtype.kind != "f" and not np.array(fill).astype(source.dtype) == fill:
            raise InputError(f"labels of type {source.dtype} cannot hold the fill value {fill}")
        inwards, go, outwards = self._route(is_forwards)
        from_grid, to_source = _in_3d(inwards @ grid.affine), np.linalg.inv(image.grid.affine) @ outwards
        result = np.empty(grid.shape, source.dtype)
        rows, residual = result.reshape(-1, grid.shape[-1]), self._residual
        step = math.ceil(PIECE_VOXELS / grid.shape[-1])

        def pull_rows(first: int) -> None:
            piece = rows[first : first + step]
            points = np.empty((*piece.shape, 3))
            lattice_points(from_grid, first, grid.shape[-2], points)
            go(residual, points.reshape(-1, 3))
            indices = apply_affine(to_source, points[..., -ndim:])
            piece[:] = _nearest(source, indices, fill) if is_nearest else interpolate(source, indices, fill)

        list(map_in_threads(pull_rows, range(0, len(rows), step)))
        return Image(result, grid)


def checked_affine(matrix: ArrayLike, ndim: int, name: str) -> Floats:
    affine = np.array(as_numbers(matrix, name), float)
    if affine.shape != (ndim + 1, ndim + 1):
        raise InputError(
            f"{name} must be a {ndim + 1} × {ndim + 1} matrix for {ndim}D images, not {affine.shape}"
        )
    if not (np.isfinite(affine).all() and np.allclose(affine[-1], np.eye(ndim + 1)[-1])):
        raise InputError(f"{name} must be finite, and its last row 0, ..., 0, 1")
    if not np.linalg.det(affine) > 0:
        raise InputError(f"{name} mirrors or flattens the image, so every voxel would count as folded")
    return affine


def looks_like_labels(voxels: Array) -> bool:
    """Tell a label map or a mask from a scan."""
    if voxels.dtype.kind == "f" and not all(np.array_equal(part, np.rint(part)) for part in voxels):
        return False
    low, high = voxels.min(), voxels.max()
    if float(high) - float(low) < FEW_LABELS:
        return True
    equal = pairs = 0
    for part in as_volume(voxels):
        both = (part[:, 1:] != low) & (part[:, :-1] != low)
        pairs += int(np.count_nonzero(both))
        equal += int(np.count_nonzero(both & (part[:, 1:] == part[:, :-1])))
    return equal >= EQUAL_NEIGHBOURS_SHARE * pairs


def _nearest(voxels: Array, indices: Floats, fill: float) -> Array:
    cells, is_inside = [], np.ones(indices.shape[:-1], bool)
    for axis, size in enumerate(voxels.shape):
        cell = np.floor(indices[..., axis] + 0.5)
        is_inside &= (cell >= 0) & (cell < size)
        cells.append(np.clip(cell, 0, size - 1).astype(np.intp))
    return np.where(is_inside, voxels[tuple(cells)], voxels.dtype.type(fill))


def _in_3d(affine: Floats) -> Floats:
    matrix = np.eye(4)
    matrix[-len(affine) :, -len(affine) :] = affine
    return matrix[:3]
