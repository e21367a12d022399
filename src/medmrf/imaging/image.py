"""An image with its geometry.

Arrays and voxel indices are in NumPy's order, (row, column) or (slice, row, column), so that
`voxels[tuple(index)]` works. World points are (x, y[, z]) in LPS millimetres.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError

# Headers store geometry as float32 or as short decimals, so equal grids differ by about this much.
SAME_GRID_VOXELS = 0.02


def apply_affine(affine: Floats, points: ArrayLike) -> Floats:
    """Map points, whose coordinates run along the last axis, by a homogeneous matrix."""
    return np.asarray(points, float) @ affine[:-1, :-1].T + affine[:-1, -1]


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the voxels of a 2D or 3D array lie.

    `affine` takes an array index to the world. Where `has_spacing` is false, as for a photograph,
    world units are pixels. A 2D image cut from a patient keeps its place in `plane`, the 4 × 3
    matrix that takes its two world coordinates to LPS.
    """

    shape: tuple[int, ...]
    affine: Floats
    has_spacing: bool = True
    plane: Floats | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "affine", np.array(self.affine, float))
        if self.ndim not in (2, 3) or min(self.shape) < 1:
            raise InputError(f"an image must have 2 or 3 axes, none of them empty, not shape {self.shape}")
        if self.affine.shape != (self.ndim + 1, self.ndim + 1):
            raise InputError(f"an affine of shape {self.affine.shape} does not fit shape {self.shape}")
        if not np.isfinite(self.affine).all() or np.linalg.det(self.affine[:-1, :-1]) == 0:
            raise InputError("the image's affine is singular or not finite")

    @classmethod
    def upright(
        cls, shape: tuple[int, ...], spacing_mm: ArrayLike | None = None, origin_mm: ArrayLike = 0.0
    ) -> Self:
        """Make a grid whose last axis runs along x. Spacing is in array order, the origin in world order."""
        ndim = len(shape)
        affine = np.eye(ndim + 1)
        affine[:-1, :-1] = np.eye(ndim)[::-1] * np.asarray(1.0 if spacing_mm is None else spacing_mm)
        affine[:-1, -1] = origin_mm
        return cls(shape, affine, has_spacing=spacing_mm is not None)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def spacing(self) -> Floats:
        """The step along each array axis, in world units."""
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    @property
    def voxel_size(self) -> float:
        """The area or volume of one voxel, in world units."""
        return abs(float(np.linalg.det(self.affine[:-1, :-1])))

    def to_world(self, indices: ArrayLike) -> Floats:
        return apply_affine(self.affine, indices)

    def to_index(self, points: ArrayLike) -> Floats:
        return apply_affine(np.linalg.inv(self.affine), points)

    def corners(self) -> Floats:
        """Return the indices of the corner voxels."""
        return np.indices((2,) * self.ndim).reshape(self.ndim, -1).T * (np.array(self.shape) - 1.0)

    def matches(self, other: "Grid") -> bool:
        """Tell whether both grids put the same voxels in the same places."""
        if self.shape != other.shape:
            return False
        corners = self.corners()
        return bool(np.abs(self.to_index(other.to_world(corners)) - corners).max() < SAME_GRID_VOXELS)


@dataclass(frozen=True, eq=False)
class Image:
    """One value for each voxel of a grid."""

    voxels: Array
    grid: Grid

    def __post_init__(self) -> None:
        if self.voxels.shape != self.grid.shape:
            raise InputError(f"voxels of shape {self.voxels.shape} do not fit a grid of {self.grid.shape}")
        if self.voxels.dtype.kind not in "biuf":
            raise InputError(f"voxels must be real numbers, not {self.voxels.dtype}")

    @classmethod
    def from_array(cls, voxels: ArrayLike, spacing_mm: ArrayLike | None = None) -> Self:
        """Wrap an array. The spacing is in array order; without it, distances are in pixels."""
        voxels = np.asarray(voxels)
        return cls(voxels, Grid.upright(voxels.shape, spacing_mm))

    @property
    def ndim(self) -> int:
        return self.grid.ndim
