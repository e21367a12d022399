"""Rigid and affine alignment: a few starts, each refined by matching blocks."""

import math

import numpy as np

from medmrf.imaging.image import apply_affine
from medmrf.imaging.similarities.measure import MakeSmoothMeasure
from medmrf.imaging.similarities.metrics import Metric
from medmrf.registration.continuous.descent import bfgs
from medmrf.registration.continuous.refinement import Dissimilarity
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.pyramid import Level, Side
from medmrf.registration.linear.block_matching import (
    Generators,
    LinearSettings,
    match_blocks,
    rotation_generators,
)
from medmrf.registration.linear.initial_alignment import TranslationSearch, edge_agreement
from medmrf.runtime.arrays import Floats


def align(
    fixed: Side,
    moving: Side,
    affine: Floats,
    metric: Metric,
    kind: str,
    trusts_start: bool,
    settings: LinearSettings,
) -> Floats:
    """Return the map from the fixed working grid to the moving one."""
    is_rigid, factor = (
        kind == "rigid",
        fixed.coarsest if trusts_start else min(fixed.coarsest, moving.coarsest),
    )
    best_score = -math.inf
    for start in [affine] if trusts_start else _starts(fixed, moving, affine, is_rigid, settings):
        found = match_blocks(fixed, moving, metric, start, is_rigid, factor, settings)
        spline = Spline.of_affine(found, fixed.grid.shape, max(fixed.grid.shape))
        agreement, overlap = edge_agreement(Level(fixed, moving, factor, found), spline)
        if (score := max(agreement, 0) * overlap**0.25) > settings.rival_margin * best_score:
            affine, best_score = found, score
    # The deformable stage needs only a rough alignment.
    for factor in fixed.factors()[: 1 if kind == "deformable" else None]:
        if metric.refinement:
            affine = _refine(fixed, moving, metric.refinement, affine, is_rigid, factor, settings)
        elif factor < fixed.coarsest:
            affine = match_blocks(fixed, moving, metric, affine, is_rigid, factor, settings)
    return affine


def _refine(
    fixed: Side,
    moving: Side,
    measure: MakeSmoothMeasure,
    affine: Floats,
    is_rigid: bool,
    factor: int,
    settings: LinearSettings,
) -> Floats:
    """Refine an alignment to a fraction of a voxel, by gradient descent."""
    generators = Generators(fixed.grid, is_rigid)
    spline = Spline.of_affine(affine, fixed.grid.shape, -(-max(fixed.grid.shape) // 2))
    dissimilarity = Dissimilarity(Level(fixed, moving, factor, affine), spline, measure)
    velocities = generators.velocities(spline).reshape(len(generators.basis), -1)

    def objective(amounts: Floats) -> tuple[float, Floats]:
        displacements = np.einsum("m,mv->v", amounts, velocities).reshape(spline.displacements.shape)
        cost, gradient = dissimilarity(spline.moved(displacements))
        return cost, np.einsum("mv,v->m", velocities, gradient.ravel())

    start = np.zeros(len(velocities))
    return affine @ generators.matrix(
        bfgs(objective, start, settings.evaluations, settings.first_step * factor)
    )


def _starts(
    fixed: Side, moving: Side, headers: Floats, is_rigid: bool, settings: LinearSettings
) -> list[Floats]:
    """Return the starts worth refining, the most trusted first."""
    search, linear, axes = TranslationSearch(fixed, moving), headers[:-1, :-1], fixed.grid.affine[:-1, :-1]
    placed, score = search.place(linear)
    centre = (np.array(fixed.grid.shape) - 1) / 2
    apart = np.abs(apply_affine(np.linalg.inv(placed) @ headers, centre) - centre).max()
    starts = [headers] if apart < settings.reach * search.factor else [headers, placed]
    sizes = [linear]
    if not (is_rigid or (fixed.grid.has_spacing and moving.grid.has_spacing)):
        # A pixel has no size, but two pictures are likely to frame the same anatomy.
        framing = math.prod(moving.grid.shape) / math.prod(fixed.grid.shape) / abs(np.linalg.det(linear))
        if not math.isclose(framing, 1, rel_tol=0.2):
            sizes.append(linear * framing ** (1 / len(linear)))
            placed, framed_score = search.place(sizes[-1])
            starts.append(placed)
            sizes = sizes[::-1] if framed_score > score else sizes
            score = max(score, framed_score)
    if score < settings.convincing_score:
        turned = [
            sizes[0] @ np.linalg.inv(axes) @ turn @ axes
            for turn in _trial_turns(len(linear), settings.turn_degrees)
        ]
        placed, turned_score = max(map(search.place, turned), key=lambda found: found[1])
        if turned_score > score:
            starts.append(placed)
    return starts


def _trial_turns(ndim: int, degrees: int) -> list[Floats]:
    """Return rotations all the way round in each plane."""
    angles = np.radians(range(degrees, 360, degrees))
    return [
        np.eye(ndim) + math.sin(angle) * turn + (1 - math.cos(angle)) * turn @ turn
        for turn in rotation_generators(ndim)
        for angle in angles
    ]
