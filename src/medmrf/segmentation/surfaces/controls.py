"""Moving the control points, from coarse to fine.

In each round a control point's labels are a few displacements. Its unary is the evidence over its
Voronoi cell, moved as a whole, and the pairwise costs are those of the distance prior.
"""

from itertools import product

import numpy as np

from medmrf.imaging.image import apply_affine
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Table
from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.surfaces.evidence import Evidence
from medmrf.segmentation.surfaces.pins import NO_PINS, Pins
from medmrf.segmentation.surfaces.prior import DistancePrior
from medmrf.segmentation.surfaces.template import Template
from medmrf.shapes.alignment import fit_rigid, scale_of
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.run import Method
from medmrf.solvers.solve import solve

# The length of each round's moves, in radii of the organ.
STEPS = (0.16, 0.13, 0.1, 0.08, 0.05, 0.03)
# Staying put comes first, then the faces and the corners of a cube.
MOVES = np.vstack(
    [np.zeros(3), np.eye(3), -np.eye(3), np.array(list(product((1, -1), repeat=3))) / np.sqrt(3)]
)
# A cell is read at about so many of its vertices, each at these depths on both sides, in steps.
VERTICES_A_CELL, DEPTHS = 12, np.array([0.5, 1.5])
# What a control point pays for the mean cost of its edges. Its data term runs from about -1 to 1.
PRIOR_WEIGHT = 0.7
# What a cell gains by taking in a step of sure evidence, or by giving up a step of sure background.
SWEPT_WEIGHT = 0.5
# A move must gain this much, so that points do not drift along a featureless surface.
MOVE_COST = 0.01
# The labels settle in a few iterations. The last round's bound is the one reported, so it gets more.
EARLY_METHOD, LAST_METHOD = TRWS(iterations=4, gap=1e-4), TRWS(iterations=20, gap=1e-3)


def move_controls(
    template: Template,
    prior: DistancePrior,
    evidence: Evidence,
    pose: Floats,
    pins: Pins = NO_PINS,
    method: Method | str | None = None,
) -> tuple[Floats, list[Stage]]:
    """Return the vertices of the surfaces after their control points have moved, and each round's energy."""
    radius = template.radius * scale_of(pose)
    points = pins.dragged(template, apply_affine(pose, template.vertices[template.controls]))
    read = np.arange(
        0, len(template.vertices), max(len(template.vertices) // (VERTICES_A_CELL * len(points)), 1)
    )
    membership = template.voronoi_cells[read] == np.arange(len(points))[:, None]
    cell_means = (membership / membership.sum(axis=1).mean()).astype(np.float32)
    stages = []
    for number, share in enumerate(STEPS):
        step = share * radius
        # Alternate rounds turn the cube, so that between them they try more directions.
        moves = step * MOVES @ _frame(template, points, number).T
        unary = cell_means @ _misfits(template, evidence, template.following(points), read, moves, step)
        unary *= pins.trust(template, points)[:, None]
        unary[:, 1:] += MOVE_COST
        unary[pins.controls, 1:] = np.inf
        weight = PRIOR_WEIGHT * len(points) / len(prior.edges)
        energy = Energy(
            unary - unary.min(axis=1, keepdims=True), Table(prior.edges, prior.tables(points, moves), weight)
        )
        default = LAST_METHOD if number + 1 == len(STEPS) else EARLY_METHOD
        solution = solve(energy, method or default, start=np.zeros(len(points), int))
        covers = f"{len(moves)} moves of up to {step:.2g} mm for each control point, at a frozen scale"
        stages.append(Stage.of(f"control points {number + 1}", solution, covers))
        moved = points + moves[solution.labels]
        if _keeps_handedness(template, moved):
            points = moved
    return template.following(points), stages


def _frame(template: Template, points: Floats, number: int) -> Floats:
    """Return axes that turn with the organ, so that the result does not depend on the scanner's."""
    axes = fit_rigid(template.vertices[template.controls], points)[:3, :3]
    return axes @ np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]]) / 3 if number % 2 else axes


def _misfits(
    template: Template, evidence: Evidence, vertices: Floats, read: Ints, moves: Floats, step: float
) -> Floats:
    """Return, for vertices and moves, how far the evidence is from inside within and outside without."""
    depths = step * np.concatenate([-DEPTHS, DEPTHS])
    normals = template.normals(vertices)
    normals, slack = normals[read], template.slack(vertices, normals)[read, None]
    probes = vertices[read, None] + depths[:, None] * normals[:, None]
    points = probes.astype(np.float32)[:, :, None] + moves.astype(np.float32)
    inside = evidence.inside(template, read, points.reshape(len(read), -1, 3)).reshape(points.shape[:-1])
    around = inside.mean(axis=1)
    # A wall that has no slack left is pressed no further.
    pressure = np.maximum(evidence.pressure * (around + around[:, :1]) / 2, np.minimum(-slack / step, 1))
    swept = (normals @ moves.T / step) * pressure
    return np.sign(depths) @ inside / len(depths) - SWEPT_WEIGHT * swept


def _keeps_handedness(template: Template, points: Floats) -> bool:
    """Distances alone would admit the mirror image."""
    usual = template.vertices[template.controls]
    return bool(np.linalg.det((usual - usual.mean(axis=0)).T @ points) > 0)
