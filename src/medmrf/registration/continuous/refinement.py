"""The continuous polish: gradient descent on the spline that the discrete levels found."""

import numpy as np

from medmrf.imaging.separable import apply_bands, band_of
from medmrf.imaging.similarities.measure import MakeSmoothMeasure
from medmrf.registration.continuous.descent import adam
from medmrf.registration.continuous.regularisation import Stiffness, roughness
from medmrf.registration.continuous.sampling import sample, used_spans
from medmrf.registration.fields.spline import Spline, transform_vectors
from medmrf.registration.pyramid import Level
from medmrf.runtime.arrays import Floats

# Linear interpolation knows the slope for about this far.
FIRST_STEP_VOXELS = 0.6


class Mismatch:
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
        cost, slopes = self.measure.cost_and_slopes(sample(self.level.moving, vectors, self.spans))
        vectors *= slopes
        to_displacements = spline.affine[:-1, :-1].T / self.level.moving_factor
        return cost, transform_vectors(to_displacements, apply_bands(vectors, self.gathering, 1))


def polish(
    level: Level, spline: Spline, measure: MakeSmoothMeasure, stiffness: Stiffness, evaluations: int
) -> Spline:
    mismatch = Mismatch(level, spline, measure)
    voxels_a_node = (spline.spacing / level.factor) ** level.fixed.ndim

    def objective(displacements: Floats) -> tuple[float, Floats]:
        cost, gradient = mismatch(spline.moved(displacements))
        penalty, penalty_gradient = roughness(displacements, spline.spacing, level.factor, stiffness)
        return cost / voxels_a_node + penalty, gradient / np.float32(voxels_a_node) + penalty_gradient

    return spline.moved(adam(objective, spline.displacements, evaluations, FIRST_STEP_VOXELS * level.factor))
