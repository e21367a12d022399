"""Which measure prices each channel in a continuous descent, and how much it counts."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from medmrf.imaging.similarities.correlation import LocalCorrelation
from medmrf.imaging.similarities.differences import SquaredDifference, StandardisedDifference
from medmrf.imaging.similarities.measure import MakeSmoothMeasure
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.pyramid import Level, Pair
from medmrf.runtime.arrays import Bools, Floats


@dataclass(frozen=True)
class TermSettings:
    """Pairs of values are for one modality and for two, where contrast is inverted in some places only."""

    mixed_shares: tuple[float, float] = (0.1, 0.2)  # of the correlation that has the minority's sign
    section_shares: tuple[float, float] = (0.04, 0.07)  # of the same, from one section to two
    chance_shift: int = 7  # voxels, by which an image is moved to see what chance alone gives that sign
    overlaps: tuple[float, float] = (0.09, 0.01)  # of correlation windows: few should span two kinds of edge
    ultrasound_overlap: float = 0.25  # wide windows average speckle away
    epsilon: float = 0.01  # variance that counts as none, in squares of the typical local deviation
    # Wide windows that heed only clear edges reach further. They serve signed correlation at all levels but
    # the last, and there too if slices are so thick that a narrow window would lie between two.
    wide_overlap: float = 0.25
    wide_epsilons: tuple[float, float] = (0.1, 0.5)  # the second for stained sections
    thick_slices: float = 3  # in working voxels
    two_bodies: tuple[float, float] = (0.9, 1.1)  # the search's two directions' disagreement, from one to two
    # Between two bodies many windows start in the wrong organ, and the values lead them to the right one.
    value_weight: float = 0.45
    noise: float = 1.5  # a window counts as far as its variance exceeds this many times the noise
    label_weight: float = 1.0  # of guiding labels, against the images
    point_weights: tuple[float, float] = (60, 200)  # the pixels, or voxels, that a guiding point counts as


class Term(NamedTuple):
    channel: int
    make: MakeSmoothMeasure
    weight: float


class Terms(NamedTuple):
    measures: list[Term]
    coarse: list[Term]  # for all levels but the last
    mixed: float  # how far the images count as two modalities, from 0 to 1
    two_bodies: float  # likewise
    far: float  # the same in volumes only: in pictures, a window that ignores the sign matches by chance
    sections: float  # how far they count as differently stained sections
    are_thick: Bools  # the working axes that run across thick slices


def terms_for(
    pair: Pair, spline: Spline, measure: MakeSmoothMeasure, settings: TermSettings, disagreement: float = 0.0
) -> Terms:
    """Judge each channel's contrast where the images are aligned by `spline`, and choose its measure."""
    # At coarse levels the body's outline hides what is inside it.
    level = Level(pair, max(1, pair.fixed.coarsest // 4), spline.affine)
    (fixed, moving), weights, count = level.warp(spline), level.weights(spline), pair.image_channels
    two_bodies = 0.0 if pair.is_ultrasound else float(np.interp(disagreement, settings.two_bodies, (0, 1)))
    far, measures, coarse, mixes, sections = two_bodies * (weights.ndim == 3), [], [], [], []
    are_thick = np.greater(pair.slice_voxels, settings.thick_slices)
    for channel, (one, other) in enumerate(zip(fixed[:count], moving[:count], strict=True)):
        sign, mixed, section = _contrast(one, other, weights, _may_be_stained(pair), settings)
        mixes.append(mixed)
        sections.append(section)
        is_signed = max(mixed, far) < 0.5 or pair.is_ultrasound
        overlap = settings.ultrasound_overlap if pair.is_ultrasound else settings.overlaps[not is_signed]
        narrow = wide = measure
        if measure is LocalCorrelation:
            narrow = wide = partial(
                LocalCorrelation, sign=sign * is_signed, overlap=overlap, noise=settings.epsilon
            )
            if is_signed and not pair.is_ultrasound:
                noise = settings.wide_epsilons[section > 0]
                wide = partial(narrow, overlap=settings.wide_overlap, noise=noise)
            # Misaligned CTs may look like two modalities, but their values tell better.
            if weight := far * settings.value_weight * (1 if pair.is_one_scale else 1 - mixed):
                coarse.append(Term(channel, StandardisedDifference, weight / count))
        measures.append(Term(channel, wide if are_thick.any() or section else narrow, 1 / count))
        coarse.append(Term(channel, wide, 1 / count))
    labels = [
        Term(channel, SquaredDifference, settings.label_weight / pair.label_channels)
        for channel in range(count, len(fixed))
    ]
    return Terms(
        [*measures, *labels],
        [*coarse, *labels],
        float(np.mean(mixes)),
        two_bodies,
        far,
        float(np.mean(sections)),
        are_thick,
    )


def are_sections(pair: Pair, spline: Spline, settings: TermSettings) -> bool:
    return _may_be_stained(pair) and terms_for(pair, spline, LocalCorrelation, settings).sections > 0.5


def _may_be_stained(pair: Pair) -> bool:
    return pair.fixed.grid.ndim == 2 and pair.image_channels > 1


def _contrast(
    one: Floats, other: Floats, weights: Floats, may_be_stained: bool, settings: TermSettings
) -> tuple[int, float, float]:
    """Return a channel's prevailing sign, and how far it counts as two modalities, or else as sections."""
    correlation = LocalCorrelation(one, other, weights)
    like, opposite = correlation.squares_by_sign(other)
    sign, minority = 1 if like >= opposite else -1, min(like, opposite)
    share = minority / (like + opposite or 1)
    if may_be_stained and (section := float(np.interp(share, settings.section_shares, (0, 1)))):
        # Stains only darken, but neighbouring sections hold other cells, which match either way by chance.
        by_chance = correlation.squares_by_sign(np.roll(other, settings.chance_shift, (0, 1)))
        if minority < np.mean(by_chance):
            return sign, 0.0, section
    return sign, float(np.interp(share, settings.mixed_shares, (0, 1))), 0.0
