"""Where a file puts its voxels, and how that becomes a 2D or 3D grid and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError

LEFT, BACK, FEET = np.diag([1.0, 1.0, -1.0])
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0])
MM_PER_UNIT = {
    **dict.fromkeys(("", "mm", "millimeter"), 1.0),
    **dict.fromkeys(("um", "μm", "\\u00b5m", "micron", "micrometer"), 1e-3),
    **dict.fromkeys(("nm", "nanometer"), 1e-6),
    **dict.fromkeys(("cm", "centimeter"), 10.0),
    **dict.fromkeys(("m", "meter"), 1000.0),
}


@dataclass(frozen=True, eq=False)
class Placement:
    """The geometry in a file's header.

    `shape` has two or three axes in NumPy's order, and keeps an axis of length one. `affine` is always
    4 × 4 and takes (slice, row, column) to LPS. `nifti_fields` are the header fields that placed a NIfTI
    file: programs disagree on which of them count, so only a copy overlays the file in all of them.
    `itk_spacing` is the x and y spacing that ITK gives a 2D file, where that is not ours.

    For DICOM, `frame_of_reference` and `series_digest` are digests of those UIDs, and `instances` has
    each stored slice's digest and frame. If uneven slices were resampled, `slice_heights` has the
    index along the even grid at which each of them lay.
    """

    shape: tuple[int, ...]
    affine: Floats
    has_spacing: bool = True
    nifti_fields: dict[str, Any] | None = None
    frame_of_reference: str = ""
    series_digest: str = ""
    instances: tuple[tuple[str, int], ...] = ()
    slice_heights: tuple[float, ...] = ()
    itk_spacing: tuple[float, float] | None = None

    @classmethod
    def in_pixels(cls, shape: tuple[int, ...]) -> "Placement":
        return cls.from_steps(shape, np.eye(3), np.zeros(3), has_spacing=False)

    @classmethod
    def from_steps(
        cls, shape: tuple[int, ...], steps: Floats, origin: Floats, has_spacing: bool = True
    ) -> "Placement":
        """Place voxels by a matrix whose columns are the LPS steps along x, y and perhaps z."""
        affine = np.eye(4)
        affine[: len(steps), : steps.shape[1]] = steps
        affine[: len(origin), 3] = origin
        if steps.shape[1] == 2:
            affine[:3, 2] = unit(np.cross(affine[:3, 0], affine[:3, 1]))
        return cls(shape, affine[:, [2, 1, 0, 3]], has_spacing)

    @classmethod
    def of(cls, grid: Grid) -> "Placement":
        """Return the placement that a grid was read from, or else a plain one that gives the grid."""
        if isinstance(grid, FileGrid) and grid.placement and grid.placement.grid().matches(grid):
            return grid.placement
        if grid.ndim == 3:
            return cls(grid.shape, grid.affine, grid.has_spacing)
        to_lps = (np.eye(4)[:, [0, 1, 3]] if grid.plane is None else grid.plane) @ grid.affine
        shape = grid.shape if grid.plane is None else (1, *grid.shape)
        return cls.from_steps(shape, to_lps[:3, [1, 0]], to_lps[:3, 2], grid.has_spacing)

    @property
    def steps(self) -> Floats:
        """The LPS steps along the file's x, y and z, as columns."""
        return self.affine[:3, [2, 1, 0]]

    @property
    def flat_axis(self) -> int | None:
        """The axis, of (slice, row, column), that a 2D image lacks."""
        return 0 if len(self.shape) == 2 else self.shape.index(1) if 1 in self.shape else None

    @property
    def volume_shape(self) -> tuple[int, ...]:
        return (1, *self.shape)[-3:]

    def without_shear(self) -> "Placement":
        """Stand tilted slices upright, as ITK does."""
        axes, triangle = np.linalg.qr(self.steps)
        steps = axes * np.sign(np.diag(triangle)) * np.linalg.norm(self.steps, axis=0)
        return self.from_steps(self.shape, steps, self.affine[:3, 3], self.has_spacing)

    def with_spacing(self, spacing_mm: Sequence[float]) -> "Placement":
        """Take the user's spacing, along x, y[, z] or as one number, where the file states none."""
        if self.has_spacing:
            return self
        affine, axes = self.affine.copy(), [axis for axis in (2, 1, 0) if axis != self.flat_axis]
        if len(spacing_mm) == len(self.shape):
            axes = [2, 1, 0][: len(self.shape)]
        if len(spacing_mm) not in (1, len(axes)) or not all(0 < step < np.inf for step in spacing_mm):
            raise InputError(f"spacing_mm must be 1 or {len(axes)} positive numbers, not {spacing_mm}")
        affine[:, axes] *= np.array(spacing_mm) / np.linalg.norm(affine[:, axes], axis=0)
        return replace(self, affine=affine, has_spacing=True, nifti_fields=None)

    def grid(self) -> Grid:
        """Return the grid, which is 2D for a volume of one slice."""
        if self.flat_axis is None:
            return FileGrid(self.shape, self.affine, self.has_spacing, placement=self)
        shape = self.shape if len(self.shape) == 2 else tuple(np.delete(self.shape, self.flat_axis))
        to_lps = np.delete(self.affine, self.flat_axis, axis=1)
        if len(self.shape) == 2 and not to_lps[2].any():
            return FileGrid(shape, to_lps[[0, 1, 3]], self.has_spacing, placement=self)
        normal = unit(np.cross(to_lps[:3, 0], to_lps[:3, 1]))
        plane = np.eye(4)[:, 1:]
        plane[:3] = np.column_stack([*_viewing_axes(normal), normal * (normal @ to_lps[:3, 2])])
        affine = np.vstack([plane[:3, :2].T @ to_lps[:3], [0, 0, 1]])
        return FileGrid(shape, affine, self.has_spacing, plane, placement=self)


@dataclass(frozen=True, eq=False)
class FileGrid(Grid):
    """A grid that remembers its file's header, so that results are stored just as the input was."""

    placement: Placement | None = None


def as_itk_stores(image: Image) -> tuple[Array, Floats]:
    """Return the voxels with any channels last, and their affine. A slice of a patient becomes a volume."""
    placement = Placement.of(image.grid)
    shape = placement.shape if image.grid.plane is None else placement.volume_shape
    voxels = np.moveaxis(image.stacked.reshape(-1, *shape), 0, -1)
    affine = placement.affine if len(shape) == 3 else placement.affine[[0, 1, 3], 1:]
    return voxels if image.channel_count > 1 else voxels[..., 0], affine


def mm_per(unit: str) -> float | None:
    """Return a unit's length, however it is spelt. A blank is the millimetre, and a pixel has none."""
    name = unit.strip().casefold().removesuffix("s").replace("metre", "meter")
    return MM_PER_UNIT.get(name)


def unit(vector: Floats) -> Floats:
    length = np.linalg.norm(vector)
    if not 0 < length < np.inf:
        raise InputError("the directions of the image's axes are missing, parallel or not finite")
    return vector / length


def _viewing_axes(normal: Floats) -> tuple[Floats, Floats]:
    """Return right and down on a radiologist's screen, which do not depend on how the slice is stored."""
    facing = int(np.argmax(np.abs(normal).round(6)))
    rightward, downward = [(BACK, FEET), (LEFT, FEET), (LEFT, BACK)][facing]
    down = unit(downward - normal * (downward @ normal))
    right = np.cross(down, normal)
    return right * np.sign(right @ rightward), down
