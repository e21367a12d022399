"""Moving the control points, from coarse to fine.

In each round a control point's labels are a few displacements. Its unary is the data term over its
Voronoi cell, moved as a whole, and the pairwise costs are those of the distance prior.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from medmrf.imaging.image import apply_affine
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Table
from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.surfaces.fitting.data_terms import DataTerm
from medmrf.segmentation.surfaces.fitting.distances import DistancePrior
from medmrf.segmentation.surfaces.fitting.pins import NO_PINS, Pins
from medmrf.segmentation.surfaces.fitting.template import Template
from medmrf.shapes.alignment import fit_rigid, scale_of
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.run import Method
from medmrf.solvers.solve import solve

# Staying put comes first, then the faces and the corners of a cube.
MOVES = np.vstack(
    [np.zeros(3), np.eye(3), -np.eye(3), np.array(list(product((1, -1), repeat=3))) / np.sqrt(3)]
)


@dataclass(frozen=True)
class ControlSearch:
    steps: tuple[float, ...] = (0.16, 0.13, 0.1, 0.08, 0.05, 0.03)  # of each round, in radii of the organ
    vertices_a_cell: int = 12  # at which a cell is read,
    depths: tuple[float, ...] = (0.5, 1.5)  # each at these depths on both sides, in steps
    prior_weight: float = 0.7  # of the mean cost of a point's edges; its data term runs from -1 to 1
    swept_weight: float = 0.5  # the gain of taking in a step of sure inside, or giving up sure outside
    move_cost: float = 0.01  # so that points do not drift along a featureless surface
    early_iterations: int = 4  # of TRW-S: the labels settle in a few
    early_gap: float = 1e-4
    last_iterations: int = 20  # the last round's bound is the one reported
    last_gap: float = 1e-3

    def move(
        self,
        template: Template,
        prior: DistancePrior,
        data: DataTerm,
        pose: Floats,
        pins: Pins = NO_PINS,
        method: Method | str | None = None,
    ) -> tuple[Floats, list[Stage]]:
        """Return the surfaces' vertices after their control points have moved, and each round's energy."""
        radius = template.radius * scale_of(pose)
        points = pins.dragged(apply_affine(pose, template.vertices[template.controls]))
        stride = max(len(template.vertices) // (self.vertices_a_cell * len(points)), 1)
        read = np.arange(0, len(template.vertices), stride)
        membership = template.voronoi_cells[read] == np.arange(len(points))[:, None]
        cell_means = (membership / membership.sum(axis=1).mean()).astype(np.float32)
        early, last = TRWS(self.early_iterations, self.early_gap), TRWS(self.last_iterations, self.last_gap)
        stages = []
        for number, share in enumerate(self.steps):
            step = share * radius
            # Alternate rounds turn the cube, so that between them they try more directions.
            moves = step * MOVES @ _frame(template, points, number).T
            unary = cell_means @ self._misfits(template, data, template.following(points), read, moves, step)
            unary *= pins.trust(points)[:, None]
            unary[:, 1:] += self.move_cost
            unary[pins.controls, 1:] = np.inf
            weight = self.prior_weight * len(points) / len(prior.edges)
            unary -= unary.min(axis=1, keepdims=True)
            energy = Energy(unary, Table(prior.edges, prior.tables(points, moves), weight))
            default = last if number + 1 == len(self.steps) else early
            solution = solve(energy, method or default, start=np.zeros(len(points), int))
            covers = f"{len(moves)} moves of up to {step:.2g} mm for each control point, at a frozen scale"
            stages.append(Stage.of(f"control points {number + 1}", solution, covers))
            moved = points + moves[solution.labels]
            if _keeps_handedness(template, moved):
                points = moved
        return template.following(points), stages

    def _misfits(
        self, template: Template, data: DataTerm, vertices: Floats, read: Ints, moves: Floats, step: float
    ) -> Floats:
        """Return, for vertices and moves, how far the data term is from inside within and outside without."""
        depths = step * np.append(np.negative(self.depths), self.depths)
        normals = template.normals(vertices)
        normals, slack = normals[read], template.slack(vertices, normals)[read, None]
        probes = vertices[read, None] + depths[:, None] * normals[:, None]
        points = probes.astype(np.float32)[:, :, None] + moves.astype(np.float32)
        inside = data.inside(template, read, points.reshape(len(read), -1, 3)).reshape(points.shape[:-1])
        around = inside.mean(axis=1)
        # A wall that has no slack left is pressed no further.
        pressure = np.maximum(data.pressure * (around + around[:, :1]) / 2, np.minimum(-slack / step, 1))
        swept = (normals @ moves.T / step) * pressure
        return np.sign(depths) @ inside / len(depths) - self.swept_weight * swept


def _frame(template: Template, points: Floats, number: int) -> Floats:
    """Return axes that turn with the organ, so that the result does not depend on the scanner's."""
    axes = fit_rigid(template.vertices[template.controls], points)[:3, :3]
    return axes @ np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]]) / 3 if number % 2 else axes


def _keeps_handedness(template: Template, points: Floats) -> bool:
    """Distances alone would admit the mirror image."""
    usual = template.vertices[template.controls]
    return bool(np.linalg.det((usual - usual.mean(axis=0)).T @ points) > 0)
