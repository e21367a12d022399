"""The U-Net's forward pass, and the gradient of its weights."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import pairwise

import numpy as np

from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.segmentation.appearance.network.architecture import Architecture
from medmrf.segmentation.appearance.network.layers import elementwise
from medmrf.segmentation.appearance.network.layers.layout import Layout, aligned_zeros, split_into_blocks
from medmrf.segmentation.appearance.network.layers.program import (
    CLEAR_ROWS,
    POOL,
    RELU_GRADIENT,
    UNPOOL,
    Program,
)

Weights = Mapping[str, Array]
HEADS = ("regions", "landmarks")
# Most voxels are background, and a network that starts by saying so wastes no steps on it.
INITIAL_LOG_ODDS = -3.0
PROGRAMS_KEPT = 8  # a training needs one forwards, and one backwards for each patch of a step
_NO_BIAS = np.empty(0, np.float32)


def initial_weights(architecture: Architecture, random: np.random.Generator) -> dict[str, Floats]:
    """Draw weights that keep the size of the signal from layer to layer."""
    weights = {}
    for name, layer in architecture.convolutions().items():
        gain = 0.1 if name in HEADS else 2.0 if layer.has_relu and not name.startswith("up") else 1.0
        deviation = math.sqrt(gain / math.prod(layer.weight_shape[:2]))
        weights[name] = random.normal(0, deviation, layer.weight_shape)
        weights[f"{name}.bias"] = np.full(layer.outputs, INITIAL_LOG_ODDS if name == "regions" else 0.0)
    return aligned_copy(weights)


def aligned_copy(weights: Weights) -> dict[str, Floats]:
    copies = {name: aligned_zeros(*values.shape) for name, values in weights.items()}
    for name, values in weights.items():
        copies[name][...] = values
    return copies


class UNet:
    """The buffers for inputs of one shape. One thread uses it at a time.

    The losses work on the heads' own `values` and `gradients`, which saves unpacking and packing them.
    """

    def __init__(self, architecture: Architecture, shape: tuple[int, ...], is_bfloat16: bool = False) -> None:
        self._architecture, self._shape, self._is_bfloat16 = architecture, shape, is_bfloat16
        self._programs: dict[tuple[int, ...], tuple[Program, list[Array]]] = {}
        self._scratch: dict[int, Array] = {}
        self._layers = architecture.convolutions()
        self.layouts = [
            Layout(tuple(np.floor_divide(shape, architecture.cell(level)).tolist()))
            for level in range(len(architecture.blocks))
        ]
        self._families = [
            (split_into_blocks(fine.cells, block), coarse.cells.ravel())
            for (fine, coarse), block in zip(pairwise(self.layouts), architecture.blocks[1:], strict=True)
        ]
        self._runs = {
            name: self.layouts[layer.level].runs(layer.kernel_shape) for name, layer in self._layers.items()
        }
        self._input_slots = self._slots(architecture.input_channels, self._layers["enter0"].inputs)
        if architecture.region_count:
            self.region_slots = self._slots(architecture.region_count, self._layers["regions"].outputs)
        self.values = {
            name: aligned_zeros(self.layouts[layer.level].size, channels)
            for result, layer in self._layers.items()
            for name, channels in ((layer.source, layer.inputs), (result, layer.outputs))
        }

    @cached_property
    def gradients(self) -> dict[str, Floats]:
        gradients = {name: aligned_zeros(*values.shape) for name, values in self.values.items()}
        # A sum passes its gradient on unchanged, so a skip connection shares it.
        merges = {name: name.replace("merge", "down") for name in gradients if name.startswith("merge")}
        return gradients | {name: gradients[skip] for name, skip in merges.items()}

    def forward(self, weights: Weights, channels: Floats, threads: int = 1) -> None:
        """Run the network on float32 of shape (channels, *shape)."""
        architecture = self._architecture
        planes = channels.reshape(architecture.input_channels, -1)
        elementwise.pack(planes, self._input_slots, self.values["input"].ravel())
        self._run(self._write_forward, threads, weights)

    def _write_forward(self, program: Program, weights: Weights) -> None:
        for name, layer in self._layers.items():
            source, layout, result = self.values[layer.source], self.layouts[layer.level], self.values[name]
            if layer.source.startswith("pool"):
                children, parents = self._families[layer.level - 1]
                fine = self.values[f"down{layer.level - 1}"]
                program.add(POOL, fine, children, source, parents, 1 / children.shape[1])
            elif layer.source.startswith("merge"):
                children, parents = self._families[layer.level]
                skip, coarse = self.values[f"down{layer.level}"], self.values[f"narrow{layer.level + 1}"]
                program.add(UNPOOL, skip, children, coarse, parents, 1.0, source)
            bias = weights[f"{name}.bias"]
            program.convolve(source, self._runs[name], weights[name], bias, self._slope(name), result, layout)
            program.add(CLEAR_ROWS, result, layout.gaps)

    def maps(self) -> tuple[Floats, Floats]:
        """Return the last forward pass's log-odds (regions, *shape) and heatmaps (*cells, landmarks)."""
        architecture, landmarks = self._architecture, np.empty(0, np.float32)
        regions = np.empty((architecture.region_count, *self._shape), np.float32)
        if len(regions):
            planes = regions.reshape(len(regions), -1)
            elementwise.unpack(planes, self.region_slots, self.values["regions"].ravel())
        if count := architecture.landmark_count:
            landmarks = self.values["landmarks"][self.layouts[architecture.landmark_level].cells, :count]
        return regions, landmarks

    def backward(self, transposed_weights: Weights, gradient: Weights, threads: int = 1) -> None:
        """Add to `gradient` that of a loss whose gradients in the heads have been set."""
        self._run(self._write_backward, threads, transposed_weights, gradient)

    def _write_backward(self, program: Program, transposed_weights: Weights, gradient: Weights) -> None:
        reached = set()
        for name, layer in reversed(self._layers.items()):
            layout, runs = self.layouts[layer.level], self._runs[name]
            incoming, outgoing = self.gradients[name], self.gradients[layer.source]
            program.add(CLEAR_ROWS, incoming, layout.gaps)
            program.add(
                RELU_GRADIENT, self.values[name], self._slope(name), incoming, gradient[f"{name}.bias"]
            )
            program.add_weight_gradient(self.values[layer.source], runs, incoming, gradient[name], layout)
            if layer.source == "input":
                break
            # The first convolution to reach a source overwrites its gradient, to save clearing.
            start = _NO_BIAS if layer.source in reached else np.zeros(layer.inputs, np.float32)
            program.convolve(incoming, runs, transposed_weights[name], start, 1.0, outgoing, layout)
            reached.add(layer.source)
            if layer.source.startswith("pool"):
                children, parents = self._families[layer.level - 1]
                fine = self.gradients[f"down{layer.level - 1}"]
                if layer.level <= self._architecture.output_level:
                    program.add(CLEAR_ROWS, fine, children.ravel())  # no skip connection has written it
                program.add(UNPOOL, fine, children, outgoing, parents, 1 / children.shape[1], fine)
            elif layer.source.startswith("merge"):
                children, parents = self._families[layer.level]
                program.add(
                    POOL, outgoing, children, self.gradients[f"narrow{layer.level + 1}"], parents, 1.0
                )

    def _run(self, write: Callable[..., None], threads: int, *given: Weights) -> None:
        """Run the program for these very arrays, which are kept with it so that no others take their IDs."""
        arrays = [array for each in given for array in each.values()]
        if (key := (threads, *map(id, arrays))) not in self._programs:
            if len(self._programs) >= PROGRAMS_KEPT:
                self._programs.clear()
            program = Program(self._is_bfloat16, threads, self._scratch)
            write(program, *given)
            self._programs[key] = program, arrays
        self._programs[key][0].run()

    def _slots(self, channels: int, width: int) -> Ints:
        """Return where each voxel's first channel lies among the flat features of level 0."""
        block, layout = self._architecture.blocks[0], self.layouts[0]
        slots = np.uint32(layout.first * width)
        for axis, (size, side, stride) in enumerate(zip(self._shape, block, layout.strides, strict=True)):
            cells, members = np.divmod(np.arange(size), side)
            offsets = cells * stride * width + members * math.prod(block[axis + 1 :]) * channels
            slots = np.add.outer(slots, offsets.astype(np.uint32))
        return np.ravel(slots)

    def _slope(self, name: str) -> float:
        return self._architecture.negative_slope if self._layers[name].has_relu else 1.0
