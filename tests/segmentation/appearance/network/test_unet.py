from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from medmrf.segmentation.appearance.network.architecture import plan_architecture
from medmrf.segmentation.appearance.network.layers import program
from medmrf.segmentation.appearance.network.layers.layout import Layout
from medmrf.segmentation.appearance.network.layers.matrix_multiplication import (
    HAS_FAST_BFLOAT16,
    add_weight_gradient,
    convolve,
)
from medmrf.segmentation.appearance.network.layers.precision import weight_operands
from medmrf.segmentation.appearance.network.training.optimiser import orthogonalised
from medmrf.segmentation.appearance.network.unet import HEADS, UNet, aligned_copy, initial_weights


@given(st.lists(st.integers(1, 6), min_size=2, max_size=3), st.sampled_from([16, 32, 48]), st.data())
def test_convolution_and_its_weight_gradient_match_scipy(shape, outputs, data):
    kernel_shape = tuple(data.draw(st.sampled_from([1, 3])) for _ in shape)
    random, layout, inputs = np.random.default_rng(0), Layout(tuple(shape)), 8
    source, gradients = (np.zeros((layout.size, width), np.float32) for width in (inputs, outputs))
    source[layout.cells] = random.normal(size=(*shape, inputs))
    gradients[layout.cells] = random.normal(size=(*shape, outputs))
    taps = random.normal(size=(*kernel_shape, inputs, outputs)).astype(np.float32)
    bias = random.normal(size=outputs).astype(np.float32)
    runs = layout.runs(kernel_shape)
    weights = taps.reshape(len(runs), -1, outputs)
    result, gradient = np.zeros_like(gradients), np.zeros_like(weights)

    convolve(source, runs, weights, bias, 1.0, result, layout.first, layout.last)
    add_weight_gradient(source, runs, gradients, gradient, layout.first, layout.last)

    for output in range(outputs):
        expected = bias[output] + sum(
            ndimage.correlate(source[layout.cells, i], taps[..., i, output], mode="constant")
            for i in range(inputs)
        )
        np.testing.assert_allclose(result[layout.cells, output], expected, atol=1e-3)
    padded = np.pad(source[layout.cells], [(size // 2,) * 2 for size in kernel_shape] + [(0, 0)])
    for tap in np.ndindex(kernel_shape):
        shifted = padded[tuple(slice(start, start + size) for start, size in zip(tap, shape, strict=True))]
        expected = shifted.reshape(-1, inputs).T @ gradients[layout.cells].reshape(-1, outputs)
        np.testing.assert_allclose(gradient.reshape(taps.shape)[tap], expected, atol=1e-3)


class Probe:
    """A network, whose loss is a fixed random sum of its heads' features."""

    def __init__(self, shape, spacing, regions, landmarks):
        random = np.random.default_rng(1)
        self.architecture = plan_architecture(shape, np.array(spacing, float), regions, landmarks, 3)
        self.shape, self.weights = (
            self.architecture.fitting_shape(shape),
            initial_weights(self.architecture, random),
        )
        self.channels = random.normal(size=(3, *self.shape)).astype(np.float32)
        self.network = UNet(self.architecture, self.shape)
        self.network.forward(self.weights, self.channels)
        self.factors = {
            name: random.normal(size=one.shape) for name, one in self.network.values.items() if name in HEADS
        }

    def loss(self, weights):
        self.network.forward(aligned_copy(weights), self.channels)
        return sum((self.network.values[name] * factor).sum() for name, factor in self.factors.items())

    def gradient(self, is_bfloat16, threads=1):
        network, forward, backward = UNet(self.architecture, self.shape, is_bfloat16), dict(self.weights), {}
        for name, layer in self.architecture.convolutions().items():
            forward[name], backward[name] = weight_operands(self.weights[name], layer.inputs, is_bfloat16)
        network.forward(forward, self.channels, threads)
        for scale in (9, 1):  # An earlier pass must leave nothing behind in the buffers.
            gradient = aligned_copy({name: 0 * values for name, values in self.weights.items()})
            for name, factor in self.factors.items():
                layout = network.layouts[0 if name == "regions" else self.architecture.landmark_level]
                network.gradients[name][layout.cells] = scale * factor[layout.cells]
            network.backward(backward, gradient, threads)
        return gradient


NETWORKS = [((32, 48), (1, 1), 3, 5), ((4, 16, 24), (8, 1, 1), 3, 0), ((8, 16, 8), (1, 1, 1), 0, 3)]


@pytest.mark.parametrize("network", NETWORKS)
def test_gradient_matches_finite_differences(network):
    probe = Probe(*network)
    for name, gradient in probe.gradient(False).items():
        size = np.linalg.norm(gradient)
        higher, lower = (
            probe.weights | {name: probe.weights[name] + step * gradient / size} for step in (2e-3, -2e-3)
        )
        assert (probe.loss(higher) - probe.loss(lower)) / 4e-3 == pytest.approx(size, rel=0.05), name


@pytest.mark.parametrize("network", NETWORKS)
def test_layers_that_threads_share_give_the_same_bits(network, monkeypatch):
    monkeypatch.setattr(program, "LEAST_MULTIPLICATIONS", 1)
    probe = Probe(*network)
    np.testing.assert_equal(probe.gradient(HAS_FAST_BFLOAT16, 5), probe.gradient(HAS_FAST_BFLOAT16))


@pytest.mark.skipif(not HAS_FAST_BFLOAT16, reason="this processor trains in float32")
@pytest.mark.parametrize("network", NETWORKS)
def test_bfloat16_gives_the_gradient_of_float32_up_to_rounding(network):
    # With no kink, rounding flips no unit from one slope to the other.
    probe = Probe(*network)
    probe.architecture = replace(probe.architecture, negative_slope=1.0)
    exact, rounded = probe.gradient(False), probe.gradient(True)
    for name in exact:
        assert np.linalg.norm(rounded[name] - exact[name]) <= 0.02 * np.linalg.norm(exact[name]), name


@pytest.mark.parametrize("shape", [(90, 16), (16, 48)])
def test_orthogonalising_keeps_directions_and_levels_their_sizes(shape):
    matrix = 1e-3 * np.random.default_rng(0).normal(size=shape).astype(np.float32)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    sizes = left.T @ orthogonalised(matrix) @ right.T
    np.testing.assert_allclose(sizes, np.eye(16), atol=0.35)
