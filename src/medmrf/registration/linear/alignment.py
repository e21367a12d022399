"""Rigid and affine alignment: a few starts, each refined by matching blocks, and the best one polished."""

import math
from itertools import combinations

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.imaging.similarities.measure import MakeSmoothMeasure
from medmrf.imaging.similarities.metrics import Metric
from medmrf.registration.continuous.descent import bfgs
from medmrf.registration.continuous.refinement import FIRST_STEP_VOXELS, Mismatch
from medmrf.registration.discrete.cost_volume import belief_of, cube_of_shifts, shifted_costs
from medmrf.registration.fields.spline import Spline
from medmrf.registration.linear.initial_alignment import Placer, edge_agreement
from medmrf.registration.pyramid import Level, Side
from medmrf.runtime.arrays import Floats

# At the coarsest level this gives about eight blocks a side, which may move by a tenth of the image.
BLOCK_VOXELS = 4
BLOCK_REACH_VOXELS = 3
# In cost units. Shifts that cost this much more than a block's best still count as possible.
BLOCK_TEMPERATURE = 0.1
# No block is trusted to better than this variance, in square voxels.
LEAST_VARIANCE = 0.25
REWEIGHTINGS = 4
MOST_ROUNDS = 6
# Rounds of matching end once no corner of the image moves by more than this many voxels.
SETTLED_VOXELS = 0.5
# Holds still what the images leave open, such as the tilt of a thin slab; a share of the mean stiffness.
DAMPING = 0.01
POLISH_EVALUATIONS = 12
# Matching blocks recovers about half this angle.
TURN_DEGREES = 30
# A placement that scores this is not doubted, and a rival to the headers must beat them by this factor.
CONVINCING_SCORE = 0.65
RIVAL_MARGIN = 1.1


class Motions:
    """Small rigid or affine motions of the fixed working grid. A unit of each moves it about a voxel."""

    def __init__(self, grid: Grid, is_rigid: bool) -> None:
        ndim, axes = grid.ndim, grid.affine[:-1, :-1]
        self.centre = (np.array(grid.shape) - 1) / 2
        radii = np.array(grid.shape) / math.sqrt(12)
        if is_rigid:
            # Turns are taken in the world, because the working grid of a tilted scan is sheared.
            linear = [np.linalg.inv(axes) @ turn @ axes for turn in _turns(ndim)]
        else:
            linear = list(np.eye(ndim**2).reshape(-1, ndim, ndim))
        self.generators = np.zeros((len(linear) + ndim, ndim, ndim + 1))
        self.generators[: len(linear), :, :-1] = np.array(linear) / np.linalg.norm(radii) * math.sqrt(ndim)
        self.generators[len(linear) :, :, -1] = np.eye(ndim)

    def velocities(self, spline: Spline) -> Floats:
        """Return how each motion moves each control point: (motions, D, nodes)."""
        points = spline.nodes().reshape(len(self.centre), -1) - self.centre[:, None]
        return np.einsum("mij,jn->min", self.generators[..., :-1], points) + self.generators[..., -1:]

    def matrix(self, amounts: Floats) -> Floats:
        """Return a finite motion. The Cayley transform keeps turns rigid, and does not mirror."""
        velocity = np.einsum("m,mij->ij", amounts, self.generators)
        half = velocity[:, :-1] / 2 / max(1.0, np.linalg.norm(velocity[:, :-1], 2))
        identity, matrix = np.eye(len(half)), np.eye(len(half) + 1)
        matrix[:-1, :-1] = np.linalg.solve(identity - half, identity + half)
        matrix[:-1, -1] = self.centre + velocity[:, -1] - matrix[:-1, :-1] @ self.centre
        return matrix


def find_pose(fixed: Side, moving: Side, metric: Metric, headers: Floats, is_rigid: bool) -> Floats:
    """Return a coarse alignment from the fixed working grid to the moving one."""
    factor = min(fixed.coarsest, moving.coarsest)
    starts = _starts(fixed, moving, headers, is_rigid)
    if len(starts) == 1:
        return match_blocks(fixed, moving, metric, starts[0], is_rigid, factor)
    best, best_score = headers, -math.inf
    for start in starts:
        affine = match_blocks(fixed, moving, metric, start, is_rigid, factor)
        spline = Spline.of_affine(affine, fixed.grid.shape, max(fixed.grid.shape))
        agreement, overlap = edge_agreement(Level(fixed, moving, factor, affine), spline)
        if (score := max(agreement, 0) * overlap**0.25) > RIVAL_MARGIN * best_score:
            best, best_score = affine, score
    return best


def match_blocks(
    fixed: Side, moving: Side, metric: Metric, affine: Floats, is_rigid: bool, factor: int
) -> Floats:
    """Refine an alignment, first rigidly, by fitting it to the best shifts of blocks."""
    level, corners = Level(fixed, moving, factor, affine), fixed.grid.corners()
    for motions in [Motions(fixed.grid, rigid) for rigid in ([True] if is_rigid else [True, False])]:
        for _ in range(MOST_ROUNDS):
            spline = Spline.of_affine(affine, fixed.grid.shape, BLOCK_VOXELS * factor)
            costs = shifted_costs(level, spline, metric, BLOCK_REACH_VOXELS)
            motion = motions.matrix(factor * _robust_fit(costs, motions.velocities(spline)))
            affine = affine @ motion
            if np.abs(apply_affine(motion, corners) - corners).max() < SETTLED_VOXELS * factor:
                break
    return affine


def polish_pose(
    fixed: Side, moving: Side, measure: MakeSmoothMeasure, affine: Floats, is_rigid: bool, factor: int
) -> Floats:
    """Refine an alignment to a fraction of a voxel, by gradient descent."""
    motions = Motions(fixed.grid, is_rigid)
    spline = Spline.of_affine(affine, fixed.grid.shape, -(-max(fixed.grid.shape) // 2))
    mismatch = Mismatch(Level(fixed, moving, factor, affine), spline, measure)
    velocities = motions.velocities(spline).reshape(len(motions.generators), -1)

    def objective(amounts: Floats) -> tuple[float, Floats]:
        displacements = np.einsum("m,mv->v", amounts, velocities).reshape(spline.displacements.shape)
        cost, gradient = mismatch(spline.moved(displacements))
        return cost, np.einsum("mv,v->m", velocities, gradient.ravel())

    start = np.zeros(len(velocities))
    return affine @ motions.matrix(bfgs(objective, start, POLISH_EVALUATIONS, FIRST_STEP_VOXELS * factor))


def _starts(fixed: Side, moving: Side, headers: Floats, is_rigid: bool) -> list[Floats]:
    """Return the starts worth refining, the most trusted first."""
    placer, linear, axes = Placer(fixed, moving), headers[:-1, :-1], fixed.grid.affine[:-1, :-1]
    placed, score = placer.place(linear)
    centre = (np.array(fixed.grid.shape) - 1) / 2
    apart = np.abs(apply_affine(np.linalg.inv(placed) @ headers, centre) - centre).max()
    starts = [headers] if apart < BLOCK_REACH_VOXELS * placer.factor else [headers, placed]
    sizes = [linear]
    if not (is_rigid or (fixed.grid.has_spacing and moving.grid.has_spacing)):
        # A pixel has no size, but two pictures are likely to frame the same anatomy.
        framing = math.prod(moving.grid.shape) / math.prod(fixed.grid.shape) / abs(np.linalg.det(linear))
        if not math.isclose(framing, 1, rel_tol=0.2):
            sizes.append(linear * framing ** (1 / len(linear)))
            placed, framed_score = placer.place(sizes[-1])
            starts.append(placed)
            sizes = sizes[::-1] if framed_score > score else sizes
            score = max(score, framed_score)
    if score < CONVINCING_SCORE:
        turned = [sizes[0] @ np.linalg.inv(axes) @ turn @ axes for turn in _trial_turns(len(linear))]
        placed, turned_score = max(map(placer.place, turned), key=lambda found: found[1])
        if turned_score > score:
            starts.append(placed)
    return starts


def _turns(ndim: int) -> list[Floats]:
    """Return the generator of the rotations in each plane."""
    units = np.eye(ndim)
    return [np.outer(a, b) - np.outer(b, a) for a, b in combinations(units, 2)]


def _trial_turns(ndim: int) -> list[Floats]:
    """Return rotations all the way round in each plane."""
    angles = np.radians(range(TURN_DEGREES, 360, TURN_DEGREES))
    return [
        np.eye(ndim) + math.sin(angle) * turn + (1 - math.cos(angle)) * turn @ turn
        for turn in _turns(ndim)
        for angle in angles
    ]


def _robust_fit(costs: Floats, velocities: Floats) -> Floats:
    """Return the amounts of the motions that best explain the blocks' shifts.

    A block counts only along directions in which it is surer than a block that shows nothing.
    """
    ndim = velocities.shape[1]
    shifts = cube_of_shifts(BLOCK_REACH_VOXELS, ndim).astype(float)
    belief = belief_of(costs, shifts, BLOCK_TEMPERATURE)
    variances, directions = np.linalg.eigh(belief.covariance)
    roots = np.sqrt(np.maximum(1 / (variances + LEAST_VARIANCE) - 1 / shifts.var(), 0))
    whitening = directions * roots[:, None, :]
    design = np.einsum("nik,min->mnk", whitening, velocities)
    wanted = np.einsum("nik,ni->nk", whitening, belief.mean)
    trust = np.ones((len(wanted), 1))
    for _ in range(REWEIGHTINGS):
        stiffness = np.einsum("ank,bnk->ab", design * trust, design)
        stiffness += (DAMPING * stiffness.diagonal().mean() + 1e-9) * np.eye(len(stiffness))
        amounts = np.linalg.solve(stiffness, np.einsum("mnk,nk->m", design, wanted * trust))
        misfits = ((np.einsum("m,mnk->nk", amounts, design) - wanted) ** 2).sum(axis=1, keepdims=True)
        trust = 1 / (1 + misfits)
    return amounts
