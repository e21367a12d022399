"""Spatial augmentation: a training patch in another pose, with an elastic deformation."""

import math
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.imaging.sampling import Field, lattice_of, locate_row, row_buffers
from medmrf.imaging.sampling import sample as sample_rows
from medmrf.imaging.separable import Band, as_volume, band_of
from medmrf.imaging.splines import cubic_basis, cubic_weight
from medmrf.runtime.arrays import Array, Bools, Floats, Ints
from medmrf.runtime.kernels import finite_kernel, kernel, shared_formula
from medmrf.segmentation.appearance.network.training.losses import UNKNOWN, WHOLE
from medmrf.segmentation.appearance.samples import IGNORED_CODE, VALUE_STEP, TrainingSample
from medmrf.shapes.boxes import THICK_SLICE_RATIO

KNOTS = 6  # along each axis, of the cubic B-spline that bends a patch
ON_A_SLICE = np.float32(1e-3)


@dataclass(frozen=True)
class SpatialAugmentation:
    """Standard deviations of the random changes. Lengths are shares of the patch's side."""

    rotation_radians: float = 0.14
    in_plane_rotation_radians: float = 0.45  # of thick slices
    log_scale: float = 0.13
    log_stretch: float = 0.06
    shift: float = 0.07
    elastic: float = 0.03
    # Each patch scales them all by a factor in this range, so that near-true poses stay common.
    strengths: tuple[float, float] = (0.3, 1.4)
    # Some patches come from anywhere in the image, so that the network learns what else is not the organ.
    background_share: float = 0.1
    wrong_scale_share: float = 0.25  # as the search over scales will show them
    stays_inside: bool = False  # of the image, as far as it can
    mirror_axes: tuple[int, ...] = ()
    turns_freely: bool = False  # in the plane of the last two axes

    def of_small_patches(self, is_everywhere: bool) -> "SpatialAugmentation":
        """A tile may meet a structure anywhere, and without boxes most tiles meet none."""
        background = 0.33 if is_everywhere else self.background_share
        return replace(
            self, shift=0.2, in_plane_rotation_radians=0.2, background_share=background, stays_inside=True
        )


@shared_formula
def _among_knots(position: Floats, size: int) -> Floats:
    return 1 + np.minimum(np.maximum(position / max(size - 1, 1), 0), 1) * (KNOTS - 3)


@cache
def spline_bands(shape: tuple[int, ...]) -> list[Band]:
    """Return what spreads values at the knots along each axis of a patch."""
    return [band_of(cubic_basis(_among_knots(np.arange(size), size), KNOTS)) for size in shape]


class Warp:
    """A patch of a sample. Its index x lies at `to_world` of x plus the spline of `bends` (*knots, D)."""

    def __init__(
        self, sample: TrainingSample, shape: tuple[int, ...], to_world: Floats, bends: Floats
    ) -> None:
        self._sample, self._shape, self._to_world, self._bends = sample, shape, to_world, bends
        self._field = Field.of_spline(bends.transpose(-1, *range(len(shape))), spline_bands(shape))

    def voxels(self) -> Floats:
        """Return the values, (channels, *shape)."""
        voxels = sample_rows(self._sample.voxels(), self._matrix_for(self._sample.grid), self._field)
        return np.multiply(voxels, VALUE_STEP, out=voxels)

    def add_coverage(self, slots: Ints, targets: Array) -> None:
        """Add to flat `targets` each region's share of each voxel, whose regions start at its slot."""
        sample = self._sample
        lattice = lattice_of(self._matrix_for(sample.label_grid), self._field)
        labels = as_volume(sample.labels()), sample.owners, len(sample.is_labelled)
        _warp_labels(*labels, lattice, slots.reshape(-1, self._shape[-1]), targets)

    def landmarks(self) -> Floats:
        """Return their indices."""
        points = apply_affine(np.linalg.inv(self._to_world), self._sample.landmarks)
        _unbend(points, self._bends.reshape(-1, len(self._shape)), np.array(self._shape))
        return points

    def _matrix_for(self, grid: Grid) -> Floats:
        to_index = (grid.inverse_affine @ self._to_world)[:-1]
        return np.concatenate([to_index[:, :-1], to_index], axis=1)


def random_warp(
    sample: TrainingSample,
    shape: tuple[int, ...],
    spacing: Floats,
    settings: SpatialAugmentation,
    random: np.random.Generator,
) -> Warp:
    ndim, size, (frame, _, _, centres, other_scales) = len(shape), np.array(shape), sample.framing
    strength = random.uniform(*settings.strengths)
    # Interpolating across thick slices would blend different anatomy, so they move only within their plane.
    is_free = spacing < THICK_SLICE_RATIO * spacing.min()
    linear = _random_linear(is_free, strength, settings, random) * (spacing / spacing[:, None])
    if random.random() < settings.wrong_scale_share:
        linear *= math.exp(random.uniform(math.log(other_scales[0]), math.log(other_scales[1])))
    if random.random() < settings.background_share or not centres:
        centre: Floats = random.random(ndim) * frame.shape
    else:
        points = centres[int(random.integers(len(centres)))]
        centre = frame.to_index(points[random.integers(len(points))])
        centre += size * random.normal(0, strength * settings.shift, ndim)
    if settings.stays_inside:
        inset = np.minimum(0.4 * size, np.array(frame.shape) / 2)
        centre = np.clip(centre, inset, frame.shape - inset)
    shift, to_frame = centre - linear @ (size - 1) / 2, np.eye(ndim + 1)
    to_frame[:-1, :-1], to_frame[:-1, -1] = linear, np.where(is_free, shift, shift.round())
    bends = random.normal(0, strength * settings.elastic, (*(KNOTS,) * ndim, ndim)) * (size * is_free)
    return Warp(sample, shape, frame.affine @ to_frame, bends)


def _random_linear(
    is_free: Bools, strength: float, settings: SpatialAugmentation, random: np.random.Generator
) -> Floats:
    """Draw a rotation and a stretch that leave the other axes alone, and any mirrors."""
    ndim, axes = len(is_free), np.flatnonzero(is_free).tolist()
    turn = settings.rotation_radians if len(axes) == ndim else settings.in_plane_rotation_radians
    half_angles, skew = random.normal(0, strength * turn / 2, (ndim, ndim)), np.zeros((ndim, ndim))
    if settings.turns_freely and is_free[-2:].all():
        half_angles[-2, -1] = math.tan(random.uniform(-1, 1) * math.pi / 4)
    for plane in combinations(axes, 2):
        skew[plane], skew[plane[::-1]] = half_angles[plane], -half_angles[plane]
    square = skew @ skew
    rotation = np.eye(ndim) + (skew + square) * (4 / (2 - square.trace()))  # Cayley's
    logs = random.normal(settings.log_scale * random.normal(), settings.log_stretch, ndim)
    scales = np.exp(strength * logs * is_free)
    for axis in sorted(settings.mirror_axes):
        scales[axis] *= 2 * random.integers(2) - 1
    return rotation * scales


@kernel
def _unbend(points: Floats, bends: Floats, shape: Ints) -> None:
    """Move points to where the bends take them from, by iterating, which converges since they are gentle."""
    weights, goal = np.empty(len(bends)), np.empty(len(shape))
    for point in points:
        for axis in range(len(shape)):
            goal[axis] = point[axis]
        for _ in range(4):
            weights[0], count = 1.0, 1
            for axis in range(len(shape) - 1, -1, -1):
                place = _among_knots(point[axis], shape[axis])
                for knot in range(KNOTS - 1, -1, -1):
                    weight = cubic_weight(place - knot)
                    for i in range(count):
                        weights[knot * count + i] = weights[i] * weight
                count *= KNOTS
            for axis in range(len(shape)):
                bend = 0.0
                for i in range(count):
                    bend += weights[i] * bends[i, axis]
                point[axis] = goal[axis] - bend


@finite_kernel
def _warp_labels(
    volume: Array, owners: Ints, regions: int, lattice: Any, slots: Ints, targets: Array
) -> None:
    """Interpolate each region's mask linearly. Most cells hold one code, and need no weights."""
    (depth, height, width), length, one = volume.shape, slots.shape[1], np.float32(1)
    plane, line = np.uint64(height * width * (depth > 1)), np.uint64(width * (height > 1))
    (places, cells), codes, step = row_buffers(length), volume.reshape(-1), np.uint64(width > 1)
    for row in range(len(slots)):
        locate_row(lattice, row, np.intp(0), length, volume.shape, places, cells)
        for i in range(length):
            # Thick slices are met only to within rounding.
            down, over, along = places[3, i], places[4, i], places[5, i]
            first = np.uint64(cells[i]) + plane * np.uint64(down > one - ON_A_SLICE)
            last = np.uint64(cells[i]) + plane * np.uint64(down > ON_A_SLICE)
            code, differences = codes[first], 0
            for at in (first, first + line, last, last + line):
                differences |= (codes[at] ^ code) | (codes[at + step] ^ code)
            if not differences | code:
                continue
            for corner in range(8 if differences else 1):
                z, y, x = corner >> 2, corner >> 1 & 1, corner & 1
                share = (
                    (down if z else one - down) * (over if y else one - over) * (along if x else one - along)
                )
                code = codes[(last if z else first) + np.uint64(y) * line + np.uint64(x) * step]
                if code == IGNORED_CODE:
                    for region in range(regions):
                        targets[slots[row, i] + region] = UNKNOWN
                    break
                added = np.uint8(share * WHOLE + 0.5 if differences else WHOLE)
                for owner in range(owners.shape[1]):
                    region = owners[code, owner]
                    if region >= 0:
                        targets[slots[row, i] + region] += added
