"""Choosing the spacing and the patch: one network where that suffices, and else a coarse and a fine one."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from medmrf.imaging.image import Grid, apply_affine
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import blaming
from medmrf.segmentation.appearance.coarse_to_fine import CoarseToFine
from medmrf.segmentation.appearance.frames import Frames, usual_frames
from medmrf.segmentation.appearance.network.architecture import is_small_picture, plan_architecture
from medmrf.segmentation.appearance.plan import Configuration, Framing, SamplingPlan
from medmrf.segmentation.appearance.planning.channels import CtSettings, plan_normalisation
from medmrf.segmentation.appearance.planning.survey import CaseSurvey, Survey
from medmrf.segmentation.appearance.planning.symmetry import find_symmetry
from medmrf.segmentation.appearance.sliding_window import SlidingWindow
from medmrf.segmentation.contours.learning import LearntContours
from medmrf.segmentation.contours.pose_search import PoseSearch
from medmrf.segmentation.stages import Predictor


@dataclass(frozen=True)
class PlanSettings:
    patch_over_shape: float = 1.15  # at least; a patch is rounded up to whole cells of the network
    patch_over_contours: float = 1.08  # the same in pictures, whose cells are wide
    least_patch_px: int = 64  # along an axis of a picture
    least_patch_aspect: float = 0.55  # a narrower patch of a picture would show no surroundings
    whole_weight: float = 0.1  # of a whole picture's log-odds, beside those of a view like the patches
    least_patch_voxels: int = 8  # along an axis of a volume
    least_points_patch: float = 0.4  # of the field's side, since points are known by their surroundings
    most_patch_voxels: int = 200_000  # in all; a larger organ is learnt at a coarser spacing
    coarse_patch_voxels: int = 60_000  # where that network has only to find boxes
    fine_patch_voxels: int = 110_000  # organs are told apart by their surroundings,
    free_patch_voxels: int = 50_000  # and lesions and vessels more by their looks
    fine_patch_px: int = 160 * 160
    # A structure wants this many voxels across. Without them a fine network follows, where it can be
    voxels_across: float = 5.0
    least_refinement: float = 1.25  # this many times as fine.
    boxed_voxels_across: float = 2.5  # Finer than this, an organ's patches would lose its surroundings.
    widest_field: float = 40.0  # in patches; in a wider one a coarse network must find the organ
    most_oversampling: float = 3.0
    symmetry_tolerance: float = 0.15  # the share of the masks' likeness that a mirror may cost
    point_scales: tuple[float, ...] = (1.08, 0.92, 1.16, 0.85)  # test-time augmentation of plain landmarks
    # And, as turns and scales, that of small patches, whose views cost little.
    small_views: tuple[tuple[float, float], ...] = (
        (0.0, 1.0),
        (0.12, 1.1),
        (-0.12, 0.9),
        (0.12, 0.9),
        (-0.12, 1.1),
    )
    ct: CtSettings = CtSettings()


DEFAULTS = PlanSettings()


def plan_sampling(
    survey: Survey,
    regions: Sequence[str],
    free: Collection[str] = (),
    contours: LearntContours | None = None,
    points: Floats | None = None,
    settings: PlanSettings = DEFAULTS,
) -> SamplingPlan:
    """Plan for `regions`, of which the `free` have no stable shape.

    Pictures are shown in the pose of their `contours`. Volumes may have world `points` (cases, landmarks, 3).
    """
    surveys = [
        one._replace(structures={name: one.structures[name] for name in regions if name in one.structures})
        for one in survey.cases
    ]
    planner = _Planner(surveys, tuple(regions), settings)
    shapes, free = [name for name in regions if name not in free], [name for name in regions if name in free]
    configurations, predictor, boxed = [], None, False
    if contours:
        configuration, predictor = planner.around_contours(contours)
        configurations.append(configuration)
    elif shapes or points is not None:
        configuration, predictor, boxed = planner.around_organs(shapes, points)
        configurations.append(configuration)
    if boxed or free:
        configuration, predictor = planner.fine(shapes if boxed else [], free, predictor, shapes)
        configurations.append(configuration)
    assert predictor is not None
    normalisation = plan_normalisation(surveys, configurations[-1].is_fine, settings.ct)
    voxels, channels = [math.prod(survey.grid.shape) for survey in surveys], len(normalisation.windows)
    kept = sum(
        min(size, min(configuration.most_oversampling, 16) * math.prod(framing.finest.shape))
        for configuration in configurations
        for size, framing in zip(voxels, configuration.framings, strict=True)
    )
    drawn = tuple(contours.from_landmarks) if contours else ()
    sizes = int(kept * (2 * channels + 1)), max(voxels) * channels
    return SamplingPlan(tuple(regions), normalisation, predictor, configurations, drawn, *sizes)


@dataclass(frozen=True)
class _Planner:
    surveys: Sequence[CaseSurvey]
    regions: tuple[str, ...]
    settings: PlanSettings

    def around_contours(self, contours: LearntContours) -> tuple[Configuration, Predictor]:
        """Show each picture in the pose of its own landmarks."""
        poses, framings = contours.prior.poses, []
        middle = (poses.mean.min(axis=0) + poses.mean.max(axis=0))[None] / 2
        for survey, pose, landmarks in zip(
            self.surveys, contours.case_poses, contours.landmarks, strict=True
        ):
            frames = poses.frame_of(pose, survey.grid), poses.finer_frame(pose, survey.grid)
            scales = poses.other_scales(pose, survey.grid)
            framings.append(Framing(*frames, landmarks, [apply_affine(pose, middle)], scales))
        sides = np.ceil(self.settings.patch_over_contours * np.ptp(poses.mean, axis=0))
        least = max(self.settings.least_patch_px, self.settings.least_patch_aspect * sides.max())
        patch = tuple(np.maximum(sides, least).astype(int).tolist())
        pixel = np.median([framing.frame.spacing[0] for framing in framings])
        predictor = PoseSearch(poses, contours.prior.parts)
        if contours.prior.parts.regions:
            shape = plan_architecture(patch, np.ones(2), 1, 0).fitting_shape(patch)
            predictor = replace(predictor, patch_shape=shape, whole_weight=self.settings.whole_weight)
            if is_small_picture(patch):
                predictor = replace(predictor, augmentations=self.settings.small_views)
        else:
            predictor = replace(
                predictor, augmentations=tuple((0.0, one) for one in self.settings.point_scales)
            )
        return self._configuration(patch, np.full(2, pixel), framings), predictor

    def around_organs(
        self, shapes: Sequence[str], points: Floats | None
    ) -> tuple[Configuration, Predictor, bool]:
        """Take the usual spacing, or one at which a patch holds all. Also tell whether that is too coarse."""
        settings, native = self.settings, usual_frames([survey.grid for survey in self.surveys])
        points = np.empty((len(self.surveys), 0, 3)) if points is None else points
        extremes = [
            np.vstack([survey.boundary(shapes), own[np.isfinite(own[:, 0])]])
            for survey, own in zip(self.surveys, points, strict=True)
        ]
        field = self._field(native)
        extent = np.maximum(
            settings.patch_over_shape * self._extent(native, extremes), settings.least_patch_voxels
        )
        is_lost = field.prod() > settings.widest_field * extent.prod()
        if is_lost or not shapes:
            extent = np.maximum(extent, settings.least_points_patch * field)
        spacing = _coarsened(native.spacing_mm, extent, settings.most_patch_voxels)
        needed = max(self._thickness(shapes, 50) / settings.voxels_across, native.spacing_mm.min())
        boxed = bool(shapes) and (is_lost or spacing.min() > settings.least_refinement * needed)
        if boxed and not points.size:
            spacing = _coarsened(native.spacing_mm, extent, settings.coarse_patch_voxels)
        frames, framings = replace(native, spacing_mm=spacing), []
        for survey, inside, own in zip(self.surveys, extremes, points, strict=True):
            frame = _frame_of(survey, frames)
            indices = frame.to_index(inside) if inside.size else frame.corners()
            centre = frame.to_world((indices.min(axis=0) + indices.max(axis=0))[None] / 2)
            framings.append(Framing(frame, frame, own, [centre]))
        least = tuple(np.ceil(extent * native.spacing_mm / spacing - 1e-6).astype(int).tolist())
        predictor = SlidingWindow(frames, plan_architecture(least, spacing, 1, 0).fitting_shape(least))
        predictor = replace(predictor, shifts=predictor.shifts[:1]) if boxed else predictor
        return self._configuration(least, spacing, framings, settings.most_oversampling), predictor, boxed

    def fine(
        self, boxed: Sequence[str], free: Sequence[str], coarse: Predictor | None, shapes: Sequence[str]
    ) -> tuple[Configuration, Predictor]:
        """Take the spacing that the thinnest structure needs, and draw patches around each structure."""
        settings, surveys = self.settings, self.surveys
        native = usual_frames([survey.grid for survey in surveys], each_axis=True)
        field, ndim = self._field(native), len(native.spacing_mm)
        voxels = settings.fine_patch_voxels if boxed else settings.free_patch_voxels
        size = settings.fine_patch_px if ndim == 2 else voxels
        extent = self._extent(native, [survey.boundary(boxed) for survey in surveys]) if boxed else field
        needed = min(
            self._thickness(boxed, 50) / settings.boxed_voxels_across,
            self._thickness(free, 10) / settings.voxels_across,
            _coarsened(native.spacing_mm, extent, size if ndim == 2 else settings.most_patch_voxels).min()
            / 2,
        )
        spacing = np.where(needed > settings.least_refinement * native.spacing_mm, needed, native.spacing_mm)
        frames, field = replace(native, spacing_mm=spacing), field * native.spacing_mm / spacing
        shape = _even_patch(field, spacing, size)
        framings = []
        for survey in surveys:
            frame = _frame_of(survey, frames)
            centres = [one.boundary for name, one in survey.structures.items() if name in (*boxed, *free)]
            framings.append(Framing(frame, frame, np.empty((0, ndim)), centres))
        among = [
            name for name in free if boxed and all(_is_among(survey, name, shapes) for survey in surveys)
        ]
        anywhere = tuple(name for name in free if name not in among)
        symmetry = find_symmetry(surveys, [one.frame for one in framings], settings.symmetry_tolerance)
        axes = symmetry.mirror_axes
        mirrors = ((), *[(axis,) for axis in axes if ndim == 2 and len(axes) > 1], *([axes] if axes else []))
        usual = {
            name: tuple(self._extent(frames, [one.boundary([name]) for one in surveys]).tolist())
            for name in boxed
        }
        configuration = self._configuration(shape, spacing, framings, settings.most_oversampling)
        return (
            configuration._replace(is_fine=True, is_everywhere=bool(anywhere), symmetry=symmetry),
            CoarseToFine(frames, shape, coarse, usual, tuple(among), anywhere, mirrors),
        )

    def _configuration(
        self,
        patch: tuple[int, ...],
        spacing: Floats,
        framings: Sequence[Framing],
        most_oversampling: float = math.inf,
    ) -> Configuration:
        cells = [own.frame.voxel_size for own in framings]
        found = [(one.structures, cell) for one, cell in zip(self.surveys, cells, strict=True)]
        sizes = [[own[name].size / cell for own, cell in found if name in own] for name in self.regions]
        usual = np.array([np.median(own or [np.inf]) for own in sizes])
        unit = "mm" if all(survey.grid.has_spacing for survey in self.surveys) else "input pixels"
        return Configuration(patch, spacing, unit, framings, usual, most_oversampling=most_oversampling)

    def _field(self, frames: Frames) -> Floats:
        return np.median(
            [_frame_of(survey, frames, is_checked=False).shape for survey in self.surveys], axis=0
        )

    def _extent(self, frames: Frames, points: Sequence[Floats]) -> Floats:
        """Return the size, in voxels, that three in four cases' world points keep within."""
        extents = [
            np.ptp(np.linalg.solve(frames.steps_in(survey.grid), own.T), axis=1) + 1
            for survey, own in zip(self.surveys, points, strict=True)
            if own.size
        ]
        return np.percentile(extents or [np.ones(len(frames.spacing_mm))], 75, axis=0)

    def _thickness(self, names: Sequence[str], percentile: float) -> float:
        """Return that of the thinnest of the structures: twice its size over its surface."""
        found = ([own for one in self.surveys if (own := one.structures.get(name))] for name in names)
        thicknesses = ([2 * one.size / one.surface for one in own] for own in found if own)
        return min((float(np.percentile(own, percentile)) for own in thicknesses), default=math.inf)


def _coarsened(spacing: Floats, extent: Floats, most_voxels: int) -> Floats:
    """Return the spacing at which `extent` shrinks to `most_voxels`. The finest axes go first."""
    while extent.prod() > most_voxels:
        coarser = np.maximum(spacing, 1.05 * spacing.min())
        spacing, extent = coarser, extent * spacing / coarser
    return spacing


def _even_patch(field: Floats, spacing: Floats, voxels: int) -> tuple[int, ...]:
    """Add cells along a patch's shortest side, until it has about so many voxels or fills the field."""
    cell = np.array(plan_architecture(tuple(np.minimum(field, 48)), spacing, 1, 0, is_fine=True).cell(-1))
    patch = cell.copy()
    while (patch < field).any():
        axis = np.where(patch < field, patch * spacing, np.inf).argmin()
        if patch.prod() * (1 + cell[axis] / patch[axis] / 2) > voxels:
            break
        patch[axis] += cell[axis]
    return tuple(patch.tolist())


def _frame_of(survey: CaseSurvey, frames: Frames, is_checked: bool = True) -> Grid:
    with blaming(f"case {survey.id}"):
        return frames.frame_of(survey.grid) if is_checked else frames.covering(survey.grid)


def _is_among(survey: CaseSurvey, name: str, shapes: Sequence[str]) -> bool:
    """Tell whether a structure lies within the box around the organs, as a liver's tumours do."""
    boxes = [one.box for other, one in survey.structures.items() if other in shapes]
    return name not in survey.structures or all(
        min((box[axis].start for box in boxes), default=math.inf) <= side.start + 1
        and side.stop - 1 <= max(box[axis].stop for box in boxes)
        for axis, side in enumerate(survey.structures[name].box)
    )
