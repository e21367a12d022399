"""Moving every vertex along its normal, as an MRF on the surfaces' own edges.

A vertex is drawn to where the data term turns from inside to outside, and pushed gently where it does not.
"""

from dataclasses import dataclass

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import TruncatedQuadratic
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.surfaces.fitting.data_terms import DataTerm
from medmrf.segmentation.surfaces.fitting.pins import NO_PINS, Pins
from medmrf.segmentation.surfaces.fitting.template import Template
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve


@dataclass(frozen=True)
class Refinement:
    steps: tuple[float, ...] = (0.5, 0.35, 0.2)  # between the labels of each pass, in edge lengths
    reach: int = 4  # the steps that a vertex may go either way
    taps: tuple[float, ...] = (0.5, 0.3, 0.2)  # weigh the data at ½, 1½, ... steps from a trial boundary
    swept_weight: float = 0.1  # the gain of taking in a step of sure inside; a sure boundary is worth 1
    stay_cost: float = 0.004  # of a step, squared, from where the vertex was
    crush_cost: float = 0.5  # of a step beyond its wall's slack
    iterations: int = 2  # of TRW-S
    gap: float = 1e-4

    def refine(
        self, template: Template, data: DataTerm, start: Floats, pins: Pins = NO_PINS
    ) -> tuple[Floats, list[Stage]]:
        """Return the moved vertices, and each pass's energy."""
        trust = pins.trust(start)[:, None]
        offsets = np.arange(-self.reach, self.reach + 1)
        smoothness = TruncatedQuadratic(template.edges, data.stiffness)
        vertices, stages = start, []
        for number, share in enumerate(self.steps):
            # Smoothing what has moved so far keeps the triangles from folding.
            vertices = start + trust * (template.means @ (vertices - start))
            normals, steps = template.normals(vertices), share * template.edge_lengths[:, None]
            gains = self._gains(template, data, vertices, steps * normals, self.reach)
            crushed = np.maximum(-offsets - template.slack(vertices, normals)[:, None] / steps, 0)
            unary = self.stay_cost * offsets**2 - trust * gains + self.crush_cost * crushed
            unary[template.controls[pins.controls]] = np.where(offsets == 0, 0, np.inf)
            unary -= unary.min(axis=1, keepdims=True)
            solution = solve(Energy(unary, smoothness), TRWS(self.iterations, self.gap))
            moves = offsets[solution.labels]
            vertices = vertices + trust * (moves + template.means @ moves)[:, None] / 2 * steps * normals
            covers = f"{len(offsets)} places on each vertex's normal"
            stages.append(Stage.of(f"surface {number + 1}", solution, covers))
        return vertices, stages

    def boundary_strengths(self, template: Template, data: DataTerm, vertices: Floats) -> Floats:
        """Return how clearly, from 0 to 1, each vertex's structure ends around it."""
        strides = template.edge_lengths[:, None] * template.normals(vertices)
        return np.clip(template.means @ self._gains(template, data, vertices, strides, 0)[:, 0], 0, 1)

    def _gains(
        self, template: Template, data: DataTerm, vertices: Floats, strides: Floats, reach: int
    ) -> Floats:
        """Return how well the boundary would lie at each whole stride, up to `reach`, from each vertex."""
        depths = np.arange(-reach - len(self.taps), reach + len(self.taps), dtype=np.float32) + 0.5
        points = vertices.astype(np.float32)[:, None] + depths[:, None] * strides.astype(np.float32)[:, None]
        taps = np.append(self.taps[::-1], np.negative(self.taps)) / 2
        turns = np.column_stack([np.pad(taps, (place, 2 * reach - place)) for place in range(2 * reach + 1)])
        swept = (depths[:, None] < np.arange(-reach, reach + 1)) * 1.0 - (depths[:, None] < 0)
        weights = turns + data.pressure * self.swept_weight * swept
        return data.inside(template, np.arange(len(vertices)), points) @ weights
