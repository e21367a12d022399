"""Spatial augmentation: a training patch in another pose, with an elastic deformation.

The patch's index x shows the frame's index `to_frame` · (x + the spline of `bends` at x, 1).
"""

import math
from typing import NamedTuple, Self

import numpy as np

from medmrf.imaging.sampling import image_of, lattice_matrix, sample_rows
from medmrf.imaging.separable import as_volume
from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.kernels import finite_kernel, kernel
from medmrf.runtime.simd import as_index
from medmrf.segmentation.appearance.network.training.coverage import add_coverage
from medmrf.segmentation.appearance.network.training.patch_splines import (
    PatchLattice,
    random_planes,
    spline_at,
)
from medmrf.segmentation.appearance.samples import TrainingSample


class SpatialAugmentation(NamedTuple):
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
    mirrors: tuple[bool, ...] = (False, False, False)  # by axis; a picture has no third
    turns_freely: bool = False  # in the plane of the last two axes

    def of_small_patches(self, is_everywhere: bool) -> "SpatialAugmentation":
        """A tile may meet a structure anywhere, and without boxes most tiles meet none."""
        background = 0.33 if is_everywhere else self.background_share
        return self._replace(
            shift=0.2, in_plane_rotation_radians=0.2, background_share=background, stays_inside=True
        )


class SampleGeometry(NamedTuple):
    """Where a sample's parts lie, for kernels. Points are indices of its frame."""

    frame_shape: Ints
    to_voxels: Floats
    to_labels: Floats
    landmarks: Floats
    centres: Floats  # those of all structures, end to end
    first_centres: Ints  # of each structure, and last their count
    log_scales: tuple[float, float]

    @classmethod
    def of(cls, sample: TrainingSample) -> Self:
        frame, _, landmarks, centres, (least, greatest) = sample.framing
        return cls(
            np.array(frame.shape),
            np.linalg.inv(sample.grid.affine) @ frame.affine,
            np.linalg.inv(sample.label_grid.affine) @ frame.affine,
            np.ascontiguousarray(frame.to_index(landmarks)),
            np.ascontiguousarray(frame.to_index(np.concatenate([np.empty((0, frame.ndim)), *centres]))),
            np.cumsum([0, *map(len, centres)]),
            (math.log(least), math.log(greatest)),
        )


def warp_randomly(
    sample: TrainingSample,
    geometry: SampleGeometry,
    patch: PatchLattice,
    settings: SpatialAugmentation,
    random: np.random.Generator,
    slots: Ints,
    targets: Array,
) -> tuple[Floats, Floats]:
    """Return a patch's channels, in units of `VALUE_STEP`, and its landmarks' indices.

    Each region's share of each voxel is added to flat `targets`, where a voxel's regions start at its slot.
    """
    image, shape = image_of(sample.voxels()), patch.shape.tolist()
    voxels, landmarks = np.empty((len(image[0]), *shape), np.float32), np.empty_like(geometry.landmarks)
    labels = as_volume(sample.labels()), sample.owners, len(sample.is_labelled)
    results = voxels.reshape(len(voxels), -1, shape[-1]), slots.reshape(-1, shape[-1]), targets, landmarks
    _warp(image, labels, geometry, patch, settings, random, *results)
    return voxels, landmarks


@kernel
def _warp(
    image: tuple,
    labels: tuple,
    geometry: SampleGeometry,
    patch: PatchLattice,
    settings: SpatialAugmentation,
    random: np.random.Generator,
    voxels: Floats,
    slots: Ints,
    targets: Array,
    landmarks: Floats,
) -> None:
    ndim, strength = len(patch.shape), random.uniform(settings.strengths[0], settings.strengths[1])
    to_frame, inverse = np.zeros((ndim, ndim + 1)), np.empty((ndim, ndim))
    _draw_linear(geometry, patch, settings, strength, random, to_frame, inverse)
    _draw_shift(geometry, patch, settings, strength, random, to_frame)
    deviations = np.empty(ndim)
    for axis in range(ndim):
        deviations[axis] = strength * settings.elastic * patch.shape[axis] * patch.is_free[axis]
    bends, planes = random_planes(patch, deviations, random)
    field = planes, patch.first.starts, patch.first.weights
    no_spans, no_gradients = np.empty((0, 2), np.intp), np.empty((0, 0, 0, 0), np.float32)
    lattice = (_matrix(geometry.to_voxels, to_frame), *field)
    sample_rows(as_index(0), voxels.shape[1], image, lattice, no_spans, voxels, no_gradients)
    add_coverage(*labels, (_matrix(geometry.to_labels, to_frame), *field), slots, targets)
    goal, bend = np.empty(ndim), np.empty(ndim)
    for number, point in enumerate(landmarks):
        for axis in range(ndim):
            total = 0.0
            for other in range(ndim):
                total += inverse[axis, other] * (geometry.landmarks[number, other] - to_frame[other, -1])
            point[axis] = goal[axis] = total
        for _ in range(4):  # This converges because the bends are gentle.
            spline_at(bends, patch.shape, point, bend)
            for axis in range(ndim):
                point[axis] = goal[axis] - bend[axis]


@finite_kernel
def _draw_linear(
    geometry: SampleGeometry,
    patch: PatchLattice,
    settings: SpatialAugmentation,
    strength: float,
    random: np.random.Generator,
    linear: Floats,
    inverse: Floats,
) -> None:
    """Draw a rotation and a stretch that leave the axis of thick slices alone, and any mirrors."""
    ndim, is_free, spacing = len(linear), patch.is_free, patch.spacing
    turn = settings.rotation_radians if is_free.all() else settings.in_plane_rotation_radians
    skew, size = np.zeros((ndim, ndim)), 1.0
    for row in range(ndim):
        for column in range(row + 1, ndim):
            half_angle = strength * turn / 2 * random.standard_normal()
            if settings.turns_freely and row == ndim - 2:
                half_angle = math.tan(random.uniform(-1.0, 1.0) * math.pi / 4)
            half_angle *= is_free[row] and is_free[column]
            skew[row, column], skew[column, row], size = half_angle, -half_angle, size + half_angle**2
    log_scale, log_wrong_scale = settings.log_scale * random.standard_normal(), 0.0
    if random.random() < settings.wrong_scale_share:
        log_wrong_scale = random.uniform(geometry.log_scales[0], geometry.log_scales[1])
    for column in range(ndim):
        log_stretch = strength * (log_scale + settings.log_stretch * random.standard_normal())
        scale = math.exp(log_stretch * is_free[column] + log_wrong_scale)
        scale *= -1 if settings.mirrors[column] and random.random() < 0.5 else 1
        for row in range(ndim):
            turned = skew[row, column]
            for middle in range(ndim):
                turned += skew[row, middle] * skew[middle, column]
            rotation = (row == column) + 2 * turned / size  # Cayley's
            factor = scale * spacing[column] / spacing[row]
            linear[row, column], inverse[column, row] = rotation * factor, rotation / factor


@finite_kernel
def _draw_shift(
    geometry: SampleGeometry,
    patch: PatchLattice,
    settings: SpatialAugmentation,
    strength: float,
    random: np.random.Generator,
    to_frame: Floats,
) -> None:
    firsts, chosen = geometry.first_centres, -1
    if random.random() >= settings.background_share and len(firsts) > 1:
        structure = int(random.random() * (len(firsts) - 1))
        chosen = firsts[structure] + int(random.random() * (firsts[structure + 1] - firsts[structure]))
    for axis, side in enumerate(geometry.frame_shape):
        centre = random.random() * side
        if chosen >= 0:
            shift = strength * settings.shift * patch.shape[axis] * random.standard_normal()
            centre = geometry.centres[chosen, axis] + shift
        if settings.stays_inside:
            inset = min(0.4 * patch.shape[axis], side / 2)
            centre = min(max(centre, inset), side - inset)
        for other, size in enumerate(patch.shape):
            centre -= to_frame[axis, other] * (size - 1) / 2
        to_frame[axis, -1] = centre if patch.is_free[axis] else np.rint(centre)


@finite_kernel
def _matrix(from_frame: Floats, to_frame: Floats) -> Floats:
    ndim = len(to_frame)
    matrix = np.zeros((ndim, 2 * ndim + 1))
    for row in range(ndim):
        matrix[row, -1] = from_frame[row, -1]
        for column in range(2 * ndim + 1):
            for middle in range(ndim):
                matrix[row, column] += (
                    from_frame[row, middle] * to_frame[middle, column - ndim * (column >= ndim)]
                )
    return lattice_matrix(matrix)
