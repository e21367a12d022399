import numpy as np
import pytest

from medmrf import InputError
from medmrf.imaging.filters import smooth
from medmrf.segmentation.appearance.network.inputs import PredictionSettings, input_channels


@pytest.mark.parametrize(
    ("shape", "spacing"), [((23, 41), (1, 1.5)), ((1, 30, 7), (1, 1, 1)), ((6, 19, 33), (20, 1, 2))]
)
def test_the_inputs_are_brightness_and_local_contrast(shape, spacing):
    voxels, spacing = np.random.default_rng(0).random((2, *shape), np.float32), np.array(spacing, float)
    focus = tuple(slice(size // 4, None) for size in shape)
    inputs = input_channels(voxels, focus, spacing, PredictionSettings((False, True)))
    seen = voxels[0][focus][..., ::2]
    for channel, brightness in enumerate(
        [(voxels[0] - seen.mean()) / (seen.std() + 0.01), (voxels[1] - 0.5) / 0.2]
    ):
        detail = brightness - smooth(brightness, 3 / spacing)
        contrast = detail / np.sqrt(smooth(detail**2, 6 / spacing) + 0.05**2)
        np.testing.assert_allclose(inputs[channel::2], [brightness, contrast], atol=1e-4)


@pytest.mark.parametrize(("shape", "ndim"), [((2, 5, 5), 2), ((1, 5, 5), 3)])
def test_settings_that_do_not_fit_never_reach_the_kernel(shape, ndim):
    with pytest.raises(InputError, match="other channels or another dimension"):
        input_channels(np.ones(shape), (slice(None),) * 2, np.ones(ndim), PredictionSettings())
