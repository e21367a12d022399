"""The steps of training.

Gradients are summed in a fixed order, so the result depends neither on the number of threads nor
on where a run was interrupted.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.threads import Task, run_in_order, thread_count
from medmrf.segmentation.appearance.network.appearance import thread_network
from medmrf.segmentation.appearance.network.layers.layout import aligned_zeros
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import HAS_FAST_BFLOAT16
from medmrf.segmentation.appearance.network.layers.precision import weight_operands
from medmrf.segmentation.appearance.network.layers.tables import table_of
from medmrf.segmentation.appearance.network.training.losses import landmark_gradient, region_gradient
from medmrf.segmentation.appearance.network.training.optimiser import update_variables
from medmrf.segmentation.appearance.network.training.patches import Patch, PatchSource
from medmrf.segmentation.appearance.network.training.plan import TrainingPlan
from medmrf.segmentation.appearance.network.unet import HEADS, aligned_copy
from medmrf.segmentation.appearance.samples import TrainingSample
from medmrf.solvers.adam import Adam

Arrays = dict[str, Floats]


class DivergenceError(ArithmeticError):
    """The weights stopped being finite in the step that is its argument."""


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
        self._patches, self._reached = PatchSource(plan, is_bfloat16), 0
        patch_voxels, loss = np.prod(plan.patch_shape), plan.loss
        sizes = plan.configuration.region_voxels
        self._smoothing = np.minimum(loss.dice_smoothing * patch_voxels, loss.most_dice_smoothing * sizes)
        self._entropy_weight = float(loss.cross_entropy_weight / patch_voxels)
        self._threads = max(thread_count() // plan.patches_a_step, 1)  # for each patch
        self._landmark_cell = np.array(plan.architecture.cell(plan.architecture.landmark_level))

    def take_steps(
        self, steps: range, samples: Sequence[TrainingSample], report: Callable[[int], object]
    ) -> None:
        """Report now and then the step that has been reached. `DivergenceError` ends a run gone wrong."""
        self._reached = steps.start
        run_in_order(self._tasks(steps, samples), lambda: report(self._reached))

    def _tasks(self, steps: range, samples: Sequence[TrainingSample]) -> Iterator[Task]:
        """A thread that would have to wait draws a later patch. Others are drawn just before their use."""
        count = len(self._slots)
        undrawn = deque(
            partial(self._patches.draw, step, samples, slot) for step in steps for slot in range(count)
        )
        drawn: deque[Callable[[], Patch]] = deque()

        def while_waiting_for(tasks: Sequence[Task[None]]) -> Iterator[Task]:
            while undrawn and len(drawn) < 2 * count and not all(task.done() for task in tasks):
                yield (task := Task(undrawn.popleft()))
                drawn.append(task.result)

        updates: list[Task[None]] = []
        for step in steps:
            yield from while_waiting_for(updates)
            learning = [
                Task(self._learn_from, (drawn or undrawn).popleft(), own, updates) for own in self._slots
            ]
            yield from chain(learning, while_waiting_for(learning))
            updates = [Task(self._update, step, table, learning) for table in self._updates]
            yield from updates

    def _learn_from(self, draw: Callable[[], Patch], gradient: Arrays, updates: Sequence[Task[None]]) -> None:
        plan, architecture, patch = self._plan, self._plan.architecture, draw()
        network = thread_network(architecture, plan.patch_shape, self._is_bfloat16)
        for task in updates:
            task.result()
        network.forward(self._forward, patch.inputs, self._threads)
        if architecture.region_count:
            terms = math.prod(architecture.blocks[0]), patch.weights, self._smoothing, self._entropy_weight
            region_gradient(network.values["regions"], patch.targets, *terms, network.gradients["regions"])
        if architecture.landmark_count:
            place = network.layouts[architecture.landmark_level], patch.landmarks, self._landmark_cell
            landmark_gradient(network.values["landmarks"], *place, plan.loss, network.gradients["landmarks"])
        network.backward(self._backward, gradient, self._threads)

    def _update(self, step: int, table: Floats, learning: Sequence[Task[None]]) -> None:
        optimiser, like = self._plan.optimiser, self._backward["enter0"][:0].ravel()
        share = optimiser.schedule(step, self._plan.steps)
        adam = Adam().numbers(share * optimiser.adam_rate, step)
        for task in learning:
            task.result()
        self._reached = step
        total = update_variables(like, table, share * optimiser.muon_rate, optimiser.weight_decay, adam)
        if not math.isfinite(total):
            raise DivergenceError(step)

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
