"""The Markov random field on the control points: what its dense and sparse label sets share."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medmrf.mrf.energy import Energy
from medmrf.mrf.grids import Lattice
from medmrf.mrf.pairwise import Springs
from medmrf.mrf.solution import Solution
from medmrf.registration.fields.spline import Penalty, Spline, by_node, cell_centres
from medmrf.registration.levels.records import LevelRecord
from medmrf.runtime.arrays import Floats


@dataclass(frozen=True)
class DiscreteSettings:
    """Lengths are in voxels of the level, and costs in units of a wrong label's typical cost."""

    dense_levels: int = 2  # a third would double the time and change no result; 0 skips the stage
    cell: int = 4  # between control points
    reach: int = 3  # of the displacement labels
    reach_deviations: float = 2.0  # after the first level they reach at most this many of its deviations
    sweeps: int = 2  # of TRW-S: more lower the energy a little, but not the error
    temperature: float = 0.1  # min-marginals this far above a point's least are e times less likely
    strain_costs: tuple[float, float] = (0.045, 0.15)  # of a strain of 1: robust, and quadratic
    wide_disagreement: float = 1.1  # between the directions, past which two volumes get a wide search
    wide_reach: int = 7  # a longer one gains under a point of Dice, and takes three times as long
    wide_cell: int = 6
    most_wide_points: int = 10  # along an average axis, which bounds the memory
    wide_temperature: float = 0.04  # among so many labels, poor ones would add up to a pull
    arms: tuple[float, ...] = (1.4, 0.8, 0.4)  # the length of an average star's arms in each sparse cycle
    arm_shares: tuple[float, ...] = (-1, -0.4, 0.4, 1)  # where the labels lie along each arm
    arm_range: float = 2.0  # no arm differs from the average by more than this factor
    passes: int = 3  # of FastPD over the labels: later ones change almost nothing


def level_record(solution: Solution, energy: Energy, spacing_mm: float) -> LevelRecord:
    return LevelRecord(
        f"{solution.method}, {spacing_mm:.3g} apart",
        spacing_mm,
        len(energy.label_counts),
        float(energy.label_counts.mean()),
        solution.energy,
        solution.lower_bound,
        tuple(solution.energy_curve.tolist()),
        tuple(solution.bound_curve.tolist()),
    )


class Search(NamedTuple):
    """What the discrete levels found."""

    spline: Spline
    covariance: Floats  # of its control points, in square working voxels
    first: Spline  # after the coarsest level
    disagreement: Floats  # between the two directions at each control point, in working voxels
    typical_disagreement: float = 0.0  # its mean, in voxels of the last level
    records: tuple[LevelRecord, ...] = ()

    def covariance_at(self, spline: Spline) -> Floats:
        """Interpolate the covariances at another spline's control points."""
        source, ndim = self.spline, len(spline.counts)
        places = [
            np.clip(cell_centres(count, spline.spacing), *cell_centres(own, source.spacing)[[0, -1]])
            for count, own in zip(spline.counts, source.counts, strict=True)
        ]
        channels = self.covariance.reshape(-1, ndim**2).T.reshape(-1, *source.counts)
        return by_node(source.evaluate(channels, places)).reshape(-1, ndim, ndim)


def springs(spline: Spline, factor: int, penalty: Penalty, settings: DiscreteSettings) -> Springs:
    """Charge for the whole deformation, not only for the step. Labels are in voxels of the level."""
    edges = Lattice(spline.counts).edges
    so_far = by_node(spline.displacements) / factor
    power = 1 if penalty.is_robust else 2
    stiffness = penalty.weight * settings.strain_costs[power - 1] * (factor / spline.spacing) ** power
    return Springs(edges, stiffness, rest=so_far[edges[:, 0]] - so_far[edges[:, 1]], power=power)


def stepped(spline: Spline, steps: Floats) -> Spline:
    """Compose: first part the images by `steps` (nodes, D), half each way, and then deform as before."""
    so_far = by_node(spline.displacements)
    ahead, behind = spline.between_nodes(so_far, steps / 2), spline.between_nodes(so_far, -steps / 2)
    whole = spline.between_nodes(steps + (ahead + behind) / 2, (behind - ahead) / 4)
    return spline.moved(whole.T.reshape(spline.displacements.shape))
