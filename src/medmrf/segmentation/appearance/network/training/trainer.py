"""One step of training.

Every patch has its own seed and gradients are summed in a fixed order, so the result depends neither
on the number of threads nor on where a run was interrupted.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.threads import map_in_threads, thread_count
from medmrf.segmentation.appearance.network.appearance import input_channels, thread_network
from medmrf.segmentation.appearance.network.layers.layout import aligned_zeros
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import HAS_FAST_BFLOAT16
from medmrf.segmentation.appearance.network.layers.precision import weight_operands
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
        self._largest_first = sorted(self._layers, key=lambda name: -weights[name].size)
        for name in self._layers:
            self._make_operands(name)
        patch_voxels, loss = np.prod(plan.patch_shape), plan.loss
        sizes = plan.configuration.region_voxels
        self._smoothing = np.minimum(loss.dice_smoothing * patch_voxels, loss.most_dice_smoothing * sizes)
        self._entropy_weight = float(loss.cross_entropy_weight / patch_voxels)
        self._threads = max(thread_count() // plan.patches_a_step, 1)  # for each patch
        self._no_targets: Array | None = None

    def take_step(self, step: int, samples: Sequence[TrainingSample]) -> bool:
        """Return whether all weights are still finite."""
        list(map_in_threads(partial(self._learn_from_patch, step, samples), range(self._plan.patches_a_step)))
        return all(list(map_in_threads(partial(self._update_layer, step), self._largest_first)))

    def _learn_from_patch(self, step: int, samples: Sequence[TrainingSample], slot: int) -> None:
        plan, architecture, spacing = self._plan, self._plan.architecture, self._plan.configuration.spacing
        random = np.random.default_rng([plan.seed, step, slot])
        sample = samples[int(random.integers(len(samples)))]
        warp = random_warp(sample, plan.patch_shape, spacing, plan.spatial, random)
        voxels = augment_intensities(warp.voxels(), spacing, plan.intensity, random)
        network = thread_network(architecture, plan.patch_shape, self._is_bfloat16)
        focus = random_focus(plan.patch_shape, random)
        network.forward(self._forward, input_channels(voxels, focus, spacing, plan.prediction), self._threads)
        if architecture.region_count:
            targets = self._empty_targets(network)
            warp.add_coverage(network.region_slots, targets)
            members, weights = (
                int(np.prod(architecture.blocks[0])),
                sample.is_labelled / len(sample.is_labelled),
            )
            terms = members, weights, self._smoothing, self._entropy_weight
            region_gradient(network.values["regions"], targets, *terms, network.gradients["regions"])
        if architecture.landmark_count:
            level = architecture.landmark_level
            place = network.layouts[level], warp.landmarks(), np.array(architecture.cell(level))
            landmark_gradient(network.values["landmarks"], *place, plan.loss, network.gradients["landmarks"])
        network.backward(
            self._backward, {name: slots[slot] for name, slots in self._gradients.items()}, self._threads
        )

    def _empty_targets(self, network: UNet) -> Array:
        if self._no_targets is None:
            targets = np.full(network.values["regions"].size, UNKNOWN, np.uint8)
            for region in range(self._plan.architecture.region_count):
                targets[region:][network.region_slots] = 0
            self._no_targets = targets
        return self._no_targets.copy()

    def _update_layer(self, step: int, layer: str) -> bool:
        optimiser = self._plan.optimiser
        share = optimiser.schedule(step, self._plan.steps)
        for name in (layer, f"{layer}.bias"):
            weights, slots, momentum = self.weights[name], self._gradients[name], self.momentum[name]
            if _is_hidden(name):
                muon_step(weights, slots, momentum, share * optimiser.muon_rate, optimiser.weight_decay)
            else:
                Adam().step(
                    weights, slots.sum(axis=0), momentum, self.power[name], share * optimiser.adam_rate, step
                )
                slots.fill(0)
        self._make_operands(layer)
        return bool(np.isfinite(np.vdot(self.weights[layer], self.weights[layer])))

    def _make_operands(self, layer: str) -> None:
        operands = weight_operands(self.weights[layer], self._layers[layer].inputs, self._is_bfloat16)
        self._forward[layer], self._backward[layer] = operands


def _is_hidden(name: str) -> bool:
    return name not in HEADS and not name.endswith(".bias")
