"""The U-Net's forward pass, and the gradient of its weights."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.appearance.network import elementwise
from medmrf.segmentation.appearance.network.architecture import INPUT_CHANNELS, LANDMARK_LEVEL, Architecture
from medmrf.segmentation.appearance.network.layout import (
    POSITION_MULTIPLE,
    Layout,
    aligned_zeros,
    split_into_blocks,
)
from medmrf.segmentation.appearance.network.matrix_multiplication import add_weight_gradient, convolve

Weights = Mapping[str, Floats]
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


def transpose_convolution(weights: Floats, inputs: int, transposed: Floats) -> None:
    """Write the weights of the convolution that carries a gradient back: taps reversed, channels swapped."""
    taps = weights.reshape(-1, inputs, weights.shape[-1])[::-1]
    transposed.reshape(len(taps), -1, inputs)[...] = taps.transpose(0, 2, 1)


class UNet:
    """The buffers for inputs of one shape. One thread uses it at a time."""

    def __init__(self, architecture: Architecture, shape: tuple[int, ...]) -> None:
        self._architecture, self._shape = architecture, shape
        self._layers = architecture.convolutions()
        self._depth = len(architecture.blocks)
        self._layouts = [
            Layout(tuple(np.floor_divide(shape, architecture.cell(level)).tolist()))
            for level in range(self._depth)
        ]
        self._families = [
            (split_into_blocks(fine.cells, block), coarse.cells.ravel())
            for (fine, coarse), block in zip(pairwise(self._layouts), architecture.blocks[1:], strict=True)
        ]
        self._runs = {
            name: self._layouts[layer.level].runs(layer.kernel_shape) for name, layer in self._layers.items()
        }
        self._input_slots = self._slots(INPUT_CHANNELS, self._layers["enter0"].inputs)
        self._region_slots = self._slots(architecture.region_count, self._layers["regions"].outputs)
        self._values: dict[str, Floats] = {}
        self._gradients: dict[str, Floats] = {}
        self._tape: list[tuple[Any, ...]] = []  # the steps of the last forward pass

    def forward(self, weights: Weights, channels: Floats) -> Maps:
        """Run the network on float32 of shape (channels, *shape)."""
        self._tape.clear()
        packed = self._buffer("input", 0, self._layers["enter0"].inputs)
        elementwise.pack(channels.reshape(INPUT_CHANNELS, -1), self._input_slots, packed.ravel())
        latest = "input"
        for level in range(self._depth):
            if level:
                latest = self._pool(latest, level)
            latest = self._convolve(weights, f"enter{level}", latest)
            latest = self._convolve(weights, f"down{level}", latest)
        landmarks = np.empty(0, np.float32)
        for level in reversed(range(self._depth)):
            if level < self._depth - 1:
                latest = self._convolve(weights, f"narrow{level + 1}", latest)
                latest = self._merge(latest, f"down{level}", level)
                latest = self._convolve(weights, f"up{level}", latest)
            if level == LANDMARK_LEVEL and self._architecture.landmark_count:
                scores = self._values[self._convolve(weights, "landmarks", latest)]
                landmarks = scores[self._layouts[level].cells, : self._architecture.landmark_count]
        scores = self._values[self._convolve(weights, "regions", latest)]
        regions = np.empty((self._architecture.region_count, len(self._region_slots)), np.float32)
        elementwise.unpack(regions, self._region_slots, scores.ravel())
        return Maps(regions.reshape(-1, *self._shape), landmarks)

    def backward(self, transposed_weights: Weights, gradients: Maps, gradient: Weights) -> None:
        """Add to `gradient` that of a loss whose gradients in the last forward pass's maps are given."""
        if not self._gradients:
            self._gradients = {name: aligned_zeros(*values.shape) for name, values in self._values.items()}
        regions = gradients.regions.reshape(-1, len(self._region_slots))
        elementwise.pack(regions, self._region_slots, self._gradients["regions"].ravel())
        if count := self._architecture.landmark_count:
            self._gradients["landmarks"][self._layouts[LANDMARK_LEVEL].cells, :count] = gradients.landmarks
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
        slots[members] = (
            self._layouts[0].cells.reshape(-1, 1) * width + np.arange(members.shape[1]) * channels
        )
        return slots

    def _buffer(self, name: str, level: int, channels: int) -> Floats:
        if name not in self._values:
            self._values[name] = aligned_zeros(self._layouts[level].size, channels)
        return self._values[name]

    def _convolve(self, weights: Weights, name: str, source: str) -> str:
        layer = self._layers[name]
        layout, bias = self._layouts[layer.level], weights[f"{name}.bias"]
        result = self._buffer(name, layer.level, layer.outputs)
        convolve(
            self._values[source], self._runs[name], weights[name], bias, result, layout.first, layout.last
        )
        elementwise.clear_rows(result, layout.gaps)
        if layer.has_relu:
            elementwise.leaky_relu(result.ravel())
        self._tape.append(("convolve", name, source))
        return name

    def _convolve_back(
        self, transposed_weights: Weights, gradient: Weights, reached: set[str], name: str, source: str
    ) -> None:
        layer, runs, gradients = self._layers[name], self._runs[name], self._gradients[name]
        layout = self._layouts[layer.level]
        span = layout.first, layout.last
        elementwise.clear_rows(gradients, layout.gaps)
        if layer.has_relu:
            elementwise.leaky_relu_gradient(self._values[name].ravel(), gradients.ravel())
        # Several positions to a row, because rows of few channels would not fill the vectors.
        totals = np.zeros((POSITION_MULTIPLE, layer.outputs), np.float32)
        elementwise.add_rows(gradients.reshape(-1, totals.size), totals.ravel())
        elementwise.add_rows(totals, gradient[f"{name}.bias"])
        add_weight_gradient(self._values[source], runs, gradients, gradient[name], *span)
        if source != "input":
            # The first convolution to reach a source in this pass overwrites its gradients, to save clearing.
            start = _NO_BIAS if source in reached else np.zeros(layer.inputs, np.float32)
            convolve(gradients, runs, transposed_weights[name], start, self._gradients[source], *span)
            reached.add(source)

    def _pool(self, source: str, level: int) -> str:
        name, (children, parents) = f"pool{level}", self._families[level - 1]
        result = self._buffer(name, level, self._values[source].shape[1])
        result.fill(0)
        elementwise.add_to_parents(self._values[source], children, result, parents, 1 / children.shape[1])
        self._tape.append(("pool", name, source, level))
        return name

    def _pool_back(self, name: str, source: str, level: int) -> None:
        (children, parents), gradients = self._families[level - 1], self._gradients
        elementwise.add_to_children(
            gradients[source], children, gradients[name], parents, 1 / children.shape[1]
        )

    def _merge(self, coarse: str, skip: str, level: int) -> str:
        name, (children, parents) = f"merge{level}", self._families[level]
        result = self._buffer(name, level, self._values[skip].shape[1])
        result[...] = self._values[skip]
        elementwise.add_to_children(result, children, self._values[coarse], parents, 1.0)
        self._tape.append(("merge", name, coarse, skip, level))
        return name

    def _merge_back(self, name: str, coarse: str, skip: str, level: int) -> None:
        (children, parents), gradients = self._families[level], self._gradients
        gradients[skip][...] = gradients[name]
        gradients[coarse].fill(0)
        elementwise.add_to_parents(gradients[name], children, gradients[coarse], parents, 1.0)
