"""Rigid and affine alignment: a few starts, each refined by matching blocks, and the best by descent."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from medmrf.imaging.image import apply_affine
from medmrf.imaging.similarities.metrics import Metric
from medmrf.registration.continuous.descent import bfgs
from medmrf.registration.continuous.dissimilarity import Dissimilarity
from medmrf.registration.continuous.terms import Term, TermSettings, terms_for
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.pyramid import Level, Pair
from medmrf.registration.linear.block_matching import Generators, LinearSettings, match_blocks, plausible
from medmrf.registration.linear.initial_alignment import edge_agreement, other_starts, through_points
from medmrf.runtime.arrays import Bools, Floats


class Alignment(NamedTuple):
    affine: Floats  # from the fixed working grid to the moving one
    rival: float = 0.0  # the score of the best start that ended elsewhere, as a share of the winner's
    mirrored: float = 0.0  # the same for a mirror image, which is never chosen


def align(
    pair: Pair,
    given: Floats,
    metric: Metric,
    kind: str,
    trusts_start: bool,
    settings: LinearSettings,
    data: TermSettings,
) -> Alignment:
    """Find the linear map. The `given` one, from the headers or the user, is always a candidate."""
    is_rigid, factors, count = kind == "rigid", pair.fixed.factors(), pair.image_channels
    if pair.is_ultrasound:
        # It shows the same body as the other scan, and too little of it at the coarsest level.
        is_rigid = pair.fixed.grid.has_spacing and pair.moving.grid.has_spacing
        factors, settings = factors[len(factors) > 1 :], replace(settings, block=2 * settings.block)
    if (guided := through_points(pair, is_rigid)) is not None:
        affine, rival, mirrored = guided, 0.0, 0.0
    else:
        others, mirrored = ([], 0.0) if trusts_start else other_starts(pair, given, is_rigid, settings)
        starts = [(given, 1.0), *others]
        affine, rival = _best_of(
            pair, starts, metric, is_rigid, min(factors[0], pair.moving.coarsest), settings
        )
    # The deformable stage needs only a rough alignment.
    for factor in factors[: 1 if kind == "deformable" else None]:
        if metric.refinement:
            spline = Spline.of_affine(affine, pair.fixed.grid.shape, -(-max(pair.fixed.grid.shape) // 2))
            # Until the images are aligned, the sign of their contrast cannot be judged.
            measures = [Term(each, metric.refinement, 1 / count) for each in range(count)]
            if factor < pair.fixed.coarsest or pair.is_ultrasound or pair.label_channels:
                measures = terms_for(pair, spline, metric.refinement, data).measures
            affine = _descend(pair, spline, measures, is_rigid, factor, settings, data)
        elif factor < factors[0]:
            affine = match_blocks(pair, metric, affine, is_rigid, factor, settings)
    if not is_rigid and guided is None:
        affine = plausible(pair, affine, given, settings)
        if kind == "deformable" and pair.fixed.grid.ndim == 3 and not trusts_start:
            affine = _without_idle_stretch(pair, affine, settings)
    return Alignment(affine, rival, mirrored)


def _without_idle_stretch(pair: Pair, affine: Floats, settings: LinearSettings) -> Floats:
    """Take back most of the stretch along each axis where the edges agree poorly, and hardly ask for it.

    A trunk is nearly a tube, so a fit to its outline makes a stout person tall as well.
    """
    fixed, moving, factor = pair.fixed.grid, pair.moving.grid, pair.fixed.coarsest
    stretches = np.linalg.norm((moving.affine @ affine)[:-1, :-1], axis=0) / fixed.spacing
    middles = [(np.array(grid.shape) - 1) / 2 for grid in (fixed, moving)]
    centre = (middles[0] + apply_affine(np.linalg.inv(affine), middles[1])) / 2
    is_large = np.abs(np.log(stretches)) > settings.usual_stretch
    for axis in np.flatnonzero(is_large & fixed.has_spacing & moving.has_spacing):
        undoing = np.eye(len(affine))
        undoing[axis, axis] = stretches[axis] ** -settings.undone_share
        undoing[axis, -1] = centre[axis] * (1 - undoing[axis, axis])
        before, after = (agreement_of(pair, each, factor)[0] for each in (affine, affine @ undoing))
        if before < settings.convincing_score and after > settings.idle_agreement * before:
            affine = affine @ undoing
    return affine


def _best_of(
    pair: Pair,
    starts: list[tuple[Floats, float]],
    metric: Metric,
    is_rigid: bool,
    factor: int,
    settings: LinearSettings,
) -> tuple[Floats, float]:
    """Refine each start, and choose by their scores less their margins. The first is the incumbent."""
    found = [match_blocks(pair, metric, start, is_rigid, factor, settings) for start, _ in starts]
    agreements, overlaps = np.array([agreement_of(pair, affine, factor) for affine in found]).T
    # Where nothing matches well, the best of many starts is only the luckiest, above all in a small overlap.
    is_credible = agreements > np.where(
        overlaps < overlaps[0] / 2, settings.convincing_score, settings.credible
    )
    is_credible |= overlaps[0] < overlaps / 2
    is_credible[0] = True
    scores = np.maximum(agreements, 1e-3) * overlaps**settings.overlap_power
    best = int(np.argmax(scores * is_credible / [margin for _, margin in starts]))
    corners, back = pair.fixed.grid.corners(), np.linalg.inv(found[best])
    are_apart = [
        np.abs(apply_affine(back @ each, corners) - corners).mean() > settings.reach * factor
        for each in found
    ]
    return found[best], float(scores.max(where=are_apart, initial=0) / max(scores[best], 1e-9))


def agreement_of(
    pair: Pair, affine: Floats, factor: int, is_used: Bools | bool = True
) -> tuple[float, float]:
    """Return how well the edges agree, and the mean share of each image that overlaps the other."""
    grid = pair.fixed.grid
    agreement, voxels = edge_agreement(
        pair, Spline.of_affine(affine, grid.shape, max(grid.shape)), factor, is_used
    )
    return agreement, voxels * factor**grid.ndim * math.sqrt(
        abs(np.linalg.det(affine)) / pair.fixed.size / pair.moving.size
    )


def _descend(
    pair: Pair,
    spline: Spline,
    measures: list[Term],
    is_rigid: bool,
    factor: int,
    settings: LinearSettings,
    data: TermSettings,
) -> Floats:
    """Refine an alignment to a fraction of a voxel. A linear halfway field is a Cayley transform."""
    generators, level = Generators(pair.fixed.grid, is_rigid), Level(pair, factor, spline.affine)
    data_term = Dissimilarity(
        level,
        spline,
        measures,
        data,
        settings.offsets,
    )
    velocities = generators.velocities(spline).reshape(len(generators.basis), -1)

    def objective(amounts: Floats) -> tuple[float, Floats]:
        displacements = np.einsum("m,mv->v", amounts, velocities).reshape(spline.displacements.shape)
        costs, gradients = zip(*(data_term(displacements) for _ in settings.offsets), strict=True)
        return sum(costs), np.einsum("mv,v->m", velocities, np.sum(gradients, axis=0).ravel())

    return spline.affine @ generators.matrix(
        bfgs(objective, np.zeros(len(velocities)), settings.evaluations, settings.first_step * factor)
    )
