import numpy as np
import pytest
from scipy import ndimage

from medmrf.segmentation.appearance.network.training.intensity_augmentation import (
    IntensityAugmentation,
    augment_intensities,
)
from medmrf.segmentation.appearance.network.training.patch_splines import PatchLattice
from medmrf.segmentation.appearance.samples import VALUE_STEP

NOTHING = IntensityAugmentation(*[0.0] * 9)
SHAPES = [(17, 40), (5, 9, 21)]


def changed(values, seed=0, **settings):
    voxels, patch = (
        (values[None] / VALUE_STEP).astype(np.float32),
        PatchLattice.of(values.shape, np.ones(values.ndim)),
    )
    augment_intensities(voxels, patch, [NOTHING._replace(**settings)], np.random.default_rng(seed))
    return voxels[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_table_of_tones_is_a_power(shape):
    values = np.random.default_rng(1).random(shape)
    np.testing.assert_allclose(changed(values), values, atol=1e-4)
    bent = changed(values, log_gamma=1.0)
    gamma = np.median(np.log(bent) / np.log(values))
    assert abs(gamma - 1) > 0.05
    np.testing.assert_allclose(bent, values**gamma, atol=2e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_blur_is_a_gaussian(shape):
    values = np.random.default_rng(1).random(shape)
    expected = ndimage.gaussian_filter(values, 0.4, mode="nearest")
    np.testing.assert_allclose(changed(values, blur_share=1.0, most_blur=0.4), expected, atol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_bias_field_is_a_cubic_spline_along_every_axis(shape):
    bias = changed(np.full(shape, 0.5), bias_field=100.0) - 0.5
    for axis, size in enumerate(shape):
        assert np.linalg.matrix_rank(np.moveaxis(bias, axis, 0).reshape(size, -1), 1e-4) == min(size, 6)


def test_borders_leave_the_middle_alone():
    values = np.random.default_rng(1).random((20, 30))
    is_changed = np.any(
        [abs(changed(values, seed, border_share=1.0) - values) > 1e-3 for seed in range(20)], axis=0
    )
    assert not is_changed[4:-4, 6:-6].any() and is_changed[[0, -1]].all() and is_changed[:, [0, -1]].all()
