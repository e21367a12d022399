"""How far a fit can be believed. A closed gap proves the model's optimum, not that the outline is right."""

import numpy as np

from medmrf.runtime.arrays import Bools, Floats
from medmrf.segmentation.surfaces.evidence import probability
from medmrf.segmentation.surfaces.masks import Voxels
from medmrf.segmentation.surfaces.template import Template

# A structure is absent when the evidence shows less than this share of its smallest training volume.
ABSENT_SHARE = 0.1
# A volume this many times beyond the training range is odd.
VOLUME_FACTOR = 2.0
# Mask and evidence disagree below this Dice.
LEAST_AGREEMENT = 0.7
# Evidence below this is none, or a wide background would outweigh a small structure.
FAINT_LOG_ODDS = -4.0
# Control points whose edges cost this much on average are about three deviations from the usual shape.
MOST_STRAIN = 2.5


def absent_structures(voxels: Voxels, volume_ranges: Floats) -> Bools:
    seen = (voxels.enclosed & (voxels.log_odds > 0)).sum(axis=(1, 2, 3)) * voxels.grid.voxel_size
    return seen < ABSENT_SHARE * volume_ranges[:, 0]


def agreements(masks: Bools, voxels: Voxels) -> Floats:
    """Return the Dice that each mask can expect, if the log-odds are right."""
    shares = probability(voxels.log_odds) * (voxels.log_odds > FAINT_LOG_ODDS)
    totals = shares.sum(axis=(1, 2, 3)) + masks.sum(axis=(1, 2, 3))
    return 2 * (shares * masks).sum(axis=(1, 2, 3)) / np.maximum(totals, 1)


def review_reasons(
    template: Template,
    is_absent: Bools,
    agreement: Floats,
    volumes: Floats,
    volume_ranges: Floats,
    strains: Floats,
) -> tuple[str, ...]:
    if is_absent.all():
        return (f"the volume does not seem to show the organ: no sign of {', '.join(template.structures)}",)
    reasons = []
    for number, name in enumerate(template.structures):
        smallest, largest = volume_ranges[number]
        if is_absent[number]:
            reasons.append(f"{name} seems absent")
        elif agreement[number] < LEAST_AGREEMENT:
            reasons.append(f"the image gives weak support to the outline of {name}")
        elif not smallest / VOLUME_FACTOR <= volumes[number] <= largest * VOLUME_FACTOR:
            reasons.append(
                f"{name} measures {volumes[number] / 1000:.3g} ml, "
                f"but {smallest / 1000:.3g} to {largest / 1000:.3g} ml in the training cases"
            )
        elif strains[template.owners[template.controls] == number].mean() > MOST_STRAIN:
            reasons.append(f"the shape of {name} is unlike those of the training cases")
    return tuple(reasons)
