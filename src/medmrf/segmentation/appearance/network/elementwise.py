"""The network's kernels other than convolution: leaky ReLU, average pooling and space-to-depth packing."""

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import finite_kernel

# The slope below zero. Without normalising layers, a unit with none could die for good.
NEGATIVE_SLOPE = np.float32(0.1)


@finite_kernel
def leaky_relu(values: Floats) -> None:
    for i in range(len(values)):
        values[i] *= np.float32(1) if values[i] > 0 else NEGATIVE_SLOPE


@finite_kernel
def leaky_relu_gradient(values: Floats, gradient: Floats) -> None:
    for i in range(len(values)):
        gradient[i] *= np.float32(1) if values[i] > 0 else NEGATIVE_SLOPE


@finite_kernel
def clear_rows(values: Floats, rows: Ints) -> None:
    for row in rows:
        for channel in range(values.shape[1]):
            values[row, channel] = 0


@finite_kernel
def add_rows(values: Floats, total: Floats) -> None:
    for row in range(len(values)):
        for i in range(len(total)):
            total[i] += values[row, i]


@finite_kernel
def add_to_parents(fine: Floats, children: Ints, coarse: Floats, parents: Ints, scale: float) -> None:
    """Add to each parent the scaled sum of its children."""
    for cell in range(len(parents)):
        parent = np.uintp(parents[cell])
        for member in range(children.shape[1]):
            child = np.uintp(children[cell, member])
            for channel in range(fine.shape[1]):
                coarse[parent, channel] += np.float32(scale) * fine[child, channel]


@finite_kernel
def add_to_children(fine: Floats, children: Ints, coarse: Floats, parents: Ints, scale: float) -> None:
    """Add to each child its scaled parent: the transpose of `add_to_parents`."""
    for cell in range(len(parents)):
        parent = np.uintp(parents[cell])
        for member in range(children.shape[1]):
            child = np.uintp(children[cell, member])
            for channel in range(fine.shape[1]):
                fine[child, channel] += np.float32(scale) * coarse[parent, channel]


@finite_kernel
def pack(planes: Floats, slots: Ints, features: Floats) -> None:
    """Copy planes (channels, voxels) into flat features, each voxel's channels starting at its slot."""
    for channel in range(len(planes)):
        plane, shifted = planes[channel], features[channel:]
        for voxel in range(len(slots)):
            shifted[slots[voxel]] = plane[voxel]


@finite_kernel
def unpack(planes: Floats, slots: Ints, features: Floats) -> None:
    for channel in range(len(planes)):
        plane, shifted = planes[channel], features[channel:]
        for voxel in range(len(slots)):
            plane[voxel] = shifted[slots[voxel]]
