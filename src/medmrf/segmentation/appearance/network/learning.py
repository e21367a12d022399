"""Training the network.

Every patch has its own seed and gradients are summed in a fixed order, so the result depends neither
on the number of threads nor on where a run was interrupted.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.network.appearance import (
    NetworkAppearance,
    input_channels,
    thread_network,
)
from medmrf.segmentation.appearance.network.architecture import (
    LANDMARK_LEVEL,
    Architecture,
    plan_architecture,
)
from medmrf.segmentation.appearance.network.intensity_augmentation import distorted, random_focus
from medmrf.segmentation.appearance.network.layout import aligned_zeros
from medmrf.segmentation.appearance.network.losses import landmark_loss, region_loss
from medmrf.segmentation.appearance.network.optimiser import ADAM_RATE, adam_step, muon_step, pace
from medmrf.segmentation.appearance.network.spatial_augmentation import random_patch
from medmrf.segmentation.appearance.network.unet import HEADS, Maps, aligned_copy, initial_weights, turn_round
from medmrf.segmentation.appearance.protocol import Calibrate, Example, Limits
from medmrf.segmentation.checkpoints import Checkpoint, TrainingState

PATCHES_A_STEP = 4
# The multiplications of all forward passes, from which the steps follow, and the most steps worth taking.
EFFORTS = {"quick": (6e11, 400), "normal": (4.8e12, 3200), "thorough": (1.92e13, 12800)}
# Few cases are learnt sooner: the steps are in full from this many on, and half of that with none.
AMPLE_CASES = 60
# The held-out cases calibrate the review at this point, and then join the training.
CALIBRATION_SHARE = 0.75
STEPS_BETWEEN_SAVES = 250


@dataclass(frozen=True, eq=False)
class Course:
    """What a training run will do."""

    architecture: Architecture
    patch_shape: tuple[int, ...]
    spacing: Floats
    steps: int
    seed: int


def plan_course(
    examples: Sequence[Example],
    least_shape: tuple[int, ...],
    spacing: Floats,
    effort: str,
    steps: int | None,
    seed: int,
) -> Course:
    architecture = plan_architecture(
        least_shape, spacing, len(examples[0].coverage), len(examples[0].landmarks)
    )
    patch_shape = architecture.fitting_shape(least_shape)
    multiplications, most_steps = EFFORTS[effort]
    affordable = math.ceil(multiplications / PATCHES_A_STEP / architecture.multiplications(patch_shape))
    useful = round(most_steps * (1 + min(len(examples) / AMPLE_CASES, 1)) / 2)
    return Course(architecture, patch_shape, spacing, steps or min(affordable, useful), seed)


def first_state(course: Course, fingerprint: str) -> TrainingState:
    weights = initial_weights(course.architecture, np.random.default_rng(course.seed))
    momentum = {name: np.zeros_like(values) for name, values in weights.items()}
    power = {name: np.zeros_like(values) for name, values in weights.items() if not _is_hidden(name)}
    return TrainingState(fingerprint, 0, weights, momentum, power, {})


def learn_network(
    examples: Sequence[Example],
    course: Course,
    state: TrainingState,
    calibrate: Calibrate[NetworkAppearance],
    checkpoint: Checkpoint | None,
    progress: Progress,
) -> tuple[NetworkAppearance, Limits]:
    """Train from `state` to the end of the course."""
    course.architecture.check(state.weights)
    state = replace(
        state,
        weights=aligned_copy(state.weights),
        momentum=aligned_copy(state.momentum),
        power=aligned_copy(state.power),
    )
    trainer = _Trainer(course, state)
    calibration_step = int(CALIBRATION_SHARE * course.steps)
    before_calibration = [example for example in examples if not example.is_held_out]
    # The threads here already fill the cores, and BLAS on several would sum in another order.
    with threadpool_limits(1):
        for step in range(state.step, course.steps):
            if step == calibration_step:
                limits = calibrate(NetworkAppearance(course.architecture, course.spacing, state.weights))
                state = replace(state, limits=limits)
            loss = trainer.take_step(step, before_calibration if step < calibration_step else examples)
            if not math.isfinite(loss):
                raise InputError(
                    f"the training loss stopped being finite at step {step + 1}; try another seed"
                )
            if checkpoint is not None and (step + 1) % STEPS_BETWEEN_SAVES == 0:
                checkpoint.save(replace(state, step=step + 1))
            progress("Learning appearance", step + 1, course.steps)
    return NetworkAppearance(course.architecture, course.spacing, state.weights), state.limits


def _is_hidden(name: str) -> bool:
    return name not in HEADS and not name.endswith(".bias")


class _Trainer:
    def __init__(self, course: Course, state: TrainingState) -> None:
        self._course, self._state = course, state
        self._layers = course.architecture.convolutions()
        self._gradients = [aligned_copy(state.weights) for _ in range(PATCHES_A_STEP)]
        self._turned = {
            name: aligned_zeros(*layer.turned().weight_shape) for name, layer in self._layers.items()
        }
        for name, layer in self._layers.items():
            turn_round(state.weights[name], layer.inputs, self._turned[name])
        self._largest_first = sorted(self._layers, key=lambda name: -state.weights[name].size)

    def take_step(self, step: int, examples: Sequence[Example]) -> float:
        loss = sum(map_in_threads(partial(self._learn_from_patch, step, examples), range(PATCHES_A_STEP)))
        if math.isfinite(loss):
            list(map_in_threads(partial(self._update_layer, step), self._largest_first))
        return loss / PATCHES_A_STEP

    def _learn_from_patch(self, step: int, examples: Sequence[Example], slot: int) -> float:
        course, gradient = self._course, self._gradients[slot]
        random = np.random.default_rng([course.seed, step, slot])
        example = examples[int(random.integers(len(examples)))]
        patch = random_patch(example, course.patch_shape, course.spacing, random)
        voxels = distorted(patch.voxels, course.spacing, random)
        network = thread_network(course.architecture, course.patch_shape)
        channels = input_channels(voxels, random_focus(course.patch_shape, random), course.spacing)
        maps = network.forward(self._state.weights, channels)
        of_regions, region_slopes = region_loss(maps.regions, patch.coverage, example.is_labelled)
        cell = np.array(course.architecture.cell(LANDMARK_LEVEL))
        of_landmarks, landmark_slopes = landmark_loss(maps.landmarks, patch.landmarks, cell)
        for values in gradient.values():
            values.fill(0)
        network.backward(self._turned, Maps(region_slopes, landmark_slopes), gradient)
        return of_regions + of_landmarks

    def _update_layer(self, step: int, layer: str) -> None:
        state, share = self._state, pace(step, self._course.steps)
        for name in (layer, f"{layer}.bias"):
            gradient = self._gradients[0][name]
            for other in self._gradients[1:]:
                gradient += other[name]
            if _is_hidden(name):
                muon_step(state.weights[name], gradient, state.momentum[name], share)
            else:
                adam_step(
                    state.weights[name],
                    gradient,
                    state.momentum[name],
                    state.power[name],
                    share * ADAM_RATE,
                    step,
                )
        turn_round(state.weights[layer], self._layers[layer].inputs, self._turned[layer])
