"""What a training run will cost on this computer, known before it starts."""

import math
import time
from collections.abc import Sequence

from medmrf.runtime.threads import thread_count
from medmrf.segmentation.appearance.network.layers.layout import Layout, aligned_zeros
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import HAS_FAST_BFLOAT16, convolve
from medmrf.segmentation.appearance.network.layers.precision import weight_operands
from medmrf.segmentation.appearance.network.training.plan import TrainingPlan

# A step takes this many times the multiplications of its forward passes, at the speed of one layer: three
# for the two gradients, and the rest for augmentation and the losses.
STEP_OVER_FORWARD = 4.5
STEP_OVERHEAD = 7e9  # as much time as so many multiplications take, for the optimiser and for Python
BYTES_A_PATCH_VOXEL = 500  # of a thread's features, gradients and augmentation
BYTES_A_TARGET = 16
KERNEL_BYTES = 2**28  # of the code that is still to be compiled or loaded


def training_seconds(plans: Sequence[TrainingPlan]) -> float:
    total = 0.0
    for plan in plans:
        patch = STEP_OVER_FORWARD * plan.architecture.multiplications(plan.patch_shape)
        rounds = math.ceil(plan.patches_a_step / thread_count())
        total += plan.steps * rounds * (patch + STEP_OVERHEAD / plan.patches_a_step)
    return total / _multiplications_a_second()


def training_bytes(plans: Sequence[TrainingPlan]) -> int:
    """Return what the process holds now, with what the networks will add."""
    import psutil

    a_thread = sum(
        math.prod(plan.patch_shape) * (BYTES_A_PATCH_VOXEL + BYTES_A_TARGET * plan.architecture.region_count)
        for plan in plans
    )
    return psutil.Process().memory_info().rss + KERNEL_BYTES + thread_count() * a_thread


def _multiplications_a_second() -> float:
    layout, width, seconds = Layout((32, 32)), 64, []
    weights, _ = weight_operands(aligned_zeros(3, 3 * width, width), width, HAS_FAST_BFLOAT16)
    source = aligned_zeros(layout.size, weights.shape[1] // 3).view(weights.dtype)
    arguments = layout.runs((3, 3)), weights, aligned_zeros(width), 1.0, aligned_zeros(layout.size, width)
    for _ in range(10):
        start = time.perf_counter()
        convolve(source, *arguments, layout.first, layout.last)
        seconds.append(time.perf_counter() - start)
    return 9 * width * width * (layout.last - layout.first) / min(seconds)
