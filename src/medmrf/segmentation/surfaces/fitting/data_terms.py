"""What a volume says about where each structure is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image
from medmrf.imaging.resample import block_means, interpolate
from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.surfaces.fitting.template import Template
from medmrf.shapes.boxes import subgrid
from medmrf.shapes.pieces import ends_of, tight_box


class DataTerm(Protocol):
    """A turn from inside to outside always draws a surface. `pressure` is how far evidence that is
    the same on both sides pushes it too. Neighbouring vertices that move a step apart pay `stiffness`.
    """

    @property
    def pressure(self) -> float: ...

    @property
    def stiffness(self) -> float: ...

    def inside(self, template: Template, vertices: Ints, points: Floats) -> Floats:
        """Say, from -1 to 1, if world points (N, M, 3) near N sorted vertices are in their structures."""


@dataclass(frozen=True)
class LogOddsSettings:
    surest: float = 6.0  # of a voxel, so that between two thick slices the boundary falls near the middle
    pressure: float = 1.0
    stiffness: float = 0.01


@dataclass(frozen=True, eq=False)
class LogOdds:
    """Each structure's log-odds (structures, *grid.shape), with a rim in which there is nothing."""

    values: Floats
    grid: Grid
    pressure: float
    stiffness: float

    @classmethod
    def rimmed(cls, values: Floats, grid: Grid, settings: LogOddsSettings = LogOddsSettings()) -> Self:
        bounded = np.clip(values, -settings.surest, settings.surest).astype(np.float32, copy=False)
        padded = np.pad(bounded, ((0, 0), (1, 1), (1, 1), (1, 1)), constant_values=-settings.surest)
        wider = subgrid(grid, np.full(3, -1), np.add(grid.shape, 1))
        return cls(padded, wider, settings.pressure, settings.stiffness)

    @classmethod
    def of_masks(cls, case: Case, structures: Sequence[str]) -> Self:
        """Return the log-odds of a network that is always right, and sees nothing of what is unlabelled."""
        depths = signed_depths(case, structures)
        voxel = depths[0].grid.spacing.min()
        return cls.rimmed(np.array([depth.voxels / voxel for depth in depths]), depths[0].grid)

    def inside(self, template: Template, vertices: Ints, points: Floats) -> Floats:
        indices = indices_of(points, self.grid)
        parts = np.split(indices, np.searchsorted(vertices, template.starts[1:-1]))
        found = [interpolate(values, part) for values, part in zip(self.values, parts, strict=True)]
        return np.tanh(np.concatenate(found) / 2)


def indices_of(points: Floats, grid: Grid) -> Floats:
    """Do as `Grid.to_index` does, in single precision and so at a third of its cost."""
    inverse = np.linalg.inv(grid.affine).astype(np.float32)
    flat = inverse[:3, :3] @ points.reshape(-1, 3).astype(np.float32, copy=False).T + inverse[:3, 3:]
    return flat.T.reshape(points.shape)


def signed_depths(case: Case, structures: Sequence[str], detail: int = 80, reach: float = 6.0) -> list[Image]:
    """Return the millimetres by which each voxel near the masks lies within each, negative outside.

    Interpolating these joins the outlines of thick slices by slopes instead of steps. A mask is read at no
    finer than `detail` voxels along the side of a cube as large as its box, and up to `reach` of those
    beyond it.
    """
    from scipy.ndimage import distance_transform_edt

    grid = case.image.grid
    masks = [case.masks.get(name, np.zeros(grid.shape, bool)) for name in structures]
    box = tight_box(np.max(masks, axis=0))
    first, last = ends_of(box)
    detail_mm = np.prod((last - first) * grid.spacing) ** (1 / 3) / detail
    factors = np.maximum(detail_mm // grid.spacing, 1).astype(int)
    margin = factors * np.ceil(reach * (factors * grid.spacing).min() / (factors * grid.spacing)).astype(int)
    around = subgrid(grid, first - margin, last + margin)
    depths = []
    for mask in masks:
        padded = np.pad(mask[box], np.column_stack([margin, margin]))
        shares = block_means(Image(padded, around), tuple(factors))
        spacing = shares.grid.spacing
        depth = np.full(shares.grid.shape, -reach * spacing.min())
        if shares.voxels.any():
            inside = shares.voxels > shares.voxels.max() / 2
            depth = distance_transform_edt(inside, spacing) - distance_transform_edt(~inside, spacing)
        depths.append(Image(depth.astype(np.float32), shares.grid))
    return depths
