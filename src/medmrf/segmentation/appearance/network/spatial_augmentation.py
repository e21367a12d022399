"""Spatial augmentation: a training patch in another pose, with an elastic deformation."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from medmrf.imaging.image import apply_affine
from medmrf.imaging.interpolation import blend, cell_at
from medmrf.imaging.splines import cubic_basis
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.kernels import finite_kernel
from medmrf.segmentation.appearance.learning import TrainingSample

KNOTS = 6  # along each axis, of the cubic B-spline that bends a patch
THICK_SLICE_RATIO = 2.0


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


class Patch(NamedTuple):
    voxels: Floats
    coverage: Floats  # (structures, *shape), from 0 to 1
    landmarks: Floats  # indices of the patch


@cache
def _spline_basis(size: int) -> Floats:
    return _basis_at(np.arange(size, dtype=float), size).astype(np.float32)


def _basis_at(positions: Floats, size: int) -> Floats:
    return cubic_basis(1 + np.clip(positions / max(size - 1, 1), 0, 1) * (KNOTS - 3), KNOTS)


def smooth_field(knots: Floats, shape: tuple[int, ...]) -> Floats:
    """Spread values at the knots, which are the last axes, over an array of `shape`."""
    field: Floats = knots.astype(np.float32)
    for size in shape:
        field = np.tensordot(field, _spline_basis(size), (field.ndim - len(shape), 1))
    return field


def random_patch(
    example: TrainingSample,
    shape: tuple[int, ...],
    spacing: Floats,
    settings: SpatialAugmentation,
    random: np.random.Generator,
) -> Patch:
    ndim, size = len(shape), np.array(shape)
    strength = random.uniform(*settings.strengths)
    # Interpolating across thick slices would blend different anatomy, so they move only within their plane.
    is_free = spacing < THICK_SLICE_RATIO * spacing.min()
    to_frame = np.eye(ndim + 1)
    to_frame[:-1, :-1] = _random_linear(is_free, strength, settings, random) * spacing / spacing[:, None]
    if random.random() < settings.wrong_scale_share:
        to_frame[:-1, :-1] *= np.exp(random.uniform(*np.log(example.other_scales)))
    centre = example.frame.to_index(example.centre) + strength * settings.shift * size * random.normal(
        size=ndim
    )
    if random.random() < settings.background_share:
        centre = random.uniform(0, example.frame.shape)
    shift = centre - to_frame[:-1, :-1] @ (size - 1) / 2
    to_frame[:-1, -1] = np.where(is_free, shift, shift.round())
    bends = random.normal(size=(*(KNOTS,) * ndim, ndim)) * strength * settings.elastic * size * is_free
    knot_indices = (np.moveaxis(np.indices((KNOTS,) * ndim), 0, -1) - 1) / (KNOTS - 3) * (size - 1)
    to_world = example.frame.affine @ to_frame
    sources = example.image.grid.to_index(apply_affine(to_world, knot_indices + bends))
    coordinates = smooth_field(np.moveaxis(sources, -1, 0), shape).reshape(ndim, -1)

    volume = (1,) * (3 - ndim) + example.image.grid.shape
    voxels, coverage = np.zeros(shape, np.float32), np.zeros((len(example.coverage), *shape), np.float32)
    _warp(
        example.image.voxels.reshape(volume),
        example.coverage.reshape(len(coverage), example.image.voxels.size),
        coordinates,
        voxels.ravel(),
        coverage.reshape(len(coverage), voxels.size),
    )
    landmarks = _unbent(apply_affine(np.linalg.inv(to_world), example.landmarks), bends, shape)
    return Patch(voxels, coverage, landmarks)


def _random_linear(
    is_free: Array, strength: float, settings: SpatialAugmentation, random: np.random.Generator
) -> Floats:
    """Draw a turn and a stretch that leave the other axes alone."""
    ndim = len(is_free)
    turn = settings.rotation_radians if is_free.all() else settings.in_plane_rotation_radians
    half_angles = (
        np.triu(random.normal(size=(ndim, ndim)), 1) * np.outer(is_free, is_free) * strength * turn / 2
    )
    skew = half_angles - half_angles.T
    rotation = np.linalg.solve(np.eye(ndim) - skew, np.eye(ndim) + skew)
    logs = settings.log_scale * random.normal() + settings.log_stretch * random.normal(size=ndim)
    return rotation * np.exp(strength * logs * is_free)


def _unbent(targets: Floats, bends: Floats, shape: tuple[int, ...]) -> Floats:
    """Solve x + bend(x) = target by iteration, which converges because the bends are gentle."""
    points = targets
    for _ in range(4 if len(targets) else 0):
        weights = np.ones((len(points), 1))
        for axis, size in enumerate(shape):
            weights = (weights[:, :, None] * _basis_at(points[:, axis], size)[:, None]).reshape(
                len(points), -1
            )
        points = targets - weights @ bends.reshape(-1, len(shape))
    return points


@finite_kernel
def _warp(volume: Floats, labels: Array, coordinates: Floats, voxels: Floats, coverage: Floats) -> None:
    """Interpolate an image and its labels with the same weights. Both repeat their edges."""
    source, covered, ndim = volume.ravel(), labels.ravel(), len(coordinates)
    for i in range(len(voxels)):
        # Thick slices are met to within rounding, and one plane is half the work.
        z, nearest = coordinates[0, i], np.rint(coordinates[0, i])
        z = nearest if abs(z - nearest) < np.float32(1e-3) else z
        cell = cell_at(volume.shape, z, coordinates[ndim - 2, i], coordinates[ndim - 1, i], 1)
        voxels[i] = blend(source, 0, cell)
        for structure in range(len(labels)):
            coverage[structure, i] = blend(covered, structure * len(source), cell) * np.float32(1 / 255)
