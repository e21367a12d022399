"""Keeping a spline from folding: check its Jacobian, and smooth it where that is too small."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from medmrf.imaging.filters import filter_axis
from medmrf.imaging.separable import apply_bands, band_of
from medmrf.registration.fields.jacobian import jacobian_determinants
from medmrf.registration.fields.spline import Spline
from medmrf.runtime.arrays import Floats

# The margin keeps the map one-to-one between the places checked, and its inverse well conditioned.
LEAST_VOLUME = 0.1
SMOOTHING_TAPS = (0.25, 0.5, 0.25)
# A fold that outlasts this many rounds of smoothing has a wider patch smoothed.
ROUNDS_A_WIDTH = 3


def unfolded(spline: Spline, places: Sequence[Floats]) -> Spline:
    """Return a spline that keeps volume on an evenly spaced lattice, and is unchanged far from any fold.

    This ends, because smoothing ever wider patches tends to a translation.
    """
    bands = [band_of(matrix) for matrix in spline.bases(places)]
    axes = np.diag([along[1] - along[0] if len(along) > 1 else 1.0 for along in places])
    rounds = 0
    while True:
        field = apply_bands(np.moveaxis(spline.displacements, 0, -1), bands)
        is_folded = jacobian_determinants(field, axes) < LEAST_VOLUME
        # Points beyond the grid move with the nearest face, so each face must not fold within its own plane.
        for axis, end in product(range(len(places)), (slice(0, 1), slice(-1, None))):
            face = (*(slice(None),) * axis, end)
            is_folded[face] |= jacobian_determinants(field[face], axes) < LEAST_VOLUME
        if not is_folded.any():
            return spline
        folds = np.unravel_index(np.flatnonzero(is_folded), is_folded.shape)
        nearest = [
            np.clip((along[found] + 0.5) // spline.spacing, 0, count - 1).astype(int)
            for along, found, count in zip(places, folds, spline.counts, strict=True)
        ]
        patch = np.zeros((1, *spline.counts), np.float32)
        patch[(0, *nearest)] = 1
        for _ in range(1 + rounds // ROUNDS_A_WIDTH):
            patch = np.minimum(_smoothed(patch) * 2 ** (len(places) + 1), 1)
        spline = spline.moved(
            spline.displacements + patch * (_smoothed(spline.displacements) - spline.displacements)
        )
        rounds += 1


def _smoothed(channels: Floats) -> Floats:
    for axis in range(1, channels.ndim):
        channels = filter_axis(channels, SMOOTHING_TAPS, axis)
    return channels
