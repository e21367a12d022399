"""The shape of the U-Net, chosen from the voxel spacing and the size of a training patch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.appearance.network.layers.layout import round_up
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import SIMD_WIDTH

# Channels at each level. A level with an eighth of the cells can afford more than one with a quarter.
WIDTHS = (16, 32, 64, 96, 128)
WIDTHS_OF_DETAIL = (32, 48, 64, 96)  # for cubes, and for thin structures
WIDTHS_OF_SMALL_PICTURES, SMALL_PATCH_PX = (32, 48, 64, 96, 128), 30_000  # which leave effort to spare
# An axis joins in pooling and convolving once its step is within this factor of the finest.
COMPARABLE_STEPS = 2.0
FEWEST_CELLS_TO_POOL = 6


class Convolution(NamedTuple):
    source: str  # another one, "input", the "pool" of the level above, or the "merge" with a skip connection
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
        """Return the layers in the order in which they run."""
        point, members, widths = (1,) * len(self.blocks[0]), math.prod(self.blocks[0]), self.widths
        # Across thick slices, one convolution a level gives the context at a third of the cost.
        in_plane = tuple(1 if block == 1 else 3 for block in self.blocks[0])
        layers, inputs = {}, round_up(self.input_channels * members, 8)
        for level, (shape, width) in enumerate(zip(self.kernel_shapes, widths, strict=True)):
            layers[f"enter{level}"] = Convolution(
                f"pool{level}" if level else "input", level, shape, inputs, width
            )
            layers[f"down{level}"] = Convolution(f"enter{level}", level, in_plane, width, width)
            inputs = width
        decoded = {len(widths) - 1: f"down{len(widths) - 1}"}
        for level in range(len(widths) - 1, self.output_level, -1):
            layers[f"narrow{level}"] = Convolution(
                decoded[level], level, point, widths[level], widths[level - 1], False
            )
            decoded[level - 1] = f"up{level - 1}"
            layers[f"up{level - 1}"] = layers[f"down{level - 1}"]._replace(source=f"merge{level - 1}")
        heads = {
            "regions": (0, self.region_count * members),
            "landmarks": (self.landmark_level, self.landmark_count),
        }
        for name, (level, count) in heads.items():
            if count:
                layers[name] = Convolution(
                    decoded[level], level, point, widths[level], round_up(count, SIMD_WIDTH), False
                )
        return layers

    def check(self, weights: Mapping[str, Floats], input_channels: int) -> None:
        """Refuse stored weights that would send a kernel out of bounds."""
        layers = self.convolutions()
        expected: dict[str, tuple[int, ...]] = {name: layer.weight_shape for name, layer in layers.items()}
        expected |= {f"{name}.bias": (layer.outputs,) for name, layer in layers.items()}
        is_regular = set(chain(*self.blocks)) <= {1, 2} and set(chain(*self.kernel_shapes)) <= {1, 3}
        is_regular &= input_channels == self.input_channels and not any(n % SIMD_WIDTH for n in self.widths)
        if (
            not is_regular
            or not expected.items() <= {name: one.shape for name, one in weights.items()}.items()
        ):
            raise InputError("the network's weights do not fit its layers")

    def multiplications(self, shape: tuple[int, ...]) -> int:
        """Count the multiplications of one forward pass."""
        return sum(
            math.prod(layer.weight_shape) * math.prod(shape) // math.prod(self.cell(layer.level))
            for layer in self.convolutions().values()
        )


def is_small_picture(patch_shape: tuple[int, ...]) -> bool:
    return len(patch_shape) == 2 and math.prod(patch_shape) <= SMALL_PATCH_PX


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
    usual = WIDTHS_OF_SMALL_PICTURES if is_small_picture(patch_shape) else WIDTHS
    widths = WIDTHS_OF_DETAIL if is_cubic or is_fine else usual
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
