"""Training a 3D model."""

import math
from collections.abc import Sequence

import numpy as np

from medmrf.imaging.case import Case
from medmrf.imaging.image import Image
from medmrf.imaging.resample import resample
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.network.appearance import NetworkAppearance
from medmrf.segmentation.appearance.protocol import Example, Limits
from medmrf.segmentation.checkpoints import Checkpoint
from medmrf.segmentation.courses import check_grids, hold_out, shared_label_values, train_network
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.review import learn_limits
from medmrf.segmentation.surfaces.learning import learn_surface_model
from medmrf.segmentation.surfaces.model import DataTerm
from medmrf.segmentation.views import prepare
from medmrf.segmentation.volume_frames import VolumeFrames, learn_frames, structure_points
from medmrf.segmentation.volume_model import VolumeModel

# A volume with this many times the voxels of its frame is kept on the frame, to save memory.
MOST_OVERSAMPLING = 3


def train_on_volumes(
    cases: Sequence[Case], options: TrainingOptions, progress: Progress, checkpoint: Checkpoint | None
) -> VolumeModel:
    _check(cases, options)
    surfaces = learn_surface_model(cases, progress)
    label_values = shared_label_values(cases, surfaces.structures)
    frames = learn_frames(cases)
    check_grids(cases, frames.frame_of)
    is_whole = np.array([all(mask.any() for mask in case.masks.values()) for case in cases])
    can_calibrate = is_whole if is_whole.any() else np.ones(len(cases), bool)
    is_held_out = hold_out(cases, can_calibrate, options.seed)
    examples = []
    for case, held_out in zip(cases, is_held_out.tolist(), strict=True):
        examples.append(example_of(case, surfaces.structures, frames, held_out))
        progress("Preparing cases", len(examples), len(cases))

    def model_with(appearance: NetworkAppearance, limits: Limits) -> VolumeModel:
        data_term: DataTerm = "regions" if options.appearance == "regions" else "network"
        return VolumeModel(appearance, frames, surfaces, data_term, limits, label_values)

    def calibrate(appearance: NetworkAppearance) -> Limits:
        images = [cases[number].image for number in np.flatnonzero(is_held_out & can_calibrate).tolist()]
        return learn_limits(list(map_in_threads(model_with(appearance, {}).measures, images)))

    return model_with(
        *train_network(
            examples, frames.patch_shape, frames.spacing_mm, options, calibrate, progress, checkpoint
        )
    )


def _check(cases: Sequence[Case], options: TrainingOptions) -> None:
    if options.appearance not in ("network", "regions"):
        raise InputError(
            f"the appearance {options.appearance} is for pictures; volumes take network or regions"
        )
    if options.open_structures:
        raise InputError("only the contours of a 2D model can be open")
    for case in cases:
        if not case.masks:
            raise InputError(f"case {case.id} has no masks, and a 3D model is learnt from masks")


def example_of(case: Case, structures: Sequence[str], frames: VolumeFrames, is_held_out: bool) -> Example:
    grid = case.image.grid
    frame = frames.frame_of(grid)
    image = prepare(case.image, frame, frames.window_hu)
    if image.voxels.size > MOST_OVERSAMPLING * math.prod(frame.shape):
        image = resample(image, frame)
    coverage = np.zeros((len(structures), *image.grid.shape), np.uint8)
    for covered, name in zip(coverage, structures, strict=True):
        if name in case.masks:
            covered[...] = np.rint(255 * resample(Image(case.masks[name], grid), image.grid).voxels)
    inside = structure_points(case)
    indices = frame.to_index(inside if inside.size else grid.to_world(grid.corners()))
    centre = frame.to_world((indices.min(axis=0) + indices.max(axis=0)) / 2)
    is_labelled = np.array([name in case.masks for name in structures])
    return Example(image, frame, coverage, is_labelled, np.empty((0, 3)), centre, is_held_out)
