"""Training a 2D model."""

import math
from collections.abc import Sequence

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.imaging.resample import block_means, resample
from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.descriptors.templates import learn_templates
from medmrf.segmentation.appearance.protocol import Appearance, Example, Limits
from medmrf.segmentation.checkpoints import Checkpoint
from medmrf.segmentation.contours.annotations import annotate, has_landmarks
from medmrf.segmentation.contours.parts import Parts, learn_parts, structure_spans
from medmrf.segmentation.contours.poses import SCALE_STEP, frame_of, learn_poses, turned_and_scaled
from medmrf.segmentation.courses import check_grids, hold_out, shared_label_values, train_network
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.picture_model import PictureModel, check_aspect
from medmrf.segmentation.review import learn_limits
from medmrf.segmentation.views import prepare
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill

PATCH_OVER_SHAPE = 1.15  # at least; a patch is rounded up to whole cells of the network
LEAST_PATCH_PX = 64
SUBPIXELS = 4  # along each axis, in measuring how much of a pixel a contour covers


def train_on_pictures(
    cases: Sequence[Case], options: TrainingOptions, progress: Progress, checkpoint: Checkpoint | None
) -> PictureModel:
    if options.appearance == "regions":
        raise InputError(
            "the appearance regions is for volumes; pictures take network, daisy, sift4 or sift8"
        )
    check_grids(cases, check_aspect)
    curves, indices = annotate(cases, options.open_structures, progress)
    grids = [case.image.grid for case in cases]
    shapes = np.array([grid.to_world(points) for grid, points in zip(grids, indices, strict=True)])
    has_shape = np.array(
        [np.nanstd(shape, axis=0).any() if np.isfinite(shape).any() else False for shape in shapes]
    )
    if np.count_nonzero(has_shape) < 2:
        raise InputError("fewer than two cases show the structures")
    poses = learn_poses(
        shapes[has_shape], [grid for grid, known in zip(grids, has_shape, strict=True) if known]
    )
    case_poses = np.array(
        [
            poses.fitted_to(shape) if known else poses.candidates(grid)[0]
            for shape, grid, known in zip(shapes, grids, has_shape, strict=True)
        ]
    )
    aligned = np.array(
        [apply_affine(np.linalg.inv(pose), shape) for pose, shape in zip(case_poses, shapes, strict=True)]
    )
    parts = learn_parts(curves, aligned, options.graph)
    from_landmarks = has_landmarks(cases)
    label_values = {} if from_landmarks else shared_label_values(cases, list(structure_spans(curves)))
    is_held_out = hold_out(cases, has_shape, options.seed)

    def example(number: int) -> Example:
        case, pose = cases[number], case_poses[number]
        image = prepare(case.image, frame_of(pose @ turned_and_scaled(0, 1 / SCALE_STEP), case.image.grid))
        coverage, is_labelled = _regions(case, parts, image.grid, from_landmarks)
        centre = apply_affine(pose, (poses.mean.min(axis=0) + poses.mean.max(axis=0)) / 2)
        frame, scales = frame_of(pose, image.grid), poses.other_scales(pose, image.grid)
        return Example(
            image, frame, coverage, is_labelled, shapes[number], centre, bool(is_held_out[number]), scales
        )

    examples = []
    for prepared in map_in_threads(example, range(len(cases))):
        examples.append(prepared)
        progress("Preparing cases", len(examples), len(cases))

    def calibrate(appearance: Appearance, learnt_parts: Parts = parts) -> Limits:
        model = PictureModel(appearance, learnt_parts, poses, {}, label_values)
        images = [cases[number].image for number in np.flatnonzero(is_held_out & has_shape).tolist()]
        return learn_limits(list(map_in_threads(model.measures, images)))

    appearance: Appearance
    if options.appearance == "network":
        patch = tuple(
            max(math.ceil(PATCH_OVER_SHAPE * side), LEAST_PATCH_PX) for side in np.ptp(poses.mean, axis=0)
        )
        appearance, limits = train_network(
            examples, patch, np.ones(2), options, calibrate, progress, checkpoint
        )
    elif options.learner == "svm":
        from medmrf.segmentation.appearance.descriptors.svm.learning import learn_jointly

        appearance, parts, limits = learn_jointly(examples, parts, options, calibrate, progress)
    else:
        appearance, limits = learn_templates(examples, options.appearance, calibrate, options.seed, progress)
    return PictureModel(appearance, parts, poses, limits, label_values)


def _regions(case: Case, parts: Parts, grid: Grid, from_landmarks: bool) -> tuple[Array, Array]:
    """Return how much of each pixel of `grid` each closed structure covers, and which are labelled."""
    names = list(dict.fromkeys(curve.structure for curve in parts.curves if curve.is_closed))
    truth = case.landmarks if from_landmarks else case.masks
    coverage = np.zeros((len(names), *grid.shape), np.uint8)
    for covered, name in zip(coverage, names, strict=True):
        if name in truth and from_landmarks:
            covered[...] = np.rint(
                255 * _covered(grid.to_index(case.image.grid.to_world(truth[name])), grid.shape)
            )
        elif name in truth:
            covered[...] = np.rint(255 * resample(Image(truth[name], case.image.grid), grid).voxels)
    return coverage, np.array([name in truth for name in names], bool)


def _covered(contour: Floats, shape: tuple[int, ...]) -> Floats:
    fine = fill(Mesh.polygon((contour + 0.5) * SUBPIXELS - 0.5), tuple(SUBPIXELS * size for size in shape))
    return block_means(Image.from_array(fine), (SUBPIXELS, SUBPIXELS)).voxels
