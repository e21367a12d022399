"""One step of training.

Every patch has its own seed and gradients are summed in a fixed order, so the result depends neither
on the number of threads nor on where a run was interrupted.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.threads import run_tasks, thread_count
from medmrf.segmentation.appearance.network.appearance import input_channels, thread_network
from medmrf.segmentation.appearance.network.layers.layout import aligned_zeros
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import HAS_FAST_BFLOAT16
from medmrf.segmentation.appearance.network.layers.precision import weight_operands, write_operands
from medmrf.segmentation.appearance.network.training.intensity_augmentation import (
    augment_intensities,
    random_focus,
)
from medmrf.segmentation.appearance.network.training.losses import UNKNOWN, landmark_gradient, region_gradient
from medmrf.segmentation.appearance.network.training.optimiser import muon_step
from medmrf.segmentation.appearance.network.training.plan import TrainingPlan
from medmrf.segmentation.appearance.network.training.spatial_augmentation import random_warp
from medmrf.segmentation.appearance.network.unet import HEADS, UNet, aligned_copy
from medmrf.segmentation.appearance.samples import TrainingSample
from medmrf.solvers.adam import Adam

Arrays = dict[str, Floats]
Task = Callable[[], Any]
_NONE = np.empty(0)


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
        self._largest_first = sorted(self._layers, key=lambda name: -weights[name].size)
        self._ready: tuple[int, Sequence[TrainingSample], Sequence[Patch]] = -1, (), ()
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
            patches = run_tasks([partial(self._patch, step, samples, slot) for slot in slots])
        learning = [partial(self._learn_from, *pair) for pair in zip(patches, self._slots, strict=True)]
        updates = [
            partial(self._update_layers, step, self._largest_first[slot :: len(slots)]) for slot in slots
        ]
        drawing = [partial(self._patch, step + 1, samples, slot) for slot in slots]
        early, _ = _side_by_side(drawing[::2], learning)
        late, are_finite = _side_by_side(drawing[1::2], updates)
        self._ready = step + 1, samples, list(chain(*zip(early, late, strict=True)))
        return all(are_finite)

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

    def _learn_from(self, patch: Patch, gradient: Arrays) -> None:
        plan, architecture = self._plan, self._plan.architecture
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

    def _update_layers(self, step: int, layers: Sequence[str]) -> bool:
        optimiser, total = self._plan.optimiser, 0.0
        share = optimiser.schedule(step, self._plan.steps)
        for layer in layers:
            for name in (layer, f"{layer}.bias"):
                weights, slots, momentum = self.weights[name], self._gradients[name], self.momentum[name]
                if _is_hidden(name):
                    muon_step(weights, slots, momentum, share * optimiser.muon_rate, optimiser.weight_decay)
                else:
                    rate = share * optimiser.adam_rate
                    Adam().step(weights, slots.sum(axis=0), momentum, self.power[name], rate, step)
                    slots.fill(0)
            write_operands(self.weights[layer], self._forward[layer], self._backward[layer])
            # Muon mixes all of a layer's gradient into each weight, so one row tells.
            total += self.weights[layer][0, 0].sum() + weights.sum()
        return math.isfinite(total)


def _side_by_side(drawing: Sequence[Task], others: Sequence[Task]) -> tuple[list[Any], list[Any]]:
    """Drawing a patch needs the interpreter and the other tasks do not, so each goes before two of those."""
    results = run_tasks(list(chain(*zip(drawing, others[::2], others[1::2], strict=True))))
    return results[::3], results[1::3] + results[2::3]


def _is_hidden(name: str) -> bool:
    return name not in HEADS and not name.endswith(".bias")
