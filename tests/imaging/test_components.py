import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy import ndimage

from medmrf.imaging.components import label_components
from medmrf.imaging.filters import dilated


@given(
    array_shapes(min_dims=2, max_dims=3, min_side=0, max_side=9),
    st.floats(0, 1),
    st.booleans(),
    st.integers(0, 99),
)
def test_components_are_those_of_scipy(shape, share, by_corners, seed):
    mask = np.random.default_rng(seed).random(shape) < share
    expected = (
        ndimage.label(mask, np.ones((3,) * mask.ndim) if by_corners else None)[0] if mask.size else mask * 1
    )
    components, sizes = label_components(mask, by_corners)
    np.testing.assert_array_equal(components, expected)
    np.testing.assert_array_equal(sizes, np.bincount(expected.ravel())[1:])


@given(array_shapes(min_dims=2, max_dims=3, max_side=20), st.integers(0, 99))
def test_dilation_is_a_maximum_filter(shape, seed):
    random = np.random.default_rng(seed)
    mask, reach = random.random(shape) < 0.03, random.integers(0, 4, len(shape))
    np.testing.assert_array_equal(dilated(mask, reach), ndimage.maximum_filter(mask, 2 * reach + 1))
