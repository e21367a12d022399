"""The U-Net's forward pass, and the gradient of its weights."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.segmentation.appearance.network.architecture import Architecture
from medmrf.segmentation.appearance.network.layers import elementwise
from medmrf.segmentation.appearance.network.layers.layout import Layout, aligned_zeros, split_into_blocks
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import add_weight_gradient, convolve
from medmrf.segmentation.appearance.network.layers.precision import Operands

Weights = Mapping[str, Array]
HEADS = ("regions", "landmarks")
# Most voxels are background, and a network that starts by saying so wastes no steps on it.
INITIAL_LOG_ODDS = -3.0
_NO_BIAS = np.empty(0, np.float32)


class Maps(NamedTuple):
    regions: Floats  # (structures, *shape): log-odds
    landmarks: Floats  # (*cells, landmarks): log-probabilities of position, less a constant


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
        self._depth = len(architecture.blocks)
        self.layouts = [
            Layout(tuple(np.floor_divide(shape, architecture.cell(level)).tolist()))
            for level in range(self._depth)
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
        self.values: dict[str, Floats] = {}
        self._tape: list[tuple[Any, ...]] = []  # the steps of the last forward pass

    @cached_property
    def gradients(self) -> dict[str, Floats]:
        gradients = {name: aligned_zeros(*values.shape) for name, values in self.values.items()}
        # A sum passes its gradient on unchanged, so a skip connection shares it.
        merges = {name: name.replace("merge", "down") for name in gradients if name.startswith("merge")}
        return gradients | {name: gradients[skip] for name, skip in merges.items()}

    def forward(self, weights: Weights, channels: Floats) -> None:
        """Run the network on float32 of shape (channels, *shape)."""
        architecture, latest = self._architecture, "input"
        self._tape.clear()
        packed = self._buffer("input", 0, self._layers["enter0"].inputs)
        elementwise.pack(channels.reshape(architecture.input_channels, -1), self._input_slots, packed.ravel())
        for level in range(self._depth):
            if level:
                latest = self._pool(latest, level)
            latest = self._convolve(weights, f"enter{level}", latest)
            latest = self._convolve(weights, f"down{level}", latest)
        for level in reversed(range(architecture.output_level, self._depth)):
            if level < self._depth - 1:
                latest = self._convolve(weights, f"narrow{level + 1}", latest)
                latest = self._merge(latest, f"down{level}", level)
                latest = self._convolve(weights, f"up{level}", latest)
            if level == architecture.landmark_level and architecture.landmark_count:
                self._convolve(weights, "landmarks", latest)
        if architecture.region_count:
            self._convolve(weights, "regions", latest)

    def maps(self) -> Maps:
        """Return copies of what the last forward pass gave."""
        architecture, landmarks = self._architecture, np.empty(0, np.float32)
        regions = np.empty((architecture.region_count, *self._shape), np.float32)
        if len(regions):
            planes = regions.reshape(len(regions), -1)
            elementwise.unpack(planes, self.region_slots, self.values["regions"].ravel())
        if count := architecture.landmark_count:
            landmarks = self.values["landmarks"][self.layouts[architecture.landmark_level].cells, :count]
        return Maps(regions, landmarks)

    def backward(self, transposed_weights: Weights, gradient: Weights) -> None:
        """Add to `gradient` that of a loss whose gradients in the heads have been set."""
        undo: dict[str, Callable[..., None]] = {
            "convolve": partial(self._convolve_back, transposed_weights, gradient, set()),
            "pool": self._pool_back,
            "merge": self._merge_back,
        }
        for step, *arguments in reversed(self._tape):
            undo[step](*arguments)

    def _slots(self, channels: int, width: int) -> Ints:
        """Return where each voxel's first channel lies among the flat features of level 0."""
        voxels = np.arange(math.prod(self._shape)).reshape(self._shape)
        members = split_into_blocks(voxels, self._architecture.blocks[0])
        slots = np.empty(voxels.size, np.uint32)
        slots[members] = self.layouts[0].cells.reshape(-1, 1) * width + np.arange(members.shape[1]) * channels
        return slots

    def _buffer(self, name: str, level: int, channels: int) -> Floats:
        if name not in self.values:
            self.values[name] = aligned_zeros(self.layouts[level].size, channels)
        return self.values[name]

    def _slope(self, name: str) -> float:
        return self._architecture.negative_slope if self._layers[name].has_relu else 1.0

    def _convolve(self, weights: Weights, name: str, source: str) -> str:
        layer, words = self._layers[name], self._operands.summed_over_channels(self.values[source])
        layout, bias = self.layouts[layer.level], weights[f"{name}.bias"]
        result, span = self._buffer(name, layer.level, layer.outputs), (layout.first, layout.last)
        convolve(words, self._runs[name], weights[name], bias, self._slope(name), result, *span)
        elementwise.clear_rows(result, layout.gaps)
        self._tape.append(("convolve", name, source))
        return name

    def _convolve_back(
        self, transposed_weights: Weights, gradient: Weights, reached: set[str], name: str, source: str
    ) -> None:
        layer, runs, incoming = self._layers[name], self._runs[name], self.gradients[name]
        layout, operands = self.layouts[layer.level], self._operands
        elementwise.clear_rows(incoming, layout.gaps)
        elementwise.leaky_relu_gradient(
            self.values[name], self._slope(name), incoming, gradient[f"{name}.bias"]
        )
        right, last = operands.summed_over_positions(incoming, layout, 1)
        left, _ = operands.summed_over_positions(self.values[source], layout, 0)
        add_weight_gradient(left, runs, right, gradient[name], layout.first, last)
        if source != "input":
            # The first convolution to reach a source in this pass overwrites its gradient, to save clearing.
            start = _NO_BIAS if source in reached else np.zeros(layer.inputs, np.float32)
            words, span = operands.summed_over_channels(incoming), (layout.first, layout.last)
            convolve(words, runs, transposed_weights[name], start, 1.0, self.gradients[source], *span)
            reached.add(source)

    def _pool(self, source: str, level: int) -> str:
        name, (children, parents) = f"pool{level}", self._families[level - 1]
        result = self._buffer(name, level, self.values[source].shape[1])
        elementwise.pool(self.values[source], children, result, parents, 1 / children.shape[1])
        self._tape.append(("pool", name, source, level))
        return name

    def _pool_back(self, name: str, source: str, level: int) -> None:
        (children, parents), fine = self._families[level - 1], self.gradients[source]
        if level <= self._architecture.output_level:
            fine.fill(0)  # no skip connection has written it
        elementwise.unpool(fine, children, self.gradients[name], parents, 1 / children.shape[1], fine)

    def _merge(self, coarse: str, skip: str, level: int) -> str:
        name, (children, parents) = f"merge{level}", self._families[level]
        result = self._buffer(name, level, self.values[skip].shape[1])
        elementwise.unpool(self.values[skip], children, self.values[coarse], parents, 1.0, result)
        self._tape.append(("merge", name, coarse, level))
        return name

    def _merge_back(self, name: str, coarse: str, level: int) -> None:
        children, parents = self._families[level]
        elementwise.pool(self.gradients[name], children, self.gradients[coarse], parents, 1.0)
