import numpy as np
import pytest
from scipy import ndimage

from medmrf.imaging.sampling import Field, inside, sample, used_spans


@pytest.mark.parametrize(("shape", "size"), [((2, 9), (5, 40)), ((7, 2, 5), (2, 3, 40))])
def test_sampling_gives_linear_interpolation_and_its_gradient(shape, size):
    random, ndim = np.random.default_rng(0), len(shape)
    channels = random.normal(size=(2, *shape)).astype(np.float32)
    # Positions stay a fifth of a voxel from the creases between cells.
    matrix = np.column_stack([random.integers(-1, 2, (ndim, 2 * ndim)) / 2, np.full(ndim, 0.2)])
    matrix[:, ndim - 1] = 0.5 * np.eye(ndim)[-1]
    field = random.integers(-4, 9, (ndim, *size)).astype(np.float32)
    is_used = np.ones(size, bool)
    is_used[..., 0, :], is_used[..., 1, :7], is_used[..., 2, 30:] = False, False, False

    def positions(at):
        return np.tensordot(matrix, np.concatenate([np.indices(size), at, np.ones((1, *size))]), 1)

    def reference(at):
        return np.stack(
            [ndimage.map_coordinates(each, positions(at), float, 1, "nearest") for each in channels]
        )

    gradients = np.zeros((2, ndim, *size), np.float32)
    values, spans = np.zeros((2, *size), np.float32), used_spans(is_used)
    sample(channels, matrix, Field.of_voxels(field), spans=spans, values=values, gradients=gradients)
    np.testing.assert_allclose(values, reference(field) * is_used, atol=1e-5)
    for axis, unit in enumerate(np.eye(ndim).reshape(ndim, ndim, *[1] * ndim)):
        expected = (reference(field + 0.01 * unit) - reference(field - 0.01 * unit)) / 0.02
        np.testing.assert_allclose(gradients[:, axis], expected * is_used, atol=1e-3)
    is_inside = (np.abs(positions(field).T + 0.5 - np.array(shape) / 2) <= np.array(shape) / 2).T.all(axis=0)
    np.testing.assert_array_equal(inside(matrix, Field.of_voxels(field), np.array(shape)), is_inside)
