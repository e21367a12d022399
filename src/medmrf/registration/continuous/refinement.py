"""Continuous refinement: gradient descent on the spline that the discrete levels found."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from medmrf.imaging.separable import apply_bands, band_of
from medmrf.imaging.similarities.correlation import LocalCorrelation
from medmrf.imaging.similarities.measure import MakeSmoothMeasure
from medmrf.registration.continuous.descent import adam
from medmrf.registration.continuous.regularisation import Stiffness, roughness
from medmrf.registration.fields.spline import Penalty, Spline, transform_vectors
from medmrf.registration.levels.pyramid import Level, Side
from medmrf.registration.levels.sampling import sample, used_spans
from medmrf.runtime.arrays import Floats


@dataclass(frozen=True)
class RefinementSettings:
    """Pairs of values are for one modality and for two, where a match of one small window means less."""

    mixed_shares: tuple[float, float] = (0.1, 0.2)  # of the correlation that has the minority's sign
    stretch: tuple[float, float] = (0.1, 0.02)  # regularisation weight of first differences
    bend: tuple[float, float] = (0.03, 0.8)  # and of second differences
    picture_spacings: tuple[int, int] = (5, 10)  # working voxels between control points
    volume_spacings: tuple[int, int] = (3, 10)
    fewest_points: int = 10  # control points along an axis of a small image
    evaluations: tuple[int, int] = (20, 15)  # at coarse levels and the last: twice as many gain under 0.02 mm
    first_step: float = 0.6  # voxels of the level: linear interpolation knows the gradient for about this far


class Dissimilarity:
    """The images' cost as a function of the coefficients of splines like `spline`, with its gradient."""

    def __init__(self, level: Level, spline: Spline, measure: MakeSmoothMeasure) -> None:
        self.level = level
        weights = level.weights(spline)
        self.measure = measure(level.fixed, level.warp(spline), weights)
        self.spans = used_spans(weights > 0)
        bases = spline.bases(level.places)
        self.spreading = [band_of(matrix) for matrix in bases]
        self.gathering = [band_of(matrix.T) for matrix in bases]

    def __call__(self, spline: Spline) -> tuple[float, Floats]:
        vectors = apply_bands(self.level.targets(spline), self.spreading, 1)
        cost, gradient = self.measure.cost_and_gradient(sample(self.level.moving, vectors, self.spans))
        vectors *= gradient
        to_displacements = spline.affine[:-1, :-1].T / self.level.moving_factor
        return cost, transform_vectors(to_displacements, apply_bands(vectors, self.gathering, 1))


def refine(
    fixed: Side,
    moving: Side,
    spline: Spline,
    measure: MakeSmoothMeasure,
    penalty: Penalty,
    settings: RefinementSettings,
) -> tuple[Spline, float]:
    """Descend from coarse to fine. Also returns how far the images count as two modalities, from 0 to 1."""
    # At coarse levels the body's outline hides what is inside it.
    level = Level(fixed, moving, max(1, fixed.coarsest // 4), spline.affine)
    warped = level.warp(spline)
    inverted = LocalCorrelation(level.fixed, warped, level.weights(spline)).inverted_share(warped)
    mixed = float(np.interp(min(inverted, 1 - inverted), settings.mixed_shares, (0, 1)))
    if measure is LocalCorrelation and mixed < 0.5:
        measure = partial(LocalCorrelation, sign=1 if inverted < 0.5 else -1)
    fine, wide = settings.picture_spacings if fixed.grid.ndim == 2 else settings.volume_spacings
    spacing = round(fine + mixed * max(0, min(wide, int(fixed.side / settings.fewest_points)) - fine))
    stretch, bend = (
        penalty.weight * a ** (1 - mixed) * b**mixed for a, b in (settings.stretch, settings.bend)
    )
    stiffness = Stiffness(stretch, bend, penalty.is_robust)
    for factor in fixed.factors()[fixed.coarsest > 1 :]:
        level, spline = (
            Level(fixed, moving, factor, spline.affine),
            spline.respaced(fixed.grid.shape, max(spacing, 2 * factor)),
        )
        spline = _descend(level, spline, measure, stiffness, settings)
    return spline, mixed


def _descend(
    level: Level,
    spline: Spline,
    measure: MakeSmoothMeasure,
    stiffness: Stiffness,
    settings: RefinementSettings,
) -> Spline:
    dissimilarity = Dissimilarity(level, spline, measure)
    voxels_a_node = (spline.spacing / level.factor) ** level.fixed.ndim

    def objective(displacements: Floats) -> tuple[float, Floats]:
        cost, gradient = dissimilarity(spline.moved(displacements))
        penalty, penalty_gradient = roughness(displacements, spline.spacing, level.factor, stiffness)
        return cost / voxels_a_node + penalty, gradient / np.float32(voxels_a_node) + penalty_gradient

    evaluations = settings.evaluations[level.factor == 1]
    return spline.moved(
        adam(objective, spline.displacements, evaluations, settings.first_step * level.factor)
    )
