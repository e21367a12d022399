"""One step of training.

Every patch has its own seed and gradients are summed in a fixed order, so the result depends neither
on the number of threads nor on where a run was interrupted.
"""

import math
from collections.abc import Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.threads import queued, thread_count
from medmrf.segmentation.appearance.network.appearance import input_channels, thread_network
from medmrf.segmentation.appearance.network.layers.layout import aligned_zeros
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import HAS_FAST_BFLOAT16
from medmrf.segmentation.appearance.network.layers.precision import weight_operands
from medmrf.segmentation.appearance.network.layers.tables import table_of
from medmrf.segmentation.appearance.network.training.intensity_augmentation import (
    augment_intensities,
    random_focus,
)
from medmrf.segmentation.appearance.network.training.losses import UNKNOWN, landmark_gradient, region_gradient
from medmrf.segmentation.appearance.network.training.optimiser import update_variables
from medmrf.segmentation.appearance.network.training.plan import TrainingPlan
from medmrf.segmentation.appearance.network.training.spatial_augmentation import random_warp
from medmrf.segmentation.appearance.network.unet import HEADS, UNet, aligned_copy
from medmrf.segmentation.appearance.samples import TrainingSample
from medmrf.solvers.adam import Adam

Arrays = dict[str, Floats]
_NONE = np.empty(0, np.float32)


class Patch(NamedTuple):
    inputs: Floats
    targets: Array  # laid out as the head of the regions
    weights: Floats  # of each region's loss
    landmarks: Floats


class Trainer:
    """Holds its own copies of the `weights`, and of the optimisers' state, which is empty at first."""

    def __init__(
        self,
        plan: TrainingPlan,
        weights: Arrays,
        momentum: Arrays,
        power: Arrays,
        is_bfloat16: bool = HAS_FAST_BFLOAT16,
    ) -> None:
        self._plan, self._is_bfloat16, self._layers = plan, is_bfloat16, plan.architecture.convolutions()
        zeros = {name: np.zeros_like(values) for name, values in weights.items()}
        self.weights, self.momentum = aligned_copy(weights), aligned_copy(momentum or zeros)
        self.power = aligned_copy(power or {name: zeros[name] for name in zeros if not _is_hidden(name)})
        self._gradients = {
            name: aligned_zeros(plan.patches_a_step, *one.shape) for name, one in zeros.items()
        }
        self._forward: dict[str, Array] = dict(self.weights)
        self._backward: dict[str, Array] = {}
        for name, layer in self._layers.items():
            self._forward[name], self._backward[name] = weight_operands(
                self.weights[name], layer.inputs, is_bfloat16
            )
        self._slots = [
            {name: own[slot] for name, own in self._gradients.items()} for slot in range(plan.patches_a_step)
        ]
        largest_first, parts = sorted(self._layers, key=lambda name: -weights[name].size), plan.patches_a_step
        self._updates = [self._table(largest_first[part::parts]) for part in range(parts)]
        self._ready: tuple[int, Sequence[TrainingSample], Sequence[Future[Patch]]] = -1, (), ()
        patch_voxels, loss = np.prod(plan.patch_shape), plan.loss
        sizes = plan.configuration.region_voxels
        self._smoothing = np.minimum(loss.dice_smoothing * patch_voxels, loss.most_dice_smoothing * sizes)
        self._entropy_weight = float(loss.cross_entropy_weight / patch_voxels)
        self._threads = max(thread_count() // plan.patches_a_step, 1)  # for each patch
        self._no_targets: Array | None = None

    def take_step(self, step: int, samples: Sequence[TrainingSample]) -> bool:
        """Return whether all weights are still finite."""
        slots, (ready_step, drawn_from, patches) = range(self._plan.patches_a_step), self._ready
        if ready_step != step or drawn_from is not samples:
            patches = [queued(partial(self._patch, step, samples, slot)) for slot in slots]
        # The next step's patches are drawn one at a time, since that needs the interpreter. The last two
        # occupy the threads that would else wait for the others to end their learning, or their updates.
        drawing = (queued(partial(self._patch, step + 1, samples, slot)) for slot in slots)
        learning, coming = [], []
        for slot, patch in enumerate(patches):
            learning.append(queued(partial(self._learn_from, patch, self._slots[slot])))
            coming += [next(drawing)] if slot != slots[-2] else []
        updates = [queued(partial(self._update, step, table, learning)) for table in self._updates]
        self._ready = step + 1, samples, [*coming, *drawing]
        if step + 1 == self._plan.steps:  # The samples' files may be deleted next.
            wait(self._ready[2])
        return math.isfinite(sum(task.result() for task in reversed(updates)))

    def _patch(self, step: int, samples: Sequence[TrainingSample], slot: int) -> Patch:
        plan, architecture, spacing = self._plan, self._plan.architecture, self._plan.configuration.spacing
        random = np.random.default_rng([plan.seed, step, slot])
        sample = samples[int(random.integers(len(samples)))]
        warp = random_warp(sample, plan.patch_shape, spacing, plan.spatial, random)
        voxels = augment_intensities(warp.voxels(), spacing, plan.intensity, random)
        inputs = input_channels(voxels, random_focus(plan.patch_shape, random), spacing, plan.prediction)
        targets, landmarks = np.empty(0, np.uint8), warp.landmarks() if architecture.landmark_count else _NONE
        if architecture.region_count:
            network = thread_network(architecture, plan.patch_shape, self._is_bfloat16)
            targets = self._empty_targets(network)
            warp.add_coverage(network.region_slots, targets)
        return Patch(inputs, targets, sample.is_labelled / max(len(sample.is_labelled), 1), landmarks)

    def _learn_from(self, drawn: Future[Patch], gradient: Arrays) -> None:
        plan, architecture, patch = self._plan, self._plan.architecture, drawn.result()
        network = thread_network(architecture, plan.patch_shape, self._is_bfloat16)
        network.forward(self._forward, patch.inputs, self._threads)
        if architecture.region_count:
            terms = math.prod(architecture.blocks[0]), patch.weights, self._smoothing, self._entropy_weight
            region_gradient(network.values["regions"], patch.targets, *terms, network.gradients["regions"])
        if architecture.landmark_count:
            level = architecture.landmark_level
            place = network.layouts[level], patch.landmarks, np.array(architecture.cell(level))
            landmark_gradient(network.values["landmarks"], *place, plan.loss, network.gradients["landmarks"])
        network.backward(self._backward, gradient, self._threads)

    def _empty_targets(self, network: UNet) -> Array:
        if self._no_targets is None:
            targets = np.full(network.values["regions"].size, UNKNOWN, np.uint8)
            for region in range(self._plan.architecture.region_count):
                targets[region:][network.region_slots] = 0
            self._no_targets = targets
        return self._no_targets.copy()

    def _update(self, step: int, table: Floats, learning: Sequence[Future[None]]) -> float:
        optimiser, like = self._plan.optimiser, self._backward["enter0"][:0].ravel()
        share = optimiser.schedule(step, self._plan.steps)
        adam = Adam().numbers(share * optimiser.adam_rate, step)
        for task in learning:
            task.result()
        return update_variables(like, table, share * optimiser.muon_rate, optimiser.weight_decay, adam)

    def _table(self, layers: Sequence[str]) -> Floats:
        """Describe layers as `update_variables` takes them."""

        def row(name: str, *operands: Array) -> tuple:
            gradients = self._gradients[name].reshape(self._plan.patches_a_step, -1)
            flat = (each[name].ravel() if name in each else 0 for each in (self.momentum, self.power))
            return self.weights[name].ravel(), gradients, *flat, *operands

        weights = (
            row(name, self.weights[name], self._forward[name], self._backward[name]) for name in layers
        )
        return table_of([*weights, *(row(f"{name}.bias") for name in layers)])


def _is_hidden(name: str) -> bool:
    return name not in HEADS and not name.endswith(".bias")
