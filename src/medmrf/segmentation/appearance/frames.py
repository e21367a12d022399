"""How a model's voxels lie in an image: in millimetres, whatever its spacing, axis order or direction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.shapes.boxes import THICK_SLICE_RATIO, covering_grid

MOST_FRAME_VOXELS = 400_000_000


@dataclass(frozen=True, eq=False)
class Frames:
    """`axes` has the world direction of each array axis as a column. Thick slices are along the first."""

    axes: Floats
    spacing_mm: Floats
    slice_latitude: float = 2.5  # a volume keeps its slices unless so many times thinner or thicker
    # Of the training pictures, for those that have no spacing. Where that is 0, all are taken in pixels.
    pixel_mm: float = 0.0

    def covering(self, grid: Grid) -> Grid:
        """Return the model's voxels that cover an image."""
        lattice = np.eye(grid.ndim + 1)
        lattice[:-1, :-1] = steps = self.steps_in(grid)
        corners = grid.to_world(grid.corners())
        # Starting from one of the image's own voxels avoids interpolating where the spacings agree.
        lattice[:-1, -1] = corners[np.linalg.solve(steps, corners.T).sum(axis=0).argmin()]
        return covering_grid(lattice, corners)

    def frame_of(self, grid: Grid) -> Grid:
        """Return the same, or refuse an image that would need too many."""
        frame = self.covering(grid)
        if np.prod(frame.shape, dtype=float) > MOST_FRAME_VOXELS:
            size = " × ".join(f"{side:.0f}" for side in (grid.spacing * grid.shape)[::-1])
            kind = "volume" if grid.ndim == 3 else "picture"
            raise InputError(f"a {kind} of {size} mm is too large for this model; is its spacing right?")
        return frame

    def steps_in(self, grid: Grid) -> Floats:
        """Return the world step of each axis. Thick slices stay as they are: blending them loses anatomy."""
        if grid.ndim == 2:
            is_in_mm = grid.has_spacing and self.pixel_mm
            return (
                self.axes * self.spacing_mm * (1 if is_in_mm else grid.spacing.min() / (self.pixel_mm or 1))
            )
        axes, spacing, (coarsest, middle, _) = self.axes, self.spacing_mm, np.sort(grid.spacing)[::-1]
        both_are_thick = min(spacing[0] / spacing[1], coarsest / middle) >= THICK_SLICE_RATIO
        if not both_are_thick or not 1 / self.slice_latitude < coarsest / spacing[0] < self.slice_latitude:
            return axes * spacing
        across = grid.affine[:3, grid.spacing.argmax()]
        sign = 1 if across @ axes[:, 0] >= 0 else -1
        turned = _orthonormal(np.column_stack([sign * _slice_normal(grid), axes[:, 1:]]))
        turned[:, 0] *= np.sign(turned[:, 0] @ (sign * across))
        turned[:, 2] *= np.sign(np.linalg.det(turned) * np.linalg.det(axes))
        return np.column_stack([sign * across, turned[:, 1:] * spacing[1:]])


def usual_frames(grids: Sequence[Grid], each_axis: bool = False) -> Frames:
    """Take the median spacing. Slices that are not thick get that of their plane, unless `each_axis`."""
    if grids[0].ndim == 2:
        is_in_mm = all(grid.has_spacing for grid in grids)
        pixel = float(np.median([grid.spacing.min() for grid in grids])) if is_in_mm else 0.0
        return Frames(np.eye(2)[::-1], np.full(2, pixel or 1.0), pixel_mm=pixel)
    coarsest, middle, _ = np.median([np.sort(grid.spacing)[::-1] for grid in grids], axis=0)
    if coarsest < THICK_SLICE_RATIO * middle:
        own = np.median(
            [1 / np.linalg.norm(np.linalg.inv(grid.affine)[:3, 2::-1], axis=0) for grid in grids], axis=0
        )
        return Frames(np.eye(3)[::-1], np.maximum(own, middle) if each_axis else np.full(3, middle))
    normals = np.array([_slice_normal(grid) for grid in grids])
    normal = np.linalg.eigh(normals.T @ normals)[1][:, -1]
    dominant = np.abs(normal).argmax()
    others = [axis for axis in (2, 1, 0) if axis != dominant]
    axes = _orthonormal(np.column_stack([normal * np.sign(normal[dominant]), np.eye(3)[:, others]]))
    return Frames(axes, np.array([coarsest, middle, middle]))


def _slice_normal(grid: Grid) -> Floats:
    normal = np.linalg.inv(grid.affine)[grid.spacing.argmax(), :3]
    return normal / np.linalg.norm(normal)


def _orthonormal(columns: Floats) -> Floats:
    basis, triangle = np.linalg.qr(columns)
    return basis * np.where(np.diag(triangle) < 0, -1, 1)
