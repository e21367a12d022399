"""Telling the edge of a small field of view from the outline of a body.

A cone-beam CT's cylinder, a tilted slab and a skull-stripped brain all end in a constant ground, as a body
in air does. The other image tells them apart, once the two are aligned by their insides alone.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

import numpy as np

from medmrf.imaging.image import apply_affine
from medmrf.registration.levels.masks import inpainted, seen_part
from medmrf.registration.levels.pyramid import Outline, Pair, Pyramid, Side
from medmrf.registration.linear.alignment import Alignment, agreement_of
from medmrf.registration.linear.block_matching import LinearSettings
from medmrf.runtime.arrays import Floats


def align_what_is_seen(
    pair: Pair, align: Callable[[Pair], Alignment], settings: LinearSettings
) -> tuple[Pair, Alignment]:
    """Align a pair, and mask out the smaller body's ground if the other image shows tissue there."""
    alignment, factor = align(pair), pair.fixed.coarsest
    outlined = [(side, side.outline) for side in (pair.fixed, pair.moving) if side.outline]
    if not outlined:
        return pair, alignment
    side, outline = min(outlined, key=lambda each: (~each[1].air).sum() * each[0].grid.voxel_size)

    def beyond(affine: Floats) -> float:
        return _share_beyond(side, outline, affine if side is pair.fixed else np.linalg.inv(affine), factor)

    # The first alignment may have shrunk the other body into the cut, or matched nothing.
    is_whole = (
        beyond(alignment.affine) < settings.beyond_share
        and abs(np.linalg.slogdet(alignment.affine)[1]) < settings.usual_stretch * side.grid.ndim
        and agreement_of(pair, alignment.affine, factor)[0] > settings.whole_agreement
    )
    if is_whole or (masked := _without_ground(side, outline, pair.image_channels)) is None:
        return pair, alignment
    trial = replace(pair, fixed=masked) if side is pair.fixed else replace(pair, moving=masked)
    scored = [(agreement_of(trial, each.affine, factor)[0], each) for each in (alignment, align(trial))]
    agreement, found = max(scored, key=itemgetter(0))
    is_cut = agreement * beyond(found.affine) > settings.cut_evidence
    return (trial, found) if is_cut else (pair, alignment)


def _without_ground(side: Side, outline: Outline, image_channels: int) -> Side | None:
    images, labels = np.split(side.voxels[1], [image_channels])
    if (seen := seen_part(images.sum(axis=0), outline.air)) is None:
        return None
    mask = seen.astype(np.float32) if side.mask is None else side.mask[1][0] * seen
    if not mask.any():
        return None
    voxels = np.concatenate([inpainted(images * mask, mask), labels])
    return Side(side.grid, Pyramid(voxels), Pyramid(mask[None]), side.coarsest)


def _share_beyond(side: Side, outline: Outline, to_other: Floats, step: int) -> float:
    """Return the volume of the other body that lies in an image's unmasked air, as a share of its own."""
    thinning = (slice(None, None, step),) * outline.air.ndim
    air, is_used = outline.air[thinning], side.mask is None or side.mask[1][0][thinning] > 0.5
    places = apply_affine(to_other, step * np.argwhere(air & is_used)) / 2
    is_inside = ((places >= 0) & (places <= np.subtract(outline.other_body.shape, 1))).all(axis=1)
    beyond = outline.other_body[*np.rint(places[is_inside]).astype(int).T]
    return int(beyond.sum()) / max(int((~air).sum()), 1)
