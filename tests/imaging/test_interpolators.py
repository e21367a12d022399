import numpy as np
import pytest
from scipy import ndimage

from medmrf.imaging.image import Image
from medmrf.imaging.interpolators import cubic, label_vote, spline_coefficients

SHAPES = [(7, 9), (2, 3), (5, 6, 8), (1, 4, 2)]


def points_in(shape, random):
    return random.uniform(-0.5, np.array(shape) - 0.5, (400, len(shape)))


@pytest.mark.parametrize("shape", SHAPES)
def test_cubic_is_scipys_spline(shape):
    random = np.random.default_rng(0)
    voxels, points = random.normal(size=shape), points_in(shape, random)
    coefficients = spline_coefficients(Image.from_array(voxels)).voxels
    expected = ndimage.map_coordinates(voxels, points.T, order=3, mode="mirror")
    np.testing.assert_allclose(cubic(coefficients, points, 9), expected, atol=1e-4)
    assert (cubic(coefficients, points + 20, 9) == 9).all()


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_vote_goes_to_the_highest_interpolated_mask(shape, dtype):
    random, values = np.random.default_rng(0), np.array([-1, 0, 1, 40], dtype)
    labels, points = random.choice(values, shape), points_in(shape, random)
    shares = [ndimage.map_coordinates((labels == v) * 1.0, points.T, order=1, mode="nearest") for v in values]
    np.testing.assert_array_equal(label_vote(labels, points, 9), values[np.argmax(shares, axis=0)])
    assert (label_vote(labels, points + 20, 9) == 9).all()
