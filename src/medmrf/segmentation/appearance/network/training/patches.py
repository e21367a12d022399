"""Drawing training patches. Each has random numbers of its own, whichever thread draws it."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.segmentation.appearance.network.appearance import thread_network
from medmrf.segmentation.appearance.network.inputs import input_channels
from medmrf.segmentation.appearance.network.training.intensity_augmentation import (
    augment_intensities,
    random_focus,
)
from medmrf.segmentation.appearance.network.training.losses import UNKNOWN
from medmrf.segmentation.appearance.network.training.patch_splines import PatchLattice
from medmrf.segmentation.appearance.network.training.plan import TrainingPlan
from medmrf.segmentation.appearance.network.training.spatial_augmentation import SampleGeometry, warp_randomly
from medmrf.segmentation.appearance.network.unet import UNet
from medmrf.segmentation.appearance.samples import TrainingSample

_NO_SLOTS: Ints = np.empty(0, np.uint32)


class Patch(NamedTuple):
    inputs: Floats
    targets: Array  # laid out as the head of the regions
    weights: Floats  # of each region's loss
    landmarks: Floats


class _Streams(threading.local):
    """Random numbers for each patch. Setting a counter is quicker than seeding anew."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.Generator(np.random.Philox(seed))
        self._start = self._random.bit_generator.state

    def of(self, step: int, slot: int) -> np.random.Generator:
        self._start["state"]["counter"][2:] = step, slot
        self._random.bit_generator.state = self._start
        return self._random


class PatchSource:
    def __init__(self, plan: TrainingPlan, is_bfloat16: bool) -> None:
        self._plan, self._is_bfloat16, self._streams = plan, is_bfloat16, _Streams(plan.seed)
        self._lattice = PatchLattice.of(plan.patch_shape, plan.configuration.spacing)
        self._geometry_of = cache(SampleGeometry.of)
        self._no_targets: Array | None = None

    def draw(self, step: int, samples: Sequence[TrainingSample], slot: int) -> Patch:
        plan, architecture, spacing = self._plan, self._plan.architecture, self._plan.configuration.spacing
        random = self._streams.of(step, slot)
        sample = samples[int(random.random() * len(samples))]
        slots, targets = _NO_SLOTS, np.empty(0, np.uint8)
        if architecture.region_count:
            network = thread_network(architecture, plan.patch_shape, self._is_bfloat16)
            slots, targets = network.region_slots, self._empty_targets(network)
        place = self._geometry_of(sample), self._lattice, plan.spatial
        voxels, landmarks = warp_randomly(sample, *place, random, slots, targets)
        augment_intensities(voxels, self._lattice, plan.intensity, random)
        inputs = input_channels(voxels, random_focus(plan.patch_shape, random), spacing, plan.prediction)
        return Patch(inputs, targets, sample.is_labelled / max(len(sample.is_labelled), 1), landmarks)

    def _empty_targets(self, network: UNet) -> Array:
        if self._no_targets is None:
            targets = np.full(network.values["regions"].size, UNKNOWN, np.uint8)
            for region in range(self._plan.architecture.region_count):
                targets[region:][network.region_slots] = 0
            self._no_targets = targets
        return self._no_targets.copy()
