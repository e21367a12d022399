"""Choosing, from the training cases, how images are shown to the appearance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, apply_affine
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.appearance.frames import Frames, orthonormal, slice_normal
from medmrf.segmentation.appearance.network.architecture import plan_architecture
from medmrf.segmentation.appearance.sliding_window import SlidingWindow
from medmrf.segmentation.contours.learning import LearntContours
from medmrf.segmentation.contours.pose_search import PoseSearch
from medmrf.segmentation.preprocessing import THICK_SLICE_RATIO, Normalisation
from medmrf.segmentation.stages import Predictor


@dataclass(frozen=True)
class PlanSettings:
    patch_over_shape: float = 1.15  # at least; a patch is rounded up to whole cells of the network
    least_patch_px: int = 64  # along an axis of a picture
    least_patch_voxels: int = 8  # along an axis of a volume
    most_patch_voxels: int = 200_000  # in all; a larger organ is learnt at a coarser spacing
    most_oversampling: float = 3  # a volume with more voxels for each of its frame's is kept on the frame
    air_hu: float = -800  # scans are CT when each holds values this low,
    range_hu: tuple[float, float] = (-1300, 3300)  # and the structures' window lies within this
    structure_percentiles: tuple[float, float] = (5, 95)  # of the values that the window must show
    window_margin_hu: float = 150  # beyond those, so that the surroundings show


class Framing(NamedTuple):
    """How one training case lies on the model's lattice. Points are in the world."""

    frame: Grid
    finest: Grid
    landmarks: Floats
    centre: Floats
    other_scales: tuple[float, float] = (1.0, 1.0)


class SamplingPlan(NamedTuple):
    regions: tuple[str, ...]
    normalisation: Normalisation
    predictor: Predictor
    least_patch_shape: tuple[int, ...]
    spacing: Floats
    framings: Sequence[Framing]
    regions_from_landmarks: bool = False
    most_oversampling: float = math.inf


def plan_around_contours(
    cases: Sequence[Case], contours: LearntContours, settings: PlanSettings = PlanSettings()
) -> SamplingPlan:
    """Show each picture in the pose of its own landmarks."""
    poses, framings = contours.prior.poses, []
    for case, pose, landmarks in zip(cases, contours.case_poses, contours.landmarks, strict=True):
        grid, middle = case.image.grid, (poses.mean.min(axis=0) + poses.mean.max(axis=0)) / 2
        frames = poses.frame_of(pose, grid), poses.finer_frame(pose, grid)
        framings.append(
            Framing(*frames, landmarks, apply_affine(pose, middle), poses.other_scales(pose, grid))
        )
    sides = np.maximum(
        np.ceil(settings.patch_over_shape * np.ptp(poses.mean, axis=0)), settings.least_patch_px
    )
    predictor, patch = PoseSearch(poses, contours.prior.parts), tuple(sides.astype(int).tolist())
    return SamplingPlan(
        contours.prior.regions,
        Normalisation(),
        predictor,
        patch,
        np.ones(2),
        framings,
        contours.from_landmarks,
    )


def plan_sliding_window(
    cases: Sequence[Case], regions: tuple[str, ...], settings: PlanSettings = PlanSettings()
) -> SamplingPlan:
    """Take the cases' median spacing, or a coarser one at which a patch holds all the structures."""
    frames, extents = _usual_frames([case.image.grid for case in cases]), []
    for case in cases:
        if (inside := _structure_points(case)).size:
            extents.append(np.ptp(np.linalg.solve(frames.steps_in(case.image.grid), inside.T), axis=1) + 1)
    patch = np.maximum(
        settings.patch_over_shape * np.percentile(extents, 75, axis=0), settings.least_patch_voxels
    )
    spacing = frames.spacing_mm
    while patch.prod() > settings.most_patch_voxels:
        coarser = np.where(spacing < THICK_SLICE_RATIO * spacing.min(), 1.05, 1)
        spacing, patch = spacing * coarser, patch / coarser
    frames, least = Frames(frames.axes, spacing), tuple(np.ceil(patch).astype(int).tolist())
    predictor = SlidingWindow(frames, plan_architecture(least, spacing, len(regions), 0).fitting_shape(least))
    normalisation, framings = Normalisation(_ct_window(cases, settings)), [_framing(c, frames) for c in cases]
    return SamplingPlan(
        regions, normalisation, predictor, least, spacing, framings, False, settings.most_oversampling
    )


def _usual_frames(grids: Sequence[Grid]) -> Frames:
    coarsest, middle, _ = np.median([np.sort(grid.spacing)[::-1] for grid in grids], axis=0)
    if coarsest < THICK_SLICE_RATIO * middle:
        return Frames(np.eye(3)[::-1], np.full(3, middle))
    normals = np.array([slice_normal(grid) for grid in grids])
    normal = np.linalg.eigh(normals.T @ normals)[1][:, -1]
    dominant = np.abs(normal).argmax()
    others = [axis for axis in (2, 1, 0) if axis != dominant]
    axes = orthonormal(np.column_stack([normal * np.sign(normal[dominant]), np.eye(3)[:, others]]))
    return Frames(axes, np.array([coarsest, middle, middle]))


def _framing(case: Case, frames: Frames) -> Framing:
    grid, inside = case.image.grid, _structure_points(case)
    try:
        frame = frames.frame_of(grid)
    except InputError as error:
        raise InputError(f"case {case.id}: {error}") from error
    indices = frame.to_index(inside if inside.size else grid.to_world(grid.corners()))
    return Framing(frame, frame, np.empty((0, 3)), frame.to_world((indices.min(0) + indices.max(0)) / 2))


def _ct_window(cases: Sequence[Case], settings: PlanSettings) -> tuple[float, float] | None:
    """Find one window for all CT scans: scaled from air to bone, soft tissue is too faint to learn."""
    if any(case.image.voxels.min() > settings.air_hu for case in cases):
        return None
    inside = (case.image.voxels[mask] for case in cases for mask in case.masks.values() if mask.any())
    ranges = [np.percentile(values, settings.structure_percentiles) for values in inside]
    low, high = np.min(ranges) - settings.window_margin_hu, np.max(ranges) + settings.window_margin_hu
    return (float(low), float(high)) if settings.range_hu[0] < low and high < settings.range_hu[1] else None


def _structure_points(case: Case) -> Floats:
    """Return the world position of each voxel that is in some structure."""
    return case.image.grid.to_world(np.argwhere(np.logical_or.reduce(list(case.masks.values()))))
