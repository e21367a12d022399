"""How a model's voxels lie in a volume: in millimetres, whatever its spacing, axis order or direction."""

from dataclasses import dataclass

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.preprocessing import THICK_SLICE_RATIO, covering_grid

MOST_FRAME_VOXELS = 400_000_000


@dataclass(frozen=True, eq=False)
class Frames:
    """`axes` has the world direction of each array axis as a column. Thick slices are along the first."""

    axes: Floats
    spacing_mm: Floats
    slice_latitude: float = 2.5  # a volume keeps its slices unless so many times thinner or thicker

    def frame_of(self, grid: Grid) -> Grid:
        """Return the model's voxels that cover a volume."""
        lattice = np.eye(4)
        lattice[:3, :3] = self.steps_in(grid)
        corners = grid.to_world(grid.corners())
        # Starting from one of the volume's own voxels avoids interpolating where the spacings agree.
        lattice[:3, 3] = corners[np.linalg.solve(lattice[:3, :3], corners.T).sum(axis=0).argmin()]
        frame = covering_grid(lattice, corners)
        if np.prod(frame.shape, dtype=float) > MOST_FRAME_VOXELS:
            size = " × ".join(f"{side:.0f}" for side in (grid.spacing * grid.shape)[::-1])
            raise InputError(f"a volume of {size} mm is too large for this model; is its spacing right?")
        return frame

    def steps_in(self, grid: Grid) -> Floats:
        """Return the world step of each axis. Thick slices stay as they are: blending them loses anatomy."""
        axes, spacing, (coarsest, middle, _) = self.axes, self.spacing_mm, np.sort(grid.spacing)[::-1]
        both_are_thick = min(spacing[0] / spacing[1], coarsest / middle) >= THICK_SLICE_RATIO
        if not both_are_thick or not 1 / self.slice_latitude < coarsest / spacing[0] < self.slice_latitude:
            return axes * spacing
        across = grid.affine[:3, grid.spacing.argmax()]
        sign = 1 if across @ axes[:, 0] >= 0 else -1
        turned = orthonormal(np.column_stack([sign * slice_normal(grid), axes[:, 1:]]))
        turned[:, 0] *= np.sign(turned[:, 0] @ (sign * across))
        turned[:, 2] *= np.sign(np.linalg.det(turned) * np.linalg.det(axes))
        return np.column_stack([sign * across, turned[:, 1:] * spacing[1:]])


def slice_normal(grid: Grid) -> Floats:
    normal = np.linalg.inv(grid.affine)[grid.spacing.argmax(), :3]
    return normal / np.linalg.norm(normal)


def orthonormal(columns: Floats) -> Floats:
    basis, triangle = np.linalg.qr(columns)
    return basis * np.where(np.diag(triangle) < 0, -1, 1)
