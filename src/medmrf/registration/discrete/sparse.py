"""A level with sparse labels: a star of small steps at each control point, solved by FastPD.

Each point's star is shaped by the covariance of its min-marginals (Glocker et al., CVPR 2008), so it
searches far along an edge and finely across it. The stars shrink from cycle to cycle, which gives
sub-voxel results with no derivative.
"""

from collections.abc import Sequence

import numpy as np

from medmrf.imaging.similarities.metrics import Metric
from medmrf.mrf.domains import LabelPoints
from medmrf.mrf.energy import Energy
from medmrf.registration.discrete.cost_volume import node_costs, search_measures, unaries
from medmrf.registration.discrete.lattice import DiscreteSettings, Search, level_record, springs
from medmrf.registration.fields.folding import unfolded
from medmrf.registration.fields.spline import Penalty, Spline
from medmrf.registration.levels.pyramid import Level, Pair
from medmrf.registration.levels.records import LevelRecord
from medmrf.runtime.arrays import Floats
from medmrf.solvers.graphcut.fastpd import FastPD
from medmrf.solvers.solve import solve


def refine_sparse(
    pair: Pair, search: Search, metric: Metric, penalty: Penalty, settings: DiscreteSettings
) -> tuple[Spline, tuple[LevelRecord, ...]]:
    """Go on from the dense levels down to single voxels. Returns the spline, and all levels' records."""
    fixed = pair.fixed
    ndim, spline, records = fixed.grid.ndim, search.spline, search.records
    star = np.vstack([np.zeros(ndim), *(share * np.eye(ndim) for share in settings.arm_shares)])
    for factor in fixed.factors()[max(len(records) - 1, 0) :]:
        level = Level(pair, factor, spline.affine)
        units: Sequence[np.float32] = ()
        spline = spline.respaced(fixed.grid.shape, settings.cell * factor)
        stars = np.einsum("nij,lj->nli", _star_shapes(search.covariance_at(spline), settings.arm_range), star)
        measures = search_measures(level, metric, *level.warp(spline), level.weights(spline))
        for arm in settings.arms:
            # Label l of every point is priced by one warp: the one in which all points take their label l.
            cells = []
            for steps in stars.swapaxes(0, 1):
                warped = zip(measures, *level.warp(_moved(spline, factor * arm * steps)), strict=True)
                cells.append(
                    [each.with_fixed(a).cell_costs(each.describe(b), settings.cell) for each, a, b in warped]
                )
            channels = [node_costs(np.stack(each), spline) for each in zip(*cells, strict=True)]
            costs, units = unaries(channels, level, spline, arm * stars, units)
            energy = Energy(
                costs, springs(spline, factor, penalty, settings), domain=LabelPoints(arm * stars)
            )
            # Label 0 stands still. The last cycle's duals save nothing, since every label has a new meaning.
            solution = solve(energy, FastPD(settings.passes), start=np.zeros(len(stars), np.int32))
            steps = factor * arm * stars[np.arange(len(stars)), solution.labels]
            spline = unfolded(_moved(spline, steps), level.places)
            records += (level_record(solution, energy, float(spline.spacing * fixed.grid.spacing[0])),)
    return spline, records


def _star_shapes(covariance: Floats, arm_range: float) -> Floats:
    """Return the symmetric roots of the covariances, in units of the typical deviation."""
    variances, directions = np.linalg.eigh(covariance)
    deviations = np.sqrt(np.maximum(variances, 1e-6))
    lengths = np.clip(deviations / np.median(deviations), 1 / arm_range, arm_range)
    return np.einsum("nik,nk,njk->nij", directions, lengths, directions)


def _moved(spline: Spline, steps: Floats) -> Spline:
    return spline.moved(spline.displacements + steps.T.reshape(spline.displacements.shape))
