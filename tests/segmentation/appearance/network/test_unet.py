import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from medmrf.segmentation.appearance.network.architecture import plan_architecture
from medmrf.segmentation.appearance.network.layout import Layout
from medmrf.segmentation.appearance.network.matrix_multiplication import add_weight_gradient, convolve
from medmrf.segmentation.appearance.network.optimiser import orthogonalised
from medmrf.segmentation.appearance.network.unet import (
    Maps,
    UNet,
    aligned_copy,
    initial_weights,
    transpose_convolution,
)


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

    convolve(source, runs, weights, bias, result, layout.first, layout.last)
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


@pytest.mark.parametrize(
    ("shape", "spacing", "landmarks"),
    [((32, 48), (1, 1), 5), ((4, 16, 24), (8, 1, 1), 0), ((8, 16, 8), (1, 1, 1), 3)],
)
def test_gradient_matches_finite_differences(shape, spacing, landmarks):
    random = np.random.default_rng(1)
    architecture = plan_architecture(shape, np.array(spacing, float), 3, landmarks)
    shape = architecture.fitting_shape(shape)
    network, weights = UNet(architecture, shape), initial_weights(architecture, random)
    channels = random.normal(size=(2, *shape)).astype(np.float32)
    gradients = Maps(
        *(random.normal(size=maps.shape).astype(np.float32) for maps in network.forward(weights, channels))
    )
    transposed = {}
    for name, layer in architecture.convolutions().items():
        transposed[name] = np.zeros(
            layer._replace(inputs=layer.outputs, outputs=layer.inputs).weight_shape, np.float32
        )
        transpose_convolution(weights[name], layer.inputs, transposed[name])
    gradient = {name: np.zeros_like(values) for name, values in weights.items()}
    # An earlier pass must leave nothing behind in the buffers.
    network.backward(transposed, Maps(*(9 - maps for maps in gradients)), aligned_copy(gradient))
    network.backward(transposed, gradients, gradient)

    def loss(name, change):
        maps = network.forward(aligned_copy(weights | {name: weights[name] + change}), channels)
        return sum((found.astype(float) * slope).sum() for found, slope in zip(maps, gradients, strict=True))

    for name in weights:
        size = np.linalg.norm(gradient[name])
        change = 2e-3 * gradient[name] / size
        assert (loss(name, change) - loss(name, -change)) / 4e-3 == pytest.approx(size, rel=0.05), name


@pytest.mark.parametrize("shape", [(90, 16), (16, 40)])
def test_orthogonalising_keeps_directions_and_levels_their_sizes(shape):
    matrix = 1e-3 * np.random.default_rng(0).normal(size=shape).astype(np.float32)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    sizes = left.T @ orthogonalised(matrix) @ right.T
    np.testing.assert_allclose(sizes, np.eye(16), atol=0.35)
