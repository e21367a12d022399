"""Spatial augmentation: a training patch in another pose, with an elastic deformation."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.imaging.interpolation import cell_at
from medmrf.imaging.sampling import Field
from medmrf.imaging.sampling import sample as sample_rows
from medmrf.imaging.separable import Band, band_of
from medmrf.imaging.splines import cubic_basis
from medmrf.runtime.arrays import Array, Bools, Floats, Ints
from medmrf.runtime.kernels import finite_kernel, inline_kernel
from medmrf.segmentation.appearance.network.training.losses import UNKNOWN, WHOLE
from medmrf.segmentation.appearance.samples import IGNORED_CODE, VALUE_STEP, TrainingSample
from medmrf.shapes.boxes import THICK_SLICE_RATIO

KNOTS = 6  # along each axis, of the cubic B-spline that bends a patch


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


@cache
def _spline_basis(size: int) -> Floats:
    return _basis_at(np.arange(size, dtype=float), size).astype(np.float32)


@cache
def _spline_band(size: int) -> Band:
    return band_of(_spline_basis(size))


@cache
def _knot_places(shape: tuple[int, ...]) -> Floats:
    return (np.moveaxis(np.indices((KNOTS,) * len(shape)), 0, -1) - 1) / (KNOTS - 3) * np.subtract(shape, 1)


def _basis_at(positions: Floats, size: int | Ints) -> Floats:
    return cubic_basis(1 + np.clip(positions / np.maximum(size - 1, 1), 0, 1) * (KNOTS - 3), KNOTS)


def smooth_field(knots: Floats, shape: tuple[int, ...]) -> Floats:
    """Spread values at the knots, which are the last axes, over an array of `shape`."""
    field: Floats = knots.astype(np.float32).reshape(-1, KNOTS) @ _spline_basis(shape[-1]).T
    for axis in reversed(range(len(shape) - 1)):
        field = _spline_basis(shape[axis]) @ field.reshape(-1, KNOTS, math.prod(shape[axis + 1 :]))
    return field.reshape(*knots.shape[: -len(shape)], *shape)


class Warp(NamedTuple):
    """A patch of a sample. Its index x lies at `to_world` of x plus the spline of `bends`."""

    sample: TrainingSample
    shape: tuple[int, ...]
    to_world: Floats
    bends: Floats  # (*knots, D)

    def voxels(self) -> Floats:
        """Return the values, (channels, *shape)."""
        ndim, bands = len(self.shape), [_spline_band(size) for size in self.shape]
        field = Field.of_spline(self._knots_in(self.sample.grid), bands)
        voxels = sample_rows(self.sample.voxels(), np.eye(ndim, 2 * ndim + 1, ndim), field)
        return np.multiply(voxels, VALUE_STEP, out=voxels)

    def add_coverage(self, slots: Ints, targets: Array) -> None:
        """Add to flat `targets` each region's share of each voxel, whose regions start at its slot."""
        sample, grid = self.sample, self.sample.label_grid
        labels = sample.labels().reshape(-1), _as_volume(grid), sample.owners, len(sample.is_labelled)
        _warp_labels(
            *labels, smooth_field(self._knots_in(grid), self.shape).reshape(grid.ndim, -1), slots, targets
        )

    def landmarks(self) -> Floats:
        """Return their indices, by an iteration that converges because the bends are gentle."""
        points = targets = apply_affine(np.linalg.inv(self.to_world), self.sample.landmarks)
        for _ in range(4):
            weights, *others = _basis_at(points.T, np.array(self.shape)[:, None])
            for basis in others:
                weights = (weights[:, :, None] * basis[:, None]).reshape(len(points), -1)
            points = targets - weights @ self.bends.reshape(-1, len(self.shape))
        return points

    def _knots_in(self, grid: Grid) -> Floats:
        """Return the spline's coefficients (D, *knots), as indices of a grid."""
        to_index = np.linalg.inv(grid.affine) @ self.to_world
        return np.moveaxis(apply_affine(to_index, _knot_places(self.shape) + self.bends), -1, 0)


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
    to_frame = np.eye(ndim + 1)
    to_frame[:-1, :-1] = _random_linear(is_free, strength, settings, random) * spacing / spacing[:, None]
    if random.random() < settings.wrong_scale_share:
        to_frame[:-1, :-1] *= np.exp(random.uniform(*np.log(other_scales)))
    if random.random() < settings.background_share or not centres:
        centre: Floats = random.uniform(0, frame.shape)
    else:
        centre = frame.to_index(random.choice(centres[int(random.integers(len(centres)))]))
        centre += strength * settings.shift * size * random.normal(size=ndim)
    if settings.stays_inside:
        inset = np.minimum(0.4 * size, np.array(frame.shape) / 2)
        centre = np.clip(centre, inset, frame.shape - inset)
    shift = centre - to_frame[:-1, :-1] @ (size - 1) / 2
    to_frame[:-1, -1] = np.where(is_free, shift, shift.round())
    bends = random.normal(size=(*(KNOTS,) * ndim, ndim)) * strength * settings.elastic * size * is_free
    return Warp(sample, shape, frame.affine @ to_frame, bends)


def _random_linear(
    is_free: Bools, strength: float, settings: SpatialAugmentation, random: np.random.Generator
) -> Floats:
    """Draw a rotation and a stretch that leave the other axes alone, and any mirrors."""
    ndim = len(is_free)
    turn = settings.rotation_radians if is_free.all() else settings.in_plane_rotation_radians
    half_angles = (
        np.triu(random.normal(size=(ndim, ndim)), 1) * np.outer(is_free, is_free) * strength * turn / 2
    )
    if settings.turns_freely and is_free[-2:].all():
        half_angles[-2, -1] = math.tan(random.uniform(-1, 1) * math.pi / 4)
    skew = half_angles - half_angles.T
    rotation = np.linalg.solve(np.eye(ndim) - skew, np.eye(ndim) + skew)
    logs = settings.log_scale * random.normal() + settings.log_stretch * random.normal(size=ndim)
    signs = [random.choice([-1, 1]) if axis in settings.mirror_axes else 1 for axis in range(ndim)]
    return rotation * np.exp(strength * logs * is_free) * signs


def _as_volume(grid: Grid) -> tuple[int, ...]:
    return (1,) * (3 - grid.ndim) + grid.shape


@inline_kernel
def _cell_of(shape: tuple[int, int, int], indices: Floats, i: int) -> tuple:
    # Thick slices are met to within rounding, and one plane is half the work.
    z, nearest = indices[0, i], np.rint(indices[0, i])
    z = nearest if abs(z - nearest) < np.float32(1e-3) else z
    return cell_at(shape, z, indices[len(indices) - 2, i], indices[len(indices) - 1, i], 1)


@finite_kernel
def _warp_labels(
    codes: Array,
    shape: tuple[int, int, int],
    owners: Ints,
    regions: int,
    indices: Floats,
    slots: Ints,
    targets: Array,
) -> None:
    """Interpolate each region's mask linearly. Most cells hold one code, and need no weights."""
    one = np.float32(1)
    for i in range(indices.shape[1]):
        first, plane, line, step, down, over, along = _cell_of(shape, indices, i)
        last = first + plane * np.uint64(down > 0)
        code, differences = codes[first], 0
        for at in (first, first + line, last, last + line):
            differences |= (codes[at] ^ code) | (codes[at + step] ^ code)
        if not differences | code:
            continue
        for corner in range(8 if differences else 1):
            z, y, x = corner >> 2, corner >> 1 & 1, corner & 1
            share = (down if z else one - down) * (over if y else one - over) * (along if x else one - along)
            code = codes[(last if z else first) + np.uint64(y) * line + np.uint64(x) * step]
            if code == IGNORED_CODE:
                for region in range(regions):
                    targets[slots[i] + region] = UNKNOWN
                break
            added = np.uint8(share * WHOLE + 0.5 if differences else WHOLE)
            for owner in range(owners.shape[1]):
                region = owners[code, owner]
                if region >= 0:
                    targets[slots[i] + region] += added
