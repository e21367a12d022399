"""Telling the edge of a small field of view from the outline of a body.

A cone-beam CT's cylinder, a tilted slab and a skull-stripped brain all end in a constant ground, as a body
in air does. The other image tells them apart, once the two are aligned by their insides alone.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

import numpy as np

from medmrf.imaging.filters import dilated
from medmrf.imaging.image import apply_affine
from medmrf.registration.levels.masks import seen_part, within
from medmrf.registration.levels.pyramid import Pair, Pyramid, Side
from medmrf.registration.linear.alignment import Alignment, agreement_of
from medmrf.registration.linear.block_matching import LinearSettings
from medmrf.runtime.arrays import Floats


def align_what_is_seen(
    pair: Pair, align: Callable[[Pair], Alignment], settings: LinearSettings
) -> tuple[Pair, Alignment]:
    """Align a pair, and mask out each image's ground if the other shows tissue there."""
    alignment, factor, sides = align(pair), pair.fixed.coarsest, (pair.fixed, pair.moving)
    if not any(side.outline for side in sides):
        return pair, alignment

    def beyond(affine: Floats) -> list[float]:
        return [
            _share_beyond(sides[0], affine, factor),
            _share_beyond(sides[1], np.linalg.inv(affine), factor),
        ]

    # The first alignment may have shrunk the other body into the cut, or matched two frames.
    if (
        max(beyond(alignment.affine)) < settings.beyond_share
        and abs(np.linalg.slogdet(alignment.affine)[1]) < settings.usual_stretch * pair.fixed.grid.ndim
        and _inner_agreement(pair, alignment.affine) > settings.inner_agreement
    ):
        return pair, alignment
    masked = [_without_ground(side, pair.image_channels) for side in sides]
    trial = replace(pair, fixed=masked[0], moving=masked[1])
    scored = [(agreement_of(trial, each.affine, factor)[0], each) for each in (alignment, align(trial))]
    agreement, found = max(scored, key=itemgetter(0))
    was_misled = agreement > scored[0][0] + settings.inner_gain
    are_cut = [was_misled or agreement * share > settings.cut_evidence for share in beyond(found.affine)]
    fixed, moving = (masked[n] if is_cut else sides[n] for n, is_cut in enumerate(are_cut))
    return replace(pair, fixed=fixed, moving=moving), found if any(are_cut) else alignment


def _inner_agreement(pair: Pair, affine: Floats) -> float:
    """Return how well the edges agree well inside the fixed image's outline."""
    factor, outline = pair.fixed.coarsest, pair.fixed.outline
    is_inside = outline is None or ~dilated(Pyramid(outline.air[None].astype(np.float32))[factor][0] > 0.1, 1)
    return agreement_of(pair, affine, factor, is_inside)[0]


def _without_ground(side: Side, image_channels: int) -> Side:
    """Mask out what was taken for air, unless nothing would be left to match."""
    if side.outline is None:
        return side
    images, labels = np.split(side.voxels[1], [image_channels])
    seen = seen_part(images.sum(axis=0), side.outline.air)
    images, mask = within(seen, images, None if side.mask is None else side.mask[1][0])
    weights = None if mask is None else Pyramid(mask[None])
    return Side(side.grid, Pyramid(np.concatenate([images, labels])), weights, side.coarsest)


def _share_beyond(side: Side, to_other: Floats, step: int) -> float:
    """Return the volume of the other body that lies in an image's unmasked air, as a share of its own."""
    if (outline := side.outline) is None:
        return 0
    thinning = (slice(None, None, step),) * outline.air.ndim
    air, is_used = outline.air[thinning], side.mask is None or side.mask[1][0][thinning] > 0.5
    places = apply_affine(to_other, step * np.argwhere(air & is_used)) / 2
    is_inside = ((places >= 0) & (places <= np.subtract(outline.other_body.shape, 1))).all(axis=1)
    beyond = outline.other_body[*np.rint(places[is_inside]).astype(int).T]
    return int(beyond.sum()) / max(int((~air).sum()), 1)
