"""Fitting a rigid or affine map robustly to the best shifts of blocks."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.imaging.similarities.metrics import Metric
from medmrf.registration.discrete.cost_volume import belief_of, cube_of_shifts, shifted_costs
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.pyramid import Level, Pair
from medmrf.runtime.arrays import Floats


@dataclass(frozen=True)
class LinearSettings:
    """Lengths are in voxels of the level."""

    block: int = 4  # about eight blocks a side at the coarsest level
    reach: int = 3  # of their shifts: a tenth of the image
    temperature: float = 0.1  # in cost units: shifts this far above a block's best still count as possible
    least_variance: float = 0.25  # no block is trusted to better than this
    reweightings: int = 4  # of the robust fit
    most_rounds: int = 6  # of matching
    settled: float = 0.5  # they end once no corner of the image moves further
    damping: float = 0.01  # share of the mean stiffness that holds what the images leave open
    most_stretch: float = 1.3  # of one direction against the middle one
    most_scale: float = 2.0  # of the whole, where both images state their spacing
    usual_stretch: float = 0.12  # the logarithm of a stretch that is never doubted
    undone_share: float = 0.7  # of a larger one's logarithm, before a deformation,
    idle_agreement: float = 0.7  # if the edges keep this share of their agreement
    evaluations: int = 12  # of the continuous refinement
    first_step: float = 0.6  # of the same
    # Of its samples. The blurs of interpolating at these change in opposite ways, and so pull nowhere.
    offsets: tuple[tuple[float, ...], ...] = (-0.25,) * 3, (0.25,) * 3
    convincing_score: float = 0.65  # an alignment that scores this is not doubted
    scales: tuple[float, ...] = (0.8, 1.2, 1.45)  # tried otherwise, since bodies differ
    turn_degrees: tuple[float, float] = (20, 40)  # between trial rotations, in 2D and in 3D
    finalists: int = 8  # rotations that are scored again at twice the resolution
    turned_starts: int = 3  # of these, at most, are refined
    shifted_margin: float = 1.05  # the factor by which a shifted start must beat the headers
    turned_margin: float = 1.3  # and a rotated one
    credible: float = 0.25  # the least agreement of edges with which either can
    overlap_power: float = 0.75  # a start's score is its agreement times this power of its overlap
    beyond_share: float = 0.12  # of a body's volume: if the other has more beyond its outline, it may be cut
    inner_agreement: float = 0.35  # of the edges inside it: under this, it may be cut anyway
    inner_gain: float = 0.2  # if they agree this much better when aligned alone, the outlines were frames
    cut_evidence: float = 0.1  # that share times the insides' agreement: whole bodies had up to 0.07


class Generators:
    """Small rigid or affine motions of the fixed working grid. A unit of each moves it about a voxel."""

    def __init__(self, grid: Grid, is_rigid: bool) -> None:
        ndim, axes = grid.ndim, grid.affine[:-1, :-1]
        self.centre = (np.array(grid.shape) - 1) / 2
        radii = np.array(grid.shape) / math.sqrt(12)
        if is_rigid:
            # Turns are taken in the world, because the working grid of a tilted scan is sheared.
            linear = [np.linalg.inv(axes) @ turn @ axes for turn in rotation_generators(ndim)]
        else:
            linear = list(np.eye(ndim**2).reshape(-1, ndim, ndim))
        self.basis = np.zeros((len(linear) + ndim, ndim, ndim + 1))
        self.basis[: len(linear), :, :-1] = np.array(linear) / np.linalg.norm(radii) * math.sqrt(ndim)
        self.basis[len(linear) :, :, -1] = np.eye(ndim)

    def velocities(self, spline: Spline) -> Floats:
        """Return how each motion moves each control point: (motions, D, nodes)."""
        points = spline.nodes().reshape(len(self.centre), -1) - self.centre[:, None]
        return np.einsum("mij,jn->min", self.basis[..., :-1], points) + self.basis[..., -1:]

    def matrix(self, amounts: Floats) -> Floats:
        """Return a finite motion. The Cayley transform keeps turns rigid, and does not mirror."""
        velocity = np.einsum("m,mij->ij", amounts, self.basis)
        half = velocity[:, :-1] / 2 / max(1.0, np.linalg.norm(velocity[:, :-1], 2))
        identity, matrix = np.eye(len(half)), np.eye(len(half) + 1)
        matrix[:-1, :-1] = np.linalg.solve(identity - half, identity + half)
        matrix[:-1, -1] = self.centre + velocity[:, -1] - matrix[:-1, :-1] @ self.centre
        return matrix


def match_blocks(
    pair: Pair,
    metric: Metric,
    affine: Floats,
    is_rigid: bool,
    factor: int,
    settings: LinearSettings,
) -> Floats:
    """Refine an alignment, first rigidly, by fitting it to the best shifts of blocks."""
    fixed, corners, given = pair.fixed, pair.fixed.grid.corners(), affine
    for generators in [Generators(fixed.grid, rigid) for rigid in ([True] if is_rigid else [True, False])]:
        for _ in range(settings.most_rounds):
            spline = Spline.of_affine(affine, fixed.grid.shape, settings.block * factor)
            (costs,) = shifted_costs(Level(pair, factor, affine), spline, metric, settings.reach)
            motion = generators.matrix(factor * _robust_fit(costs, generators.velocities(spline), settings))
            affine = plausible(pair, affine @ motion, given, settings)
            if np.abs(apply_affine(motion, corners) - corners).max() < settings.settled * factor:
                break
    return affine


def plausible(pair: Pair, affine: Floats, given: Floats, settings: LinearSettings) -> Floats:
    """Return the nearest map that stretches no more than bodies differ, or than `given` does already."""
    world = pair.in_world(affine)
    left, stretches, right = np.linalg.svd(world[:-1, :-1])
    size, before = np.median(stretches), np.linalg.svd(pair.in_world(given)[:-1, :-1])[1]
    most = max(settings.most_stretch, before.max() / np.median(before), np.median(before) / before.min())
    allowed = np.clip(stretches / size, 1 / most, most)
    if pair.fixed.grid.has_spacing and pair.moving.grid.has_spacing:
        size = np.clip(
            size, min(1 / settings.most_scale, before.min()), max(settings.most_scale, before.max())
        )
    centre = pair.fixed.grid.to_world((np.array(pair.fixed.grid.shape) - 1) / 2)
    linear = left * (size * allowed) @ right
    world[:-1, -1] += (world[:-1, :-1] - linear) @ centre
    world[:-1, :-1] = linear
    return pair.in_voxels(world)


def rotation_generators(ndim: int) -> list[Floats]:
    """Return the generator of the rotations in each plane."""
    units = np.eye(ndim)
    return [np.outer(a, b) - np.outer(b, a) for a, b in combinations(units, 2)]


def _robust_fit(costs: Floats, velocities: Floats, settings: LinearSettings) -> Floats:
    """Return the amounts of the motions that best explain the blocks' shifts.

    A block counts only along directions in which it is surer than a block that shows nothing.
    """
    ndim = velocities.shape[1]
    shifts = cube_of_shifts(settings.reach, ndim).astype(float)
    belief = belief_of(costs, shifts, settings.temperature)
    variances, directions = np.linalg.eigh(belief.covariance)
    roots = np.sqrt(np.maximum(1 / (variances + settings.least_variance) - 1 / shifts.var(), 0))
    whitening = directions * roots[:, None, :]
    design = np.einsum("nik,min->mnk", whitening, velocities)
    wanted = np.einsum("nik,ni->nk", whitening, belief.mean)
    trust = np.ones((len(wanted), 1))
    for _ in range(settings.reweightings):
        stiffness = np.einsum("ank,bnk->ab", design * trust, design)
        stiffness += (settings.damping * stiffness.diagonal().mean() + 1e-9) * np.eye(len(stiffness))
        amounts = np.linalg.solve(stiffness, np.einsum("mnk,nk->m", design, wanted * trust))
        misfits = ((np.einsum("m,mnk->nk", amounts, design) - wanted) ** 2).sum(axis=1, keepdims=True)
        trust = 1 / (1 + misfits)
    return amounts
