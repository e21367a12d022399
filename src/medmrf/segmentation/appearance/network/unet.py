"""The U-Net's forward pass, and the gradient of its weights."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise

import numpy as np

from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.segmentation.appearance.network.architecture import Architecture
from medmrf.segmentation.appearance.network.layers import elementwise
from medmrf.segmentation.appearance.network.layers.layout import Layout, aligned_zeros, split_into_blocks
from medmrf.segmentation.appearance.network.layers.precision import Operands
from medmrf.segmentation.appearance.network.layers.sharing import add_weight_gradient, convolve

Weights = Mapping[str, Array]
HEADS = ("regions", "landmarks")
# Most voxels are background, and a network that starts by saying so wastes no steps on it.
INITIAL_LOG_ODDS = -3.0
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
        self._architecture, self._shape, self._operands = architecture, shape, Operands(is_bfloat16)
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
        for name, layer in self._layers.items():
            source, layout, result = self.values[layer.source], self.layouts[layer.level], self.values[name]
            if layer.source.startswith("pool"):
                children, parents = self._families[layer.level - 1]
                fine = self.values[f"down{layer.level - 1}"]
                elementwise.pool(fine, children, source, parents, 1 / children.shape[1])
            elif layer.source.startswith("merge"):
                children, parents = self._families[layer.level]
                skip, coarse = self.values[f"down{layer.level}"], self.values[f"narrow{layer.level + 1}"]
                elementwise.unpool(skip, children, coarse, parents, 1.0, source)
            words, bias = self._operands.summed_over_channels(source), weights[f"{name}.bias"]
            convolve(words, self._runs[name], weights[name], bias, self._slope(name), result, layout, threads)
            elementwise.clear_rows(result, layout.gaps)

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
        reached = set()
        for name, layer in reversed(self._layers.items()):
            layout, runs, operands = self.layouts[layer.level], self._runs[name], self._operands
            incoming, outgoing = self.gradients[name], self.gradients[layer.source]
            elementwise.clear_rows(incoming, layout.gaps)
            bias_gradient = gradient[f"{name}.bias"]
            elementwise.leaky_relu_gradient(self.values[name], self._slope(name), incoming, bias_gradient)
            right, last = operands.summed_over_positions(incoming, layout, 1)
            left, _ = operands.summed_over_positions(self.values[layer.source], layout, 0)
            add_weight_gradient(left, runs, right, gradient[name], (layout.first, last), threads)
            if layer.source == "input":
                break
            # The first convolution to reach a source overwrites its gradient, to save clearing.
            start = _NO_BIAS if layer.source in reached else np.zeros(layer.inputs, np.float32)
            words = operands.summed_over_channels(incoming)
            convolve(words, runs, transposed_weights[name], start, 1.0, outgoing, layout, threads)
            reached.add(layer.source)
            if layer.source.startswith("pool"):
                children, parents = self._families[layer.level - 1]
                fine = self.gradients[f"down{layer.level - 1}"]
                if layer.level <= self._architecture.output_level:
                    fine.fill(0)  # no skip connection has written it
                elementwise.unpool(fine, children, outgoing, parents, 1 / children.shape[1], fine)
            elif layer.source.startswith("merge"):
                children, parents = self._families[layer.level]
                elementwise.pool(outgoing, children, self.gradients[f"narrow{layer.level + 1}"], parents, 1.0)

    def _slots(self, channels: int, width: int) -> Ints:
        """Return where each voxel's first channel lies among the flat features of level 0."""
        voxels = np.arange(math.prod(self._shape)).reshape(self._shape)
        members = split_into_blocks(voxels, self._architecture.blocks[0])
        slots = np.empty(voxels.size, np.uint32)
        slots[members] = self.layouts[0].cells.reshape(-1, 1) * width + np.arange(members.shape[1]) * channels
        return slots

    def _slope(self, name: str) -> float:
        return self._architecture.negative_slope if self._layers[name].has_relu else 1.0
