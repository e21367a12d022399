"""How a 3D model's voxels lie in a volume: in millimetres, whatever its spacing, axis order or direction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.appearance.network.spatial_augmentation import THICK_SLICE_RATIO
from medmrf.segmentation.views import covering_grid

PATCH_OVER_SHAPE = 1.15  # at least; a patch is rounded up to whole cells of the network
LEAST_PATCH_VOXELS = 8  # along an axis
MOST_PATCH_VOXELS = 200_000  # in all; a larger organ is learnt at a coarser spacing
# A volume keeps its own slices unless they are this many times thinner or thicker than the model's.
SLICE_LATITUDE = 2.5
MOST_FRAME_VOXELS = 400_000_000
# Scans are taken for CT when each holds values this low, and the structures' window lies in this range.
AIR_HU, LEAST_HU, GREATEST_HU = -800, -1300, 3300
STRUCTURE_PERCENTILES = (5, 95)
WINDOW_MARGIN_HU = 150  # beyond the structures' own values, so that their surroundings show


@dataclass(frozen=True, eq=False)
class VolumeFrames:
    """`axes` has the world direction of each array axis as a column. Thick slices are along the first."""

    axes: Floats
    spacing_mm: Floats
    patch_shape: tuple[int, ...]
    window_hu: tuple[float, float] | None = None  # for CT, the values that are shown

    def frame_of(self, grid: Grid) -> Grid:
        """Return the model's voxels that cover a volume."""
        lattice = np.eye(4)
        lattice[:3, :3] = _steps_in(grid, self.axes, self.spacing_mm)
        corners = grid.to_world(grid.corners())
        # Starting from one of the volume's own voxels avoids interpolating where the spacings agree.
        lattice[:3, 3] = corners[np.linalg.solve(lattice[:3, :3], corners.T).sum(axis=0).argmin()]
        frame = covering_grid(lattice, corners)
        if np.prod(frame.shape, dtype=float) > MOST_FRAME_VOXELS:
            size = " × ".join(f"{side:.0f}" for side in (grid.spacing * grid.shape)[::-1])
            raise InputError(f"a volume of {size} mm is too large for this model; is its spacing right?")
        return frame


def learn_frames(cases: Sequence[Case]) -> VolumeFrames:
    grids = [case.image.grid for case in cases]
    spacings = np.array([np.sort(grid.spacing)[::-1] for grid in grids])
    coarsest, middle, _ = np.median(spacings, axis=0)
    axes: Floats = np.eye(3)[::-1]
    if coarsest >= THICK_SLICE_RATIO * middle:
        normals = np.array([_slice_normal(grid) for grid in grids])
        normal = np.linalg.eigh(normals.T @ normals)[1][:, -1]
        dominant = np.abs(normal).argmax()
        others = [axis for axis in (2, 1, 0) if axis != dominant]
        axes = _orthonormal(np.column_stack([normal * np.sign(normal[dominant]), np.eye(3)[:, others]]))
        spacing = np.array([coarsest, middle, middle])
    else:
        spacing = np.full(3, middle)
    extents = []
    for case in cases:
        if (inside := structure_points(case)).size:
            steps = _steps_in(case.image.grid, axes, spacing)
            extents.append(np.ptp(np.linalg.solve(steps, inside.T), axis=1) + 1)
    patch = np.maximum(PATCH_OVER_SHAPE * np.percentile(extents, 75, axis=0), LEAST_PATCH_VOXELS)
    while patch.prod() > MOST_PATCH_VOXELS:
        coarser = np.where(spacing < THICK_SLICE_RATIO * spacing.min(), 1.05, 1)
        spacing, patch = spacing * coarser, patch / coarser
    return VolumeFrames(axes, spacing, tuple(np.ceil(patch).astype(int).tolist()), _ct_window(cases))


def _ct_window(cases: Sequence[Case]) -> tuple[float, float] | None:
    """Find one window for all CT scans: scaled from air to bone, soft tissue is too faint to learn."""
    if any(case.image.voxels.min() > AIR_HU for case in cases):
        return None
    ranges = [
        np.percentile(case.image.voxels[mask], STRUCTURE_PERCENTILES)
        for case in cases
        for mask in case.masks.values()
        if mask.any()
    ]
    darkest, brightest = np.min(ranges) - WINDOW_MARGIN_HU, np.max(ranges) + WINDOW_MARGIN_HU
    return (float(darkest), float(brightest)) if darkest > LEAST_HU and brightest < GREATEST_HU else None


def structure_points(case: Case) -> Floats:
    """Return the world position of each voxel that is in some structure."""
    return case.image.grid.to_world(np.argwhere(np.logical_or.reduce(list(case.masks.values()))))


def _slice_normal(grid: Grid) -> Floats:
    normal = np.linalg.inv(grid.affine)[grid.spacing.argmax(), :3]
    return normal / np.linalg.norm(normal)


def _orthonormal(columns: Floats) -> Floats:
    basis, triangle = np.linalg.qr(columns)
    return basis * np.where(np.diag(triangle) < 0, -1, 1)


def _steps_in(grid: Grid, axes: Floats, spacing: Floats) -> Floats:
    """Return the world step of each axis. Thick slices stay as they are: blending them loses anatomy."""
    coarsest, middle, _ = np.sort(grid.spacing)[::-1]
    both_are_thick = spacing[0] >= THICK_SLICE_RATIO * spacing[1] and coarsest >= THICK_SLICE_RATIO * middle
    if not both_are_thick or not 1 / SLICE_LATITUDE < coarsest / spacing[0] < SLICE_LATITUDE:
        return axes * spacing
    across = grid.affine[:3, grid.spacing.argmax()]
    sign = 1 if across @ axes[:, 0] >= 0 else -1
    turned = _orthonormal(np.column_stack([sign * _slice_normal(grid), axes[:, 1:]]))
    turned[:, 0] *= np.sign(turned[:, 0] @ (sign * across))
    turned[:, 2] *= np.sign(np.linalg.det(turned) * np.linalg.det(axes))
    return np.column_stack([sign * across, turned[:, 1:] * spacing[1:]])
