"""The mean surfaces of all structures, their control points, and how the one follows the other."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.runtime.arrays import Floats, Ints
from medmrf.shapes.alignment import fit_similarity
from medmrf.shapes.geometry import signed_volume, vertex_normals
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill
from medmrf.shapes.remeshing import neighbour_means


@dataclass(frozen=True)
class TemplateSettings:
    controls_a_structure: int = 40  # one every two centimetres on a heart
    fewest_controls: int = 8  # enough for the smallest structure to bend
    most_controls: int = 240
    most_modes: int = 16  # later modes of a few dozen shapes are mostly noise
    mode_noise: float = 0.1  # the share of the radius by which control points stray from the modes
    interior_points: int = 128  # measure a structure's overlap with the log-odds to about 3%
    interior_grid: int = 40  # voxels along each side of the box from which those are drawn
    thinnest_wall: float = 0.4  # in edge lengths, so that none turns inside out
    needle_aim: float = 0.7  # the share of depth that is forgiven in finding the vertex across a wall


@dataclass(frozen=True, eq=False)
class Template:
    """Closed surfaces in millimetres, laid end to end: structure i has vertices `starts[i]:starts[i + 1]`.

    `controls` are the vertices that serve as control points. `modes` (M, V, 3) are the principal
    ways in which the surfaces vary, each one deviation long.
    """

    structures: tuple[str, ...]
    vertices: Floats
    cells: Ints
    starts: Ints
    controls: Ints
    modes: Floats
    settings: TemplateSettings = TemplateSettings()

    @classmethod
    def of(cls, meshes: Mapping[str, Mesh]) -> Self:
        """Join one shape's surfaces, which must be wound outwards."""
        starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes.values()])
        vertices = np.vstack([mesh.vertices for mesh in meshes.values()])
        cells = np.vstack([mesh.cells + start for mesh, start in zip(meshes.values(), starts, strict=False)])
        no_modes = np.empty((0, *vertices.shape), np.float32)
        controls = _spread_controls(vertices, starts, cls.settings)
        return cls(tuple(meshes), vertices, cells, starts, controls, no_modes)

    def averaged(self, aligned: Floats) -> "Template":
        """Return the template of aligned shapes (cases, V, 3), in which NaN marks what is not known."""
        mean = np.nanmean(aligned, axis=0)
        deviations = np.nan_to_num(aligned - mean).reshape(len(aligned), -1)
        strengths, directions = np.linalg.svd(deviations, full_matrices=False)[1:]
        count = min(self.settings.most_modes, len(aligned) - 1)
        modes = (strengths[:, None] * directions)[:count] / np.sqrt(len(aligned))
        modes = modes.reshape(-1, *mean.shape).astype(np.float32)
        controls = _spread_controls(mean, self.starts, self.settings)
        return replace(self, vertices=mean, controls=controls, modes=modes)

    def meshes(self, vertices: Floats) -> dict[str, Mesh]:
        """Split one shape's vertices into each structure's surface."""
        cell_owners = self.owners[self.cells[:, 0]]
        meshes = (
            Mesh(vertices[start:end], self.cells[cell_owners == number] - start)
            for number, (start, end) in enumerate(pairwise(self.starts))
        )
        return dict(zip(self.structures, meshes, strict=True))

    def normals(self, vertices: Floats) -> Floats:
        """Return outward normals, averaged over neighbours so that moves along them seldom cross."""
        normals = self.means @ (self.means @ vertex_normals(Mesh(vertices, self.cells)))
        return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), np.finfo(float).tiny)

    def following(self, points: Floats) -> Floats:
        """Return the vertices of the surfaces that pass through the given control points.

        The modes explain what they can, and a thin-plate spline carries the rest.
        """
        pose = fit_similarity(self.vertices[self.controls], points)
        local = apply_affine(np.linalg.inv(pose), points)
        seen = self.modes[:, self.controls].reshape(len(self.modes), local.size).astype(float)
        stiffness = seen @ seen.T + (self.settings.mode_noise * self.radius) ** 2 * np.eye(len(seen))
        amounts = np.linalg.solve(stiffness, seen @ (local - self.vertices[self.controls]).ravel())
        vertices = self.vertices + np.tensordot(amounts.astype(np.float32), self.modes, 1)
        return apply_affine(pose, vertices + self._spline @ (local - vertices[self.controls]))

    def slack(self, vertices: Floats, normals: Floats) -> Floats:
        """Return how far each vertex and the one across from it may both move inwards, before they meet."""
        across = normals - normals[self.opposites]
        across /= np.maximum(np.linalg.norm(across, axis=1, keepdims=True), np.finfo(float).tiny)
        thickness = ((vertices - vertices[self.opposites]) * across).sum(axis=1)
        return (thickness - self.settings.thinnest_wall * self.edge_lengths) / 2

    @cached_property
    def opposites(self) -> Ints:
        """For each vertex, the one that a needle pushed in along its normal would come out at."""
        from scipy.spatial.distance import cdist

        normals, found = self.normals(self.vertices), []
        for start, end in pairwise(self.starts):
            points, own = self.vertices[start:end], normals[start:end]
            depths = (points * own).sum(axis=1)[:, None] - own @ points.T
            misses = cdist(points, points) - self.settings.needle_aim * depths
            misses[(depths <= 0) | (own @ own.T > 0)] = np.inf
            found.append(start + misses.argmin(axis=1))
        return np.concatenate(found)

    @cached_property
    def owners(self) -> Ints:
        """The structure of each vertex."""
        return np.repeat(np.arange(len(self.structures)), np.diff(self.starts))

    @cached_property
    def voronoi_cells(self) -> Ints:
        """The control point nearest to each vertex."""
        return self._control_distances().argmin(axis=1)

    @cached_property
    def radius(self) -> float:
        """The root mean square distance of the vertices from their centre."""
        return float(np.sqrt(self.vertices.var(axis=0).sum()))

    @cached_property
    def volumes(self) -> Floats:
        return np.array([signed_volume(mesh) for mesh in self.meshes(self.vertices).values()])

    @cached_property
    def edges(self) -> Ints:
        return Mesh(self.vertices, self.cells).edges()

    @cached_property
    def edge_lengths(self) -> Floats:
        """For each vertex, the mean length of its structure's edges."""
        lengths = np.linalg.norm(np.diff(self.vertices[self.edges], axis=1)[:, 0], axis=1)
        owners = self.owners[self.edges[:, 0]]
        return (np.bincount(owners, lengths) / np.bincount(owners))[self.owners]

    @cached_property
    def means(self) -> Any:
        return neighbour_means(Mesh(self.vertices, self.cells))

    @cached_property
    def interior(self) -> Floats:
        """Points (structures, N, 3) spread through each structure."""
        points, side, count = [], self.settings.interior_grid, self.settings.interior_points
        for mesh in self.meshes(self.vertices).values():
            spacing = np.ptp(mesh.vertices, axis=0)[::-1] / (side - 1)
            grid = Grid.upright((side,) * 3, spacing, mesh.vertices.min(axis=0))
            inside = grid.to_world(np.argwhere(fill(mesh.moved_to(grid.to_index(mesh.vertices)), grid.shape)))
            points.append(np.random.default_rng(0).choice(inside if len(inside) else mesh.vertices, count))
        return np.array(points)

    @cached_property
    def facing(self) -> Ints:
        """For each vertex, the structure that lies against it outside, or -1."""
        from scipy.spatial import KDTree

        normals, facing = self.normals(self.vertices), np.full(len(self.vertices), -1)
        for number, (start, end) in enumerate(pairwise(self.starts)):
            gaps, nearest = KDTree(self.vertices[start:end]).query(self.vertices)
            is_opposed = (normals * normals[start + nearest]).sum(axis=1) < 0
            facing[is_opposed & (gaps < self.edge_lengths[start]) & (self.owners != number)] = number
        return facing

    @cached_property
    def _spline(self) -> Floats:
        """The weights (V, controls) of the thin-plate spline, whose kernel in 3D is the distance."""
        basis = np.column_stack([self._control_distances(), self.vertices, np.ones(len(self.vertices))])
        at_controls, count = basis[self.controls], len(self.controls)
        system = np.vstack([at_controls, np.pad(at_controls[:, count:].T, ((0, 0), (0, 4)))])
        return basis @ np.linalg.pinv(system)[:, :count]

    def _control_distances(self) -> Floats:
        from scipy.spatial.distance import cdist

        return cdist(self.vertices, self.vertices[self.controls])


def _spread_controls(vertices: Floats, starts: Ints, settings: TemplateSettings) -> Ints:
    """Choose the vertex farthest from those chosen: within each structure in turn, then among all."""
    spans = list(pairwise(starts)) * settings.fewest_controls
    count = min(
        settings.controls_a_structure * max(len(starts) - 1, 2), settings.most_controls, len(vertices) // 4
    )
    spans += [(0, len(vertices))] * (count - len(spans))
    gaps = np.linalg.norm(vertices - vertices.mean(axis=0), axis=1) + np.ptp(vertices)
    chosen = []
    for start, end in spans:
        chosen.append(start + gaps[start:end].argmax())
        gaps = np.minimum(gaps, np.linalg.norm(vertices - vertices[chosen[-1]], axis=1))
    return np.unique(chosen)
