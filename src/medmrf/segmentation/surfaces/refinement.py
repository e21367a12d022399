"""Moving every vertex along its normal, as an MRF on the surfaces' own edges.

A vertex is drawn to where the evidence turns from inside to outside, and pushed gently where it does not.
"""

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import TruncatedQuadratic
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.surfaces.evidence import Evidence
from medmrf.segmentation.surfaces.pins import NO_PINS, Pins
from medmrf.segmentation.surfaces.template import Template
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve

# The step between labels in each pass, in edge lengths, and the steps that a vertex may go either way.
STEPS, REACH = (0.5, 0.35, 0.2), 4
# The weights of the evidence at half a step, a step and a half, and so on, from a trial boundary.
TAPS = np.array([0.5, 0.3, 0.2])
# What a vertex gains by taking in a step of sure evidence. A sure boundary is worth 1.
SWEPT_WEIGHT = 0.1
# What a step costs, squared, away from where the vertex was, and what a step beyond its wall's slack costs.
STAY_COST, CRUSH_COST = 0.004, 0.5
METHOD = TRWS(iterations=2, gap=1e-4)


def refine(
    template: Template, evidence: Evidence, start: Floats, pins: Pins = NO_PINS
) -> tuple[Floats, list[Stage]]:
    """Return the moved vertices, and each pass's energy."""
    trust = pins.trust(template, start)[:, None]
    offsets = np.arange(-REACH, REACH + 1)
    smoothness = TruncatedQuadratic(template.edges, evidence.stiffness)
    vertices, stages = start, []
    for number, share in enumerate(STEPS):
        # Smoothing what has moved so far keeps the triangles from folding.
        vertices = start + trust * (template.means @ (vertices - start))
        normals, steps = template.normals(vertices), share * template.edge_lengths[:, None]
        unary = STAY_COST * offsets**2 - trust * _gains(template, evidence, vertices, steps * normals, REACH)
        unary += CRUSH_COST * np.maximum(-offsets - template.slack(vertices, normals)[:, None] / steps, 0)
        unary[template.controls[pins.controls]] = np.where(offsets == 0, 0, np.inf)
        solution = solve(Energy(unary - unary.min(axis=1, keepdims=True), smoothness), METHOD)
        moves = offsets[solution.labels]
        vertices = vertices + trust * (moves + template.means @ moves)[:, None] / 2 * steps * normals
        covers = f"{len(offsets)} places on each vertex's normal"
        stages.append(Stage.of(f"surface {number + 1}", solution, covers))
    return vertices, stages


def boundary_strengths(template: Template, evidence: Evidence, vertices: Floats) -> Floats:
    """Return how clearly, from 0 to 1, each vertex's structure ends around it."""
    strides = template.edge_lengths[:, None] * template.normals(vertices)
    return np.clip(template.means @ _gains(template, evidence, vertices, strides, 0)[:, 0], 0, 1)


def _gains(template: Template, evidence: Evidence, vertices: Floats, strides: Floats, reach: int) -> Floats:
    """Return how well the boundary would lie at each whole stride, up to `reach`, from each vertex."""
    depths = np.arange(-reach - len(TAPS), reach + len(TAPS), dtype=np.float32) + 0.5
    points = vertices.astype(np.float32)[:, None] + depths[:, None] * strides.astype(np.float32)[:, None]
    taps = np.concatenate([TAPS[::-1], -TAPS]) / 2
    turns = np.column_stack([np.pad(taps, (place, 2 * reach - place)) for place in range(2 * reach + 1)])
    swept = (depths[:, None] < np.arange(-reach, reach + 1)) * 1.0 - (depths[:, None] < 0)
    weights = turns + evidence.pressure * SWEPT_WEIGHT * swept
    return evidence.inside(template, np.arange(len(vertices)), points) @ weights
