"""The Markov random field on the control points: what its dense and sparse label sets share."""

from dataclasses import dataclass

import numpy as np

from medmrf.imaging.resample import interpolate
from medmrf.mrf.grids import Lattice
from medmrf.mrf.pairwise import Springs
from medmrf.mrf.solution import Solution
from medmrf.registration.fields.spline import Spline, cell_centres
from medmrf.runtime.arrays import Array, Floats, Ints

# What a strain of 1 between two neighbours costs, in cost units, for each power of the strain.
STRAIN_COSTS = {1: 0.045, 2: 0.15}


@dataclass(frozen=True)
class LevelRecord:
    """One solved field. The bound holds for that field's own labels and costs."""

    name: str
    spacing_mm: float
    nodes: int
    mean_labels: float
    energy: float
    lower_bound: float
    energy_curve: tuple[float, ...]
    bound_curve: tuple[float, ...]

    @classmethod
    def of(cls, solution: Solution, spacing_mm: float, label_counts: Ints) -> "LevelRecord":
        return cls(
            f"{solution.method}, {spacing_mm:.3g} apart",
            spacing_mm,
            len(label_counts),
            float(label_counts.mean()),
            solution.energy,
            solution.lower_bound,
            tuple(solution.energy_curve.tolist()),
            tuple(solution.bound_curve.tolist()),
        )


def springs(spline: Spline, factor: int, power: int, smoothness: float) -> Springs:
    """Charge for the whole deformation, not only for the step. Labels are in voxels of the level."""
    edges = Lattice(spline.counts).edges
    so_far = by_node(spline.displacements) / factor
    stiffness = smoothness * STRAIN_COSTS[power] * (factor / spline.spacing) ** power
    return Springs(edges, stiffness, rest=so_far[edges[:, 0]] - so_far[edges[:, 1]], power=power)


def carried(values: Floats, source: Spline, target: Spline) -> Floats:
    """Interpolate values (nodes, ...) of one spline's control points at those of another."""
    places = [cell_centres(count, target.spacing) for count in target.counts]
    places = [
        np.clip(along, *cell_centres(count, source.spacing)[[0, -1]])
        for along, count in zip(places, source.counts, strict=True)
    ]
    channels = values.reshape(len(values), -1).T.reshape(-1, *source.counts)
    return by_node(source.evaluate(channels, places)).reshape(-1, *values.shape[1:])


def stepped(spline: Spline, steps: Floats) -> Spline:
    """Compose: first move the control points by `steps` (nodes, D), then deform as before."""
    arrivals = by_node(np.indices(spline.counts)) + steps / spline.spacing
    so_far = np.stack([interpolate(component, arrivals) for component in spline.displacements])
    return spline.moved((so_far + steps.T).reshape(spline.displacements.shape))


def by_node(vectors: Array) -> Floats:
    return vectors.reshape(len(vectors), -1).T
