"""Training the network.

Every patch has its own seed and gradients are summed in a fixed order, so the result depends neither
on the number of threads nor on where a run was interrupted.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.learning import Learnt, TrainingSample, TrainingTask
from medmrf.segmentation.appearance.network.appearance import (
    NetworkAppearance,
    PredictionSettings,
    input_channels,
    thread_network,
)
from medmrf.segmentation.appearance.network.architecture import (
    LANDMARK_LEVEL,
    Architecture,
    plan_architecture,
)
from medmrf.segmentation.appearance.network.intensity_augmentation import (
    IntensityAugmentation,
    augment_intensities,
    random_focus,
)
from medmrf.segmentation.appearance.network.layout import aligned_zeros
from medmrf.segmentation.appearance.network.losses import LossSettings, landmark_loss, region_loss
from medmrf.segmentation.appearance.network.optimiser import OptimiserSettings, muon_step
from medmrf.segmentation.appearance.network.spatial_augmentation import SpatialAugmentation, random_patch
from medmrf.segmentation.appearance.network.unet import (
    HEADS,
    Maps,
    aligned_copy,
    initial_weights,
    transpose_convolution,
)
from medmrf.segmentation.checkpoints import TrainingState
from medmrf.solvers.adam import Adam

PATCHES_A_STEP = 4
# The multiplications of all forward passes, from which the steps follow, and the most steps worth taking.
EFFORTS = {"quick": (6e11, 400), "normal": (4.8e12, 3200), "thorough": (1.92e13, 12800)}
# Few cases are learnt sooner: the steps are in full from this many on, and half of that with none.
AMPLE_CASES = 60
# The held-out cases join the training at this point; the weights from before are kept to validate with.
CALIBRATION_SHARE = 0.75
STEPS_BETWEEN_SAVES = 250


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    """What a training run will do."""

    architecture: Architecture
    patch_shape: tuple[int, ...]
    spacing: Floats
    steps: int
    seed: int
    spatial: SpatialAugmentation = field(default_factory=SpatialAugmentation)
    intensity: IntensityAugmentation = field(default_factory=IntensityAugmentation)
    loss: LossSettings = field(default_factory=LossSettings)
    optimiser: OptimiserSettings = field(default_factory=OptimiserSettings)


def plan_training(
    examples: Sequence[TrainingSample],
    least_shape: tuple[int, ...],
    spacing: Floats,
    effort: str,
    steps: int | None,
    seed: int,
) -> TrainingPlan:
    architecture = plan_architecture(
        least_shape, spacing, len(examples[0].coverage), len(examples[0].landmarks)
    )
    patch_shape = architecture.fitting_shape(least_shape)
    multiplications, most_steps = EFFORTS[effort]
    affordable = math.ceil(multiplications / PATCHES_A_STEP / architecture.multiplications(patch_shape))
    useful = round(most_steps * (1 + min(len(examples) / AMPLE_CASES, 1)) / 2)
    return TrainingPlan(architecture, patch_shape, spacing, steps or min(affordable, useful), seed)


def first_state(plan: TrainingPlan, fingerprint: str) -> TrainingState:
    weights = initial_weights(plan.architecture, np.random.default_rng(plan.seed))
    momentum = {name: np.zeros_like(values) for name, values in weights.items()}
    power = {name: np.zeros_like(values) for name, values in weights.items() if not _is_hidden(name)}
    return TrainingState(fingerprint, 0, weights, momentum, power, {})


def learn(task: TrainingTask) -> tuple[Learnt, Learnt]:
    """Train the network, from the checkpoint's state if there is one."""
    examples, shown, _, options, progress, checkpoint = task
    plan = plan_training(
        examples, shown.least_patch_shape, shown.spacing, options.effort, options.steps, options.seed
    )
    fingerprint = _fingerprint(examples, plan)
    state = (checkpoint and checkpoint.load()) or first_state(plan, fingerprint)
    if state.fingerprint != fingerprint:
        raise InputError(
            f"{checkpoint}: this saved state is from other cases or options; delete it to start anew"
        )
    plan.architecture.check(state.weights)
    state = replace(
        state,
        weights=aligned_copy(state.weights),
        momentum=aligned_copy(state.momentum),
        power=aligned_copy(state.power),
    )
    trainer = _Trainer(plan, state)
    calibration_step = int(CALIBRATION_SHARE * plan.steps)
    before_calibration = [example for example in examples if not example.is_held_out]
    # The threads here already fill the cores, and BLAS on several would sum in another order.
    with threadpool_limits(1):
        for step in range(state.step, plan.steps):
            if step == calibration_step:
                state = replace(state, validation_weights=aligned_copy(state.weights))
            loss = trainer.take_step(step, before_calibration if step < calibration_step else examples)
            if not math.isfinite(loss):
                raise InputError(
                    f"the training loss stopped being finite at step {step + 1}; try another seed"
                )
            if checkpoint is not None and (step + 1) % STEPS_BETWEEN_SAVES == 0:
                checkpoint.save(replace(state, step=step + 1))
            progress("Learning appearance", step + 1, plan.steps)
    network = partial(NetworkAppearance, plan.architecture, plan.spacing)
    return Learnt(network(state.validation_weights)), Learnt(network(state.weights))


def _fingerprint(examples: Sequence[TrainingSample], plan: TrainingPlan) -> str:
    digest = hashlib.sha256(repr((plan.architecture, plan.patch_shape, plan.steps, plan.seed)).encode())
    for example in examples:
        for array in (example.image.voxels, example.coverage, example.is_labelled, example.landmarks):
            digest.update(np.ascontiguousarray(array).data)
        digest.update(bytes([example.is_held_out]))
    return digest.hexdigest()


def _is_hidden(name: str) -> bool:
    return name not in HEADS and not name.endswith(".bias")


class _Trainer:
    def __init__(self, plan: TrainingPlan, state: TrainingState) -> None:
        self._plan, self._state = plan, state
        self._layers = plan.architecture.convolutions()
        self._gradients = [aligned_copy(state.weights) for _ in range(PATCHES_A_STEP)]
        self._transposed = {
            name: aligned_zeros(*layer.transposed().weight_shape) for name, layer in self._layers.items()
        }
        for name, layer in self._layers.items():
            transpose_convolution(state.weights[name], layer.inputs, self._transposed[name])
        self._largest_first = sorted(self._layers, key=lambda name: -state.weights[name].size)

    def take_step(self, step: int, examples: Sequence[TrainingSample]) -> float:
        loss = sum(map_in_threads(partial(self._learn_from_patch, step, examples), range(PATCHES_A_STEP)))
        if math.isfinite(loss):
            list(map_in_threads(partial(self._update_layer, step), self._largest_first))
        return loss / PATCHES_A_STEP

    def _learn_from_patch(self, step: int, examples: Sequence[TrainingSample], slot: int) -> float:
        plan, gradient = self._plan, self._gradients[slot]
        random = np.random.default_rng([plan.seed, step, slot])
        example = examples[int(random.integers(len(examples)))]
        patch = random_patch(example, plan.patch_shape, plan.spacing, plan.spatial, random)
        voxels = augment_intensities(patch.voxels, plan.spacing, plan.intensity, random)
        network = thread_network(plan.architecture, plan.patch_shape)
        channels = input_channels(
            voxels, random_focus(plan.patch_shape, random), plan.spacing, PredictionSettings()
        )
        maps = network.forward(self._state.weights, channels)
        of_regions, region_gradient = region_loss(
            maps.regions, patch.coverage, example.is_labelled, plan.loss
        )
        cell = np.array(plan.architecture.cell(LANDMARK_LEVEL))
        of_landmarks, landmark_gradient = landmark_loss(maps.landmarks, patch.landmarks, cell, plan.loss)
        for values in gradient.values():
            values.fill(0)
        network.backward(self._transposed, Maps(region_gradient, landmark_gradient), gradient)
        return of_regions + of_landmarks

    def _update_layer(self, step: int, layer: str) -> None:
        state, optimiser = self._state, self._plan.optimiser
        share = optimiser.schedule(step, self._plan.steps)
        for name in (layer, f"{layer}.bias"):
            gradient = self._gradients[0][name]
            for other in self._gradients[1:]:
                gradient += other[name]
            if _is_hidden(name):
                muon_step(
                    state.weights[name],
                    gradient,
                    state.momentum[name],
                    share * optimiser.muon_rate,
                    optimiser.weight_decay,
                )
            else:
                moments = state.momentum[name], state.power[name]
                Adam().step(state.weights[name], gradient, *moments, share * optimiser.adam_rate, step)
        transpose_convolution(state.weights[layer], self._layers[layer].inputs, self._transposed[layer])
