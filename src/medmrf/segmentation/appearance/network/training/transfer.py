"""Transfer learning: a network's first weights, from one that was trained before."""

import math
from collections.abc import Sequence

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.segmentation.appearance.network.appearance import NetworkAppearance
from medmrf.segmentation.appearance.network.architecture import Architecture
from medmrf.segmentation.appearance.network.unet import initial_weights


def transferred_weights(
    architecture: Architecture,
    regions: Sequence[str],
    seed: int,
    earlier: NetworkAppearance,
    known: Sequence[str],
) -> dict[str, Floats]:
    """Copy the layers that fit and the outputs for the regions `known` to `earlier`, and draw the rest."""
    weights, old = initial_weights(architecture, np.random.default_rng(seed)), earlier.weights
    for layer in architecture.convolutions().keys() & old.keys() - {"regions"}:
        if old[layer].shape == weights[layer].shape:
            weights |= {name: old[name].copy() for name in (layer, f"{layer}.bias")}
    finest = [(one.blocks[0], one.widths[0]) for one in (architecture, earlier.architecture)]
    if finest[0] == finest[1]:
        members = np.arange(math.prod(architecture.blocks[0]))
        for region in set(regions) & set(known):
            own, theirs = (members * len(names) + names.index(region) for names in (regions, known))
            for name in ("regions", "regions.bias"):
                weights[name][..., own] = old[name][..., theirs]
    return weights
