"""Landmarks and mesh vertices follow a mask's boundary when an edit moves it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Bools, Floats, Ints, bounding_box
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill
from medmrf.shapes.remeshing import level_surface, neighbour_means

# A point belongs to a face of the boundary that is at most this many of the largest voxel sides away.
ATTACHED_VOXELS = 2.0
SMOOTHING_ROUNDS = 2
# A mesh stands for its mask while they overlap by this Dice. A model's own reach 0.8 even on thin walls.
LEAST_DICE = 0.75


class Faces(NamedTuple):
    """Faces between a mask and its outside: their centres as array indices, and their outward normals."""

    centres: Floats
    normals: Floats
    are_changed: Bools

    @classmethod
    def of(cls, mask: Bools, other: Bools, first: Ints) -> "Faces":
        """Find a mask's faces, and which of them the other mask lacks."""
        parts = []
        for axis, step in enumerate(np.eye(mask.ndim)):
            own, others = (np.diff(one.view(np.int8), axis=axis) for one in (mask, other))
            at = np.nonzero(own)
            parts.append(
                (np.transpose(at) + first + step / 2, -own[at][:, None] * step, own[at] != others[at])
            )
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class BoundaryMove:
    """The change from one mask to another, within a box that starts at `first`."""

    def __init__(self, before: Bools, after: Bools, first: Ints, spacing: Floats) -> None:
        self.old, self.new = Faces.of(before, after, first), Faces.of(after, before, first)
        self.spacing = spacing

    def carried(self, points: Floats) -> Floats:
        """Take each point whose face is gone to the nearest new face, preferring those that face its way."""
        old, new, spacing = self.old, self.new, self.spacing
        if not old.are_changed.any() or not new.are_changed.any():
            return points
        reach = ATTACHED_VOXELS * spacing.max()
        distances, faces = KDTree(old.centres * spacing).query(points * spacing, distance_upper_bound=reach)
        moving = np.flatnonzero(np.isfinite(distances))
        moving = moving[old.are_changed[faces[moving]]]
        targets = np.hstack([new.centres * spacing, new.normals * spacing.max()])[new.are_changed]
        found = KDTree(targets).query(
            np.hstack([points[moving] * spacing, old.normals[faces[moving]] * spacing.max()])
        )
        moved = points.copy()
        moved[moving] = new.centres[new.are_changed][found[1]]
        return moved

    def carried_mesh(self, mesh: Mesh) -> Floats:
        """Return a mesh's vertices. Those that move are eased, since faces are steps and a surface is not."""
        vertices = self.carried(mesh.vertices)
        has_moved = (vertices != mesh.vertices).any(axis=1)
        means = neighbour_means(mesh)
        for _ in range(SMOOTHING_ROUNDS):
            vertices = np.where(has_moved[:, None], (vertices + means @ vertices) / 2, vertices)
        return vertices


def fitting_meshes(
    meshes: Mapping[str, Mesh], masks: Mapping[str, Bools], reshaped: Collection[str], grid: Grid
) -> tuple[dict[str, Mesh], list[str]]:
    """Replace each mesh that could not follow its mask by the mask's own surface, and name those.

    Their vertices no longer correspond to other cases'. A mask that is now empty has no mesh.
    """
    fitting, replaced = dict(meshes), []
    for name in (name for name in meshes if name in reshaped):
        mask, mesh = masks[name], fitting.pop(name)
        if not mask.any():
            continue
        enclosed = fill(mesh, grid.shape)
        if 2 * np.count_nonzero(enclosed & mask) < LEAST_DICE * (
            np.count_nonzero(enclosed) + np.count_nonzero(mask)
        ):
            box = bounding_box(mask)
            corner = np.array([side.start for side in box])
            surface = level_surface(Image(np.where(mask[box], 1.0, -1.0), Grid(mask[box].shape, np.eye(4))))
            mesh = surface.moved_to(surface.vertices + corner)
            replaced.append(name)
        fitting[name] = mesh
    return fitting, replaced
