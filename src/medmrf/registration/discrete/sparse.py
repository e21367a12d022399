"""A level with sparse labels: a star of small steps at each control point, solved by FastPD.

Each point's star is shaped by the covariance of its min-marginals (Glocker et al., CVPR 2008), so it
searches far along an edge and finely across it. The stars shrink from cycle to cycle, which gives
sub-voxel results with no derivative.
"""

from collections.abc import Iterator

import numpy as np

from medmrf.imaging.similarities.metrics import Metric
from medmrf.mrf.domains import LabelPoints
from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Solution
from medmrf.registration.discrete.cost_volume import cost_unit, node_costs
from medmrf.registration.discrete.lattice import springs
from medmrf.registration.fields.folding import unfolded
from medmrf.registration.fields.spline import Spline
from medmrf.registration.pyramid import Level
from medmrf.runtime.arrays import Floats
from medmrf.solvers.graphcut.fastpd import FastPD
from medmrf.solvers.solve import solve

# The length of an average star's arms in each cycle, in voxels of the level.
ARM_VOXELS = (1.4, 0.8, 0.4)
# Where the labels lie along each arm.
ARM_SHARES = (-1, -0.4, 0.4, 1)
# No arm is shorter or longer than the average by more than this factor.
ARM_RANGE = 2.0
# Later passes over the labels change almost nothing.
PASSES = 3


def refine_sparse(
    level: Level, spline: Spline, metric: Metric, covariance: Floats, power: int, smoothness: float
) -> Iterator[tuple[Spline, Solution, Energy]]:
    """Yield the spline after each cycle, with the field that was solved for it."""
    ndim, cell = level.fixed.ndim, spline.spacing // level.factor
    star = np.vstack([np.zeros(ndim), *(share * np.eye(ndim) for share in ARM_SHARES)])
    stars = np.einsum("nij,lj->nli", star_shapes(covariance), star)
    measure = metric.search(level.fixed, level.warp(spline), level.weights(spline))
    unit = None
    for arm in ARM_VOXELS:
        # Label l of every point is priced by one warp: the one in which all points take their label l.
        trials = [_moved(spline, level.factor * arm * steps) for steps in stars.swapaxes(0, 1)]
        cell_costs = [measure.cell_costs(measure.describe(level.warp(trial)), cell) for trial in trials]
        costs = node_costs(np.stack(cell_costs), spline)
        unit = unit or cost_unit(costs)
        pairwise = springs(spline, level.factor, power, smoothness)
        energy = Energy(costs / unit, pairwise, domain=LabelPoints(arm * stars))
        # Label 0 stands still. The last cycle's duals save nothing, since every label has a new meaning.
        solution = solve(energy, FastPD(PASSES), start=np.zeros(len(stars), np.int32))
        steps = level.factor * arm * stars[np.arange(len(stars)), solution.labels]
        spline = unfolded(_moved(spline, steps), level.places)
        yield spline, solution, energy


def star_shapes(covariance: Floats) -> Floats:
    """Return the symmetric roots of the covariances, in units of the typical deviation."""
    variances, directions = np.linalg.eigh(covariance)
    deviations = np.sqrt(np.maximum(variances, 1e-6))
    lengths = np.clip(deviations / np.median(deviations), 1 / ARM_RANGE, ARM_RANGE)
    return np.einsum("nik,nk,njk->nij", directions, lengths, directions)


def _moved(spline: Spline, steps: Floats) -> Spline:
    return spline.moved(spline.displacements + steps.T.reshape(spline.displacements.shape))
