"""The shape of the U-Net, chosen from the voxel spacing and the size of a training patch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.appearance.network.layers.layout import round_up
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import SIMD_WIDTH

# Channels at each level. A level with an eighth of the cells can afford more than one with a quarter.
WIDTHS = (16, 32, 64, 96, 128)
WIDTHS_OF_CUBES = (32, 48, 64, 96)
WIDTHS_OF_DETAIL = (32, 48, 64, 96)
# An axis joins in pooling and convolving once its step is within this factor of the finest.
COMPARABLE_STEPS = 2.0
FEWEST_CELLS_TO_POOL = 6


class Convolution(NamedTuple):
    level: int
    kernel_shape: tuple[int, ...]
    inputs: int
    outputs: int
    has_relu: bool = True

    @property
    def weight_shape(self) -> tuple[int, int, int]:
        return math.prod(self.kernel_shape[:-1]), self.kernel_shape[-1] * self.inputs, self.outputs


@dataclass(frozen=True)
class Architecture:
    """Level l has cells of `blocks[l]` cells of the level above, and level 0 of that many voxels.

    Level 0 packs its voxels into channels and unpacks the regions again, so regions come out at full
    resolution although no layer works at it.
    """

    blocks: tuple[tuple[int, ...], ...]
    kernel_shapes: tuple[tuple[int, ...], ...]
    widths: tuple[int, ...]
    region_count: int
    landmark_count: int
    input_channels: int = 2
    landmark_level: int = 2  # their maps come from this level, and are interpolated between its cells
    negative_slope: float = 0.1  # without normalising layers, a unit with none could die for good

    @property
    def output_level(self) -> int:
        """The finest level that the decoder has to reach."""
        return 0 if self.region_count else self.landmark_level

    def cell(self, level: int) -> tuple[int, ...]:
        """Return the size of a level's cells, in voxels."""
        return tuple(np.prod(self.blocks[: level % len(self.blocks) + 1], axis=0).tolist())

    def fitting_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the smallest input shape of whole cells that holds `shape`."""
        return tuple(map(round_up, shape, self.cell(-1)))

    def convolutions(self) -> dict[str, Convolution]:
        point, members = (1,) * len(self.blocks[0]), math.prod(self.blocks[0])
        layers, inputs = {}, round_up(self.input_channels * members, 8)
        for level, (shape, width) in enumerate(zip(self.kernel_shapes, self.widths, strict=True)):
            # Across thick slices, one convolution a level gives the context at a third of the cost.
            in_plane = tuple(1 if block == 1 else 3 for block in self.blocks[0])
            layers[f"enter{level}"] = Convolution(level, shape, inputs, width)
            layers[f"down{level}"] = Convolution(level, in_plane, width, width)
            if level > self.output_level:
                layers[f"narrow{level}"] = Convolution(level, point, width, inputs, False)
                layers[f"up{level - 1}"] = layers[f"down{level - 1}"]
            inputs = width
        if self.region_count:
            outputs = round_up(self.region_count * members, SIMD_WIDTH)
            layers["regions"] = Convolution(0, point, self.widths[0], outputs, False)
        if self.landmark_count:
            outputs = round_up(self.landmark_count, SIMD_WIDTH)
            layers["landmarks"] = Convolution(
                self.landmark_level, point, self.widths[self.landmark_level], outputs, False
            )
        return layers

    def check(self, weights: Mapping[str, Floats], input_channels: int) -> None:
        """Refuse stored weights that would send a kernel out of bounds."""
        layers = self.convolutions()
        sides = (
            {side for sizes in self.blocks for side in sizes},
            {side for sizes in self.kernel_shapes for side in sizes},
        )
        expected: dict[str, tuple[int, ...]] = {name: layer.weight_shape for name, layer in layers.items()}
        expected |= {f"{name}.bias": (layer.outputs,) for name, layer in layers.items()}
        is_regular = (
            sides[0] <= {1, 2} and sides[1] <= {1, 3} and not any(width % SIMD_WIDTH for width in self.widths)
        )
        if (
            not is_regular
            or input_channels != self.input_channels
            or not expected.items() <= {name: one.shape for name, one in weights.items()}.items()
        ):
            raise InputError("the network's weights do not fit its layers")

    def multiplications(self, shape: tuple[int, ...]) -> int:
        """Count the multiplications of one forward pass."""
        return sum(
            math.prod(layer.weight_shape) * math.prod(shape) // math.prod(self.cell(layer.level))
            for layer in self.convolutions().values()
        )


def plan_architecture(
    patch_shape: tuple[int, ...],
    spacing: Floats,
    region_count: int,
    landmark_count: int,
    input_channels: int = 2,
    is_fine: bool = False,
) -> Architecture:
    """Pool each axis while its cells are comparable with the finest, and enough of them are left."""
    cell, blocks, kernel_shapes = np.ones(len(patch_shape), int), [], []
    is_cubic = len(spacing) == 3 and spacing.max() < COMPARABLE_STEPS * spacing.min()
    widths = WIDTHS_OF_CUBES if is_cubic else WIDTHS_OF_DETAIL if is_fine else WIDTHS
    # Points with no contour to refine them need finer maps, and a volume's cells hold more voxels.
    landmark_level = 1 if len(spacing) == 3 or not region_count else 2
    finest = spacing.argmin()
    for level in range(len(widths)):
        steps = spacing * cell
        has_room = (np.array(patch_shape) / cell >= FEWEST_CELLS_TO_POOL) | (level <= 2)
        block = np.where((steps < COMPARABLE_STEPS * steps[finest]) & has_room, 2, 1)
        if block.max() == 1:
            break
        cell *= block
        steps = spacing * cell
        blocks.append(tuple(block.tolist()))
        kernel_shapes.append(tuple(np.where(steps <= COMPARABLE_STEPS * steps[finest], 3, 1).tolist()))
    return Architecture(
        tuple(blocks),
        tuple(kernel_shapes),
        widths[: len(blocks)],
        region_count,
        landmark_count,
        input_channels,
        landmark_level,
    )
