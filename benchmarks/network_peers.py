"""Our U-Net's forward and backward pass, beside the same network in PyTorch, on one core.

    python -m benchmarks.network_peers

It needs the CPU build of `torch`, which the group `peers` leaves out: the usual wheel takes gigabytes.
"""

import time
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks.measuring import print_table, timed
from medmrf.segmentation.appearance.network.architecture import plan_architecture
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import HAS_FAST_BFLOAT16
from medmrf.segmentation.appearance.network.layers.precision import weight_operands
from medmrf.segmentation.appearance.network.unet import HEADS, UNet, aligned_copy, initial_weights

PATCHES = 4
NETWORKS = {"chest": ((224, 224), 5, 166), "abdomen": ((48, 48, 48), 13, 0)}


def our_step(architecture, shape, is_bfloat16):
    random, network = np.random.default_rng(0), UNet(architecture, shape, is_bfloat16)
    weights, backward = initial_weights(architecture, random), {}
    gradient, channels = aligned_copy(weights), random.random((2, *shape), np.float32)
    for name, layer in architecture.convolutions().items():
        weights[name], backward[name] = weight_operands(weights[name], layer.inputs, is_bfloat16)

    def step():
        for _ in range(PATCHES):
            network.forward(weights, channels)
            for head in network.values.keys() & HEADS:
                network.gradients[head][:] = network.values[head]
            network.backward(backward, gradient)

    return step


def torch_step(architecture, shape, is_bfloat16):
    """Channels last, with all patches in one batch, and the input already packed."""
    layers, is_2d = architecture.convolutions(), len(shape) == 2
    kind, pool = (
        (torch.nn.Conv2d, functional.avg_pool2d) if is_2d else (torch.nn.Conv3d, functional.avg_pool3d)
    )
    order = torch.channels_last if is_2d else torch.channels_last_3d
    modules = {
        name: kind(one.inputs, one.outputs, one.kernel_shape, padding="same").to(memory_format=order)
        for name, one in layers.items()
    }
    cells = np.floor_divide(shape, architecture.blocks[0])
    packed = torch.rand(PATCHES, layers["enter0"].inputs, *cells).contiguous(memory_format=order)

    def step():
        values = {"input": packed}
        with torch.autocast("cpu", torch.bfloat16, enabled=is_bfloat16):
            for name, (source, level, *_, has_relu) in layers.items():
                if source.startswith("pool"):
                    values[source] = pool(values[f"down{level - 1}"], architecture.blocks[level])
                elif source.startswith("merge"):
                    coarse, block = values[f"narrow{level + 1}"], architecture.blocks[level + 1]
                    values[source] = values[f"down{level}"] + functional.interpolate(
                        coarse, scale_factor=block
                    )
                result = modules[name](values[source])
                values[name] = (
                    functional.leaky_relu_(result, architecture.negative_slope) if has_relu else result
                )
        heads = [values[head] for head in HEADS if head in values]
        torch.autograd.backward(heads, [head.detach() for head in heads])

    return step


if __name__ == "__main__":
    torch.set_num_threads(1)
    rows = []
    for name, (shape, *counts) in NETWORKS.items():
        architecture = plan_architecture(shape, np.ones(len(shape)), *counts)
        for is_bfloat16 in (False, True)[: 1 + HAS_FAST_BFLOAT16]:
            measured = partial(timed, repeats=5, clock=time.process_time)
            ours, theirs = (
                measured(make(architecture, shape, is_bfloat16))[1] for make in (our_step, torch_step)
            )
            rows.append(
                [name, "bfloat16" if is_bfloat16 else "float32", 1e3 * ours, 1e3 * theirs, theirs / ours]
            )
    print_table(["four patches", "precision", "medmrf, CPU ms", "PyTorch", "times as fast"], rows)
