"""Random cubic B-splines over a patch, which bend it and bias its values."""

from typing import NamedTuple, Self

import numpy as np

from medmrf.imaging.separable import Band, band_of, mix_rows, mix_values
from medmrf.imaging.splines import cubic_basis, cubic_weight
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.kernels import kernel, shared_formula
from medmrf.runtime.simd import as_index
from medmrf.shapes.boxes import THICK_SLICE_RATIO

KNOTS = 6  # along each axis


class PatchLattice(NamedTuple):
    shape: Ints
    spacing: Floats  # in units of the finest
    is_free: Bools  # Interpolating across thick slices would blend different anatomy.
    # From the knots to the voxels. A picture has one knot and one voxel along the middle axis.
    first: Band
    middle: Band
    last: Band

    @classmethod
    def of(cls, shape: tuple[int, ...], spacing: Floats) -> Self:
        bands = [band_of(cubic_basis(_among_knots(np.arange(size), size), KNOTS)) for size in shape]
        middle, spacing = bands[1] if len(shape) == 3 else band_of(np.ones((1, 1))), spacing / spacing.min()
        return cls(np.array(shape), spacing, spacing < THICK_SLICE_RATIO, bands[0], middle, bands[-1])


@shared_formula
def _among_knots(position: Floats, size: int) -> Floats:
    return 1 + np.minimum(np.maximum(position / max(size - 1, 1), 0), 1) * (KNOTS - 3)


@kernel
def random_planes(
    patch: PatchLattice, deviations: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draw a spline for each deviation. Return the flat knots, and those spread along all axes but one."""
    middle, last = patch.middle, patch.last
    across, height, width = KNOTS ** (len(patch.shape) - 2), len(middle.starts), len(last.starts)
    knots, count = np.empty((len(deviations), KNOTS * across * KNOTS), np.float32), len(deviations) * KNOTS
    for spline, deviation in enumerate(deviations):
        for knot in range(knots.shape[1]):
            knots[spline, knot] = deviation * random.standard_normal()
    lines, planes = (
        np.empty((count * across, width, 1), np.float32),
        np.empty((count, height, width), np.float32),
    )
    mix_values(as_index(0), len(lines), knots.reshape(-1, KNOTS, 1), last.starts, last.weights, lines)
    mix_rows(
        as_index(0),
        count * height,
        lines.reshape(count, across, width),
        middle.starts,
        middle.weights,
        planes,
    )
    return knots, planes.reshape(-1, KNOTS, height, width)


@kernel
def spline_at(knots: Floats, shape: Ints, point: Floats, result: Floats) -> None:
    weights, count = np.ones(knots.shape[1]), 1
    for axis in range(len(shape) - 1, -1, -1):
        place = _among_knots(point[axis], shape[axis])
        for knot in range(KNOTS - 1, -1, -1):
            weight = cubic_weight(place - knot)
            for i in range(count):
                weights[knot * count + i] = weights[i] * weight
        count *= KNOTS
    for spline in range(len(knots)):
        total = 0.0
        for i in range(count):
            total += weights[i] * knots[spline, i]
        result[spline] = total
