"""The network's kernels other than convolution: leaky ReLU's gradient, pooling and space-to-depth packing."""

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import finite_kernel
from medmrf.runtime.simd import broadcast, load, store
from medmrf.segmentation.appearance.network.layers.layout import POSITION_MULTIPLE
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import SIMD_WIDTH


@finite_kernel
def clear_rows(values: Floats, rows: Ints) -> None:
    for row in rows:
        for channel in range(values.shape[1]):
            values[row, channel] = 0


@finite_kernel
def leaky_relu_gradient(values: Floats, slope: float, gradient: Floats, bias_gradient: Floats) -> None:
    """Carry `gradient` back through the activation that gave `values`, and add its sum to the bias's."""
    # Several positions to a row, because rows of few channels would not fill the vectors.
    width = len(bias_gradient)
    totals, one, leak = np.zeros(POSITION_MULTIPLE * width, np.float32), np.float32(1), np.float32(slope)
    results, rows = values.reshape(-1, len(totals)), gradient.reshape(-1, len(totals))
    for row in range(len(rows)):
        for i in range(len(totals)):
            rows[row, i] = passed = rows[row, i] * (one if results[row, i] > 0 else leak)
            totals[i] += passed
    for i in range(len(totals)):
        bias_gradient[i % width] += totals[i]


@finite_kernel
def pool(fine: Floats, children: Ints, coarse: Floats, parents: Ints, scale: float) -> None:
    """Set each parent to the scaled sum of its children."""
    width = fine.shape[1]
    for cell in range(len(parents)):
        for channel in range(0, width, SIMD_WIDTH):
            total = broadcast(fine, 0)
            for member in range(children.shape[1]):
                total = total + load(fine, children[cell, member] * width + channel)
            store(coarse, parents[cell] * width + channel, total * scale)


@finite_kernel
def unpool(fine: Floats, children: Ints, coarse: Floats, parents: Ints, scale: float, result: Floats) -> None:
    """Set `result` to each child plus its scaled parent: the transpose of `pool`."""
    width = fine.shape[1]
    for cell in range(len(parents)):
        for channel in range(0, width, SIMD_WIDTH):
            parent = load(coarse, parents[cell] * width + channel) * scale
            for member in range(children.shape[1]):
                child = children[cell, member] * width + channel
                store(result, child, load(fine, child) + parent)


@finite_kernel
def pack(planes: Floats, slots: Ints, features: Floats) -> None:
    """Copy planes (channels, voxels) into flat features, each voxel's channels starting at its slot."""
    for channel in range(len(planes)):
        plane, shifted = planes[channel], features[channel:]
        for voxel in range(len(slots)):
            shifted[slots[voxel]] = plane[voxel]


@finite_kernel
def unpack(planes: Floats, slots: Ints, features: Floats) -> None:
    # In pieces, whose features stay in the cache for all channels.
    for first in range(0, len(slots), 512):
        own = slots[first : first + 512]
        for channel in range(len(planes)):
            plane, shifted = planes[channel, first:], features[channel:]
            for voxel in range(len(own)):
                plane[voxel] = shifted[own[voxel]]
