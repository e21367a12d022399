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
LEAST_VOLUME = 0.2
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
        field *= np.float32(0.5)
        is_folded = np.zeros(field.shape[:-1], bool)
        # Mirrored axes give det(I − ∇field), for the half that leads to the fixed image.
        for steps in axes, -axes:
            is_folded |= jacobian_determinants(field, steps) < LEAST_VOLUME
            # Points beyond the grid move with the nearest face, so no face may fold within its own plane.
            for axis, end in product(range(len(places)), (slice(0, 1), slice(-1, None))):
                face = (*(slice(None),) * axis, end)
                is_folded[face] |= jacobian_determinants(field[face], steps) < LEAST_VOLUME
        if not is_folded.any():
            return spline
        folds = [along[found] for along, found in zip(places, np.nonzero(is_folded), strict=True)]
        spline = smoothed_near(spline, np.transpose(folds), rounds)
        rounds += 1


def smoothed_near(spline: Spline, folds: Floats, rounds: int) -> Spline:
    """Smooth a spline once around points (n, D), more widely if they have outlasted earlier `rounds`."""
    nearest = np.clip((folds + 0.5) // spline.spacing, 0, np.subtract(spline.counts, 1)).astype(int)
    patch = np.zeros((1, *spline.counts), np.float32)
    patch[(0, *nearest.T)] = 1
    for _ in range(1 + rounds // ROUNDS_A_WIDTH):
        patch = np.minimum(_smoothed(patch) * 2**patch.ndim, 1)
    return spline.moved(
        spline.displacements + patch * (_smoothed(spline.displacements) - spline.displacements)
    )


def _smoothed(channels: Floats) -> Floats:
    for axis in range(1, channels.ndim):
        channels = filter_axis(channels, SMOOTHING_TAPS, axis)
    return channels
