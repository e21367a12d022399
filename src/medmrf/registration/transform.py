"""The result of a registration, which moves images and points both ways."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.background import background
from medmrf.imaging.image import Grid, Image, LabelMap
from medmrf.imaging.recognising import looks_like_labels
from medmrf.imaging.resample import moved_points, resample
from medmrf.mrf.checks import as_numbers
from medmrf.registration.fields.conversion import field_at_voxels, field_through, folded_voxels
from medmrf.registration.fields.jacobian import jacobian_determinants
from medmrf.registration.fields.mapping import (
    ROUGH_VOXELS,
    TOLERANCE_VOXELS,
    Residual,
    go_backwards,
    go_forwards,
    residual_of,
)
from medmrf.registration.levels.grids import field_grid
from medmrf.registration.levels.records import LevelRecord
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

# An inverse field has at most this many voxels, and is solved for at about this many points.
INVERSE_VOXELS, INVERSE_POINTS = 4_000_000, 300_000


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
    evidence: Mapping[str, float] = dataclasses.field(default_factory=dict)  # on which the reasons rest
    guides: tuple[str, ...] = ()  # "points" and "labels", if they entered the energy

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)


@dataclass(frozen=True, eq=False)
class Transform:
    """A one-to-one map from the fixed image's world to the moving image's.

    Parameters
    ----------
    fixed_grid, moving_grid : Grid
        Both images' grids.
    affine : ndarray
        The linear part, as a homogeneous matrix. It takes over beyond the field.
    field_grid : Grid
        The fixed image's grid, unless a coarser one was asked for.
    field : ndarray
        Each voxel's whole displacement, as (x, y[, z]) in world units, of shape ``(*field_grid.shape, D)``.
        It is interpolated linearly.
    findings : Findings, optional
        After `register`: ``similarity_before``, ``similarity_after``, ``levels``, ``needs_review``,
        ``review_reasons``, the ``evidence`` on which those rest, and the ``guides`` that were used.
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

    @staticmethod
    def identity(fixed: Grid, moving: Grid) -> "Transform":
        """Return the transform that leaves every world point where it is.

        Parameters
        ----------
        fixed, moving : Grid
            Both images' grids.

        Returns
        -------
        Transform
        """
        return linear_transform(fixed, moving, np.eye(fixed.ndim + 1))

    @overload
    def to_fixed(
        self, moving: Image, *, labels: bool | None = ..., fill: float | None = ..., grid: Grid | None = ...
    ) -> Image: ...
    @overload
    def to_fixed(self, moving: ArrayLike) -> Floats: ...
    def to_fixed(
        self,
        moving: Image | ArrayLike,
        *,
        labels: bool | None = None,
        fill: float | None = None,
        grid: Grid | None = None,
    ) -> Image | Floats:
        """Carry an image or world points from the moving image's world to the fixed image's.

        Parameters
        ----------
        moving : Image or array_like
            An image, with all its channels, or world points of shape (..., D). A `LabelMap` takes its
            nearest voxels, and so does an image of whole numbers that are plainly labels. Any other image is
            interpolated linearly, as float32.
        labels : bool, optional
            Treat the image as a label map, or as none, whatever its type.
        fill : float, optional
            The value where the image does not reach. By default it is the image's background: 0 for
            labels, air for a CT, white for a section on a white slide.
        grid : Grid, optional
            Where the image lands; by default on the fixed image's grid.

        Returns
        -------
        Image or ndarray
        """
        if isinstance(moving, Image):
            return self._pull(moving, grid or self.fixed_grid, True, labels, fill)
        return self._carry(moving, False)

    @overload
    def to_moving(
        self, fixed: Image, *, labels: bool | None = ..., fill: float | None = ..., grid: Grid | None = ...
    ) -> Image: ...
    @overload
    def to_moving(self, fixed: ArrayLike) -> Floats: ...
    def to_moving(
        self,
        fixed: Image | ArrayLike,
        *,
        labels: bool | None = None,
        fill: float | None = None,
        grid: Grid | None = None,
    ) -> Image | Floats:
        """Carry an image or world points from the fixed image's world to the moving image's.

        Parameters
        ----------
        fixed : Image or array_like
            An image, or world points of shape (..., D).
        labels, fill, grid
            As for `to_fixed`. By default an image lands on the moving image's grid.

        Returns
        -------
        Image or ndarray
        """
        if isinstance(fixed, Image):
            return self._pull(fixed, grid or self.moving_grid, False, labels, fill)
        return self._carry(fixed, True)

    def inverse(self) -> "Transform":
        """Return the map from the moving image's world to the fixed image's, with a field of its own.

        Returns
        -------
        Transform
            Its field lies on the moving image's grid, coarsened to 4 million voxels if that is larger.
        """
        grid, affine = self.moving_grid, np.linalg.inv(self.affine)
        size = grid.voxel_size * math.prod(grid.shape)
        if math.prod(grid.shape) > INVERSE_VOXELS:
            grid = field_grid(grid, (size / INVERSE_VOXELS) ** (1 / grid.ndim))
        # Where interpolating between the points would fold, each voxel is solved for.
        attempts = (
            ((size / INVERSE_POINTS) ** (1 / grid.ndim), ROUGH_VOXELS),
            (grid.spacing.min(), TOLERANCE_VOXELS),
        )
        for step, tolerance in attempts:
            back = field_through(partial(self._through, False, tolerance=tolerance), affine, grid, step)
            if not len(folded_voxels(back, grid)):
                break
        return Transform(self.moving_grid, self.fixed_grid, affine, grid, back)

    def jacobian(self) -> Image:
        """Return the factor by which each voxel's volume grows on the way to the moving image.

        Returns
        -------
        Image
        """
        return Image(jacobian_determinants(self.field, self.field_grid.affine[:-1, :-1]), self.field_grid)

    def uncertainty(self) -> Image:
        """Return the expected error at each voxel, in world units.

        Returns
        -------
        Image
        """
        if self.findings is None:
            raise InputError("a stored transform keeps its uncertainty beside it, in uncertainty.nii.gz")
        return resample(self.findings.coarse_uncertainty, self.field_grid, antialias=False)

    @cached_property
    def _residual(self) -> Residual:
        return residual_of(self.field, self.field_grid.affine, self.affine)

    def _through(self, is_forwards: bool, points: Floats, tolerance: float = TOLERANCE_VOXELS) -> Floats:
        fixed, moving = self.field_grid.affine, self.affine @ self.field_grid.affine
        source, target = (fixed, moving) if is_forwards else (moving, fixed)
        indices = moved_points(np.linalg.inv(source), points)
        if is_forwards:
            go_forwards(self._residual, indices)
        else:
            go_backwards(self._residual, indices, tolerance)
        return moved_points(target, indices)

    def _carry(self, points: ArrayLike, is_forwards: bool) -> Floats:
        ndim, world = self.fixed_grid.ndim, as_numbers(points, "points")
        if world.shape[-1:] != (ndim,) or not np.isfinite(world).all():
            raise InputError(
                f"points must be finite and have shape (..., {ndim}), not {world.shape}; "
                "pass an image as an Image"
            )
        return self._through(is_forwards, np.array(world, float, order="C").reshape(-1, ndim)).reshape(
            world.shape
        )

    def _pull(
        self, image: Image, grid: Grid, is_forwards: bool, labels: bool | None, fill: float | None
    ) -> Image:
        ndim = self.fixed_grid.ndim
        if image.ndim != ndim or grid.ndim != ndim:
            raise InputError(f"the transform is {ndim}D, but the image is {5 - ndim}D")
        is_labels = _holds_labels(image) if labels is None else labels
        typed = (LabelMap if is_labels else Image)(image.voxels, image.grid, image.channels, image.modalities)
        through = (
            self.field
            if is_forwards and grid.matches(self.field_grid)
            else partial(self._through, is_forwards)
        )
        return resample(
            typed, grid, fill=background(typed) if fill is None else fill, antialias=False, through=through
        )


def linear_transform(fixed: Grid, moving: Grid, affine: Floats) -> Transform:
    """Return a transform that is its affine, with a field of two voxels a side that spans the image."""
    corner = field_grid(fixed, float(max(fixed.spacing * fixed.shape)))
    return Transform(fixed, moving, affine, corner, field_at_voxels(partial(moved_points, affine), corner))


def _holds_labels(image: Image) -> bool:
    """An array of labels that was wrapped as a plain `Image` must not be blended unnoticed."""
    if isinstance(image, LabelMap) or image.voxels.dtype == bool:
        return True
    return image.channel_count == 1 and looks_like_labels(image.voxels) and not (image.voxels % 1).any()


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
