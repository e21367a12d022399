"""Continuous refinement: gradient descent on the spline that the discrete levels found."""

from dataclasses import dataclass

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.registration.continuous.descent import adam
from medmrf.registration.continuous.dissimilarity import Dissimilarity
from medmrf.registration.continuous.regularisation import Stiffness, roughness
from medmrf.registration.continuous.terms import Terms, TermSettings
from medmrf.registration.fields.spline import Penalty, Spline
from medmrf.registration.levels.pyramid import Level, Pair
from medmrf.runtime.arrays import Floats

# Multiples of these, less their whole parts, fill a cube evenly (Roberts' R sequence).
EVEN_STEPS = 1.2207440846 ** -np.arange(1.0, 4)


@dataclass(frozen=True)
class RefinementSettings:
    """Triples are for a supple spline, for a firm one, and for ultrasound against another modality.

    One body in two modalities gets a firm spline, since a match of one small window means less there.
    """

    stretch: tuple[float, float, float] = (0.05, 0.01, 0.1)  # regularisation weight of first differences
    bend: tuple[float, float, float] = (0.03, 0.5, 3.0)  # and of second differences
    picture_spacings: tuple[int, int, int] = (5, 10, 32)  # working voxels between control points
    volume_spacings: tuple[int, int, int] = (3, 8, 16)
    fewest_points: int = 10  # control points along an axis of a small image
    # Penalties are quadratic up to these strains and linear beyond, so that organs can slide past each other.
    knees: tuple[float, float] = (0.03, 0.02)
    # Factors for a `Stiffness`. Thick slices show no sliding, and jumps between them are seldom real.
    between_slices: tuple[float, ...] = (0.4, 20, 1, 15)
    across_slices: float = 1.2  # the factor by which motion across them counts more, since it is seen least
    # Nor do stained sections slide, and their cells differ.
    between_sections: tuple[float, ...] = (7, 4, 10, 2)
    still_strain: float = 0.08  # where less has been found so far, the spline stiffens by the ratio squared
    most_stiffening: float = 3  # up to this factor
    strain_sigma: float = 4  # working voxels over which that strain is averaged
    evaluations: tuple[int, int, int] = (40, 16, 8)  # at coarse levels, the last, and that with thick slices
    first_steps: tuple[float, float] = (1.0, 0.7)  # at coarse levels and the last, in voxels of the level
    further: float = 0.5  # the share by which two bodies get more and longer steps at coarse levels
    least_volume: float = 0.3  # a cell that keeps less on the way to either image pays for the lack


def firmness_of(pair: Pair, terms: Terms) -> float:
    """Return 0 for a supple spline, 1 for a firm one and 2 for ultrasound, or a value between."""
    return 2 if pair.is_ultrasound else terms.mixed * (1 - terms.two_bodies)


def refine(
    pair: Pair,
    spline: Spline,
    terms: Terms,
    penalty: Penalty,
    settings: RefinementSettings,
    data: TermSettings,
) -> Spline:
    """Descend from the second coarsest level to single voxels."""
    fixed, ndim, firmness = pair.fixed, pair.fixed.grid.ndim, firmness_of(pair, terms)
    spacings = settings.picture_spacings if ndim == 2 else settings.volume_spacings
    widest = spacings[2] if pair.is_ultrasound else max(spacings[0], fixed.side // settings.fewest_points)
    spacing = round(min(np.interp(firmness, range(3), spacings), widest))
    # A scan whose voxels are larger along every axis has fewer samples, and its blur shifts its edges.
    coarseness = 1 if ndim == 2 or terms.are_thick.all() else max(min(pair.slice_voxels), 1)
    weight = penalty.weight * coarseness ** (2 * max(1 - firmness, 0))
    stretch, bend = (
        weight * float(np.exp(np.interp(firmness, range(3), np.log(each))))
        for each in (settings.stretch, settings.bend)
    )
    stiffness = Stiffness(stretch, bend, *settings.knees, settings.least_volume)
    stiffness = stiffness.times(np.power(settings.between_sections, terms.sections))
    if is_thick := bool(terms.are_thick.any()):
        across = tuple(np.where(terms.are_thick, settings.across_slices, 1.0).tolist())
        stiffness = stiffness.times(settings.between_slices)._replace(scales=across)
    stiffness = stiffness if penalty.is_robust else stiffness.quadratic()
    # At any one offset, interpolation averages noise more for some displacements, and so would pull to them.
    halves = np.outer(np.arange(1, max(settings.evaluations) // 2 + 1), EVEN_STEPS) % 1 * 2 - 1
    offsets = np.stack([halves, -halves], axis=1).reshape(-1, 3).tolist()
    further = 1 + terms.far * settings.further
    coarse = 2 * round(further * settings.evaluations[0] / 2), further * settings.first_steps[0]
    last = settings.evaluations[1 + is_thick], settings.first_steps[1]
    for factor in fixed.factors()[fixed.coarsest > 1 :]:
        level, spline = (
            Level(pair, factor, spline.affine),
            spline.respaced(fixed.grid.shape, max(spacing, 2 * factor)),
        )
        data_term = Dissimilarity(
            level, spline, terms.coarse if factor > 1 else terms.measures, data, offsets
        )
        spline = _descend(data_term, spline, stiffness, coarse if factor > 1 else last, settings)
    return spline


def _descend(
    data_term: Dissimilarity,
    spline: Spline,
    stiffness: Stiffness,
    steps: tuple[int, float],
    settings: RefinementSettings,
) -> Spline:
    factor = data_term.level.factor
    voxels_a_node = np.float32((spline.spacing / factor) ** len(spline.counts))
    # Empirical Bayes: where the coarser levels found no motion, the finer ones expect none.
    squares = smooth(np.square(spline.derivatives()).sum(axis=(0, 1)), settings.strain_sigma / spline.spacing)
    local = np.clip(settings.still_strain**2 / (squares + 1e-12), 1, settings.most_stiffening)

    def gradient_at(displacements: Floats) -> Floats:
        return (
            data_term(displacements)[1] / voxels_a_node
            + roughness(displacements, spline.spacing, factor, stiffness, local)[1]
        )

    return spline.moved(adam(gradient_at, spline.displacements, steps[0], steps[1] * factor / np.sqrt(local)))
