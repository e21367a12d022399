import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from medmrf import Grid, Image
from medmrf.imaging.resample import interpolate, interpolate_affine, resample

shapes = st.lists(st.integers(1, 7), min_size=2, max_size=3)


@given(shapes, st.integers(0, 99))
def test_interpolation_matches_scipy(shape, seed):
    random = np.random.default_rng(seed)
    voxels, ndim = random.normal(size=shape), len(shape)
    matrix = np.eye(ndim + 1)
    matrix[:-1] += random.normal(0, 0.5, (ndim, ndim + 1))
    expected = ndimage.affine_transform(voxels, matrix, output_shape=(4,) * ndim, order=1, mode="nearest")
    np.testing.assert_allclose(interpolate_affine(voxels[None], matrix, (4,) * ndim)[0], expected, atol=1e-5)
    points = np.moveaxis(np.indices((4,) * ndim), 0, -1) @ matrix[:-1, :-1].T + matrix[:-1, -1]
    np.testing.assert_allclose(interpolate(voxels, points), expected, atol=1e-5)


def test_fill_begins_half_a_voxel_past_the_last_centre():
    values = interpolate(np.ones((2, 2)), np.array([[1.4, 0], [1.6, 0], [0, -0.6]]), fill=7)
    assert values.tolist() == [1, 7, 7]


def test_shrinking_keeps_a_ramp_in_place_and_removes_stripes():
    rows, columns = np.indices((301, 403))
    coarse = Grid.upright((20, 30), 11.0, origin_mm=(40.0, 40.0))
    ramp = resample(Image.from_array(rows + 2.0 * columns), coarse).voxels
    expected = np.add.outer(40 + 11 * np.arange(20), 2 * (40 + 11 * np.arange(30)))
    np.testing.assert_allclose(ramp, expected, atol=0.01)
    assert np.abs(resample(Image.from_array((-1.0) ** columns), coarse).voxels).max() < 0.03


@pytest.mark.parametrize("ndim", [2, 3])
def test_no_points_give_no_values(ndim):
    assert interpolate(np.ones((3,) * ndim), np.empty((0, ndim))).shape == (0,)
