import numpy as np
import pytest
from scipy import ndimage

from medmrf import Image, LabelGrids
from medmrf.segmentation.appearance.learning import TrainingSample
from medmrf.segmentation.appearance.network.appearance import Heatmaps, PredictionSettings
from medmrf.segmentation.appearance.network.losses import LossSettings, landmark_loss, region_loss
from medmrf.segmentation.appearance.network.spatial_augmentation import SpatialAugmentation, random_patch
from medmrf.segmentation.costs import window_pixels


def slope_along(loss, values, direction):
    step = np.float32(0.02) * direction
    return (loss(values + step)[0] - loss(values - step)[0]) / 0.04


def test_region_gradient_match_finite_differences_and_skip_the_unlabelled():
    random = np.random.default_rng(0)
    log_odds, direction = random.normal(0, 2, (2, 3, 5, 7)).astype(np.float32)
    coverage = random.random(log_odds.shape, np.float32)

    def loss(values):
        return region_loss(values, coverage, np.array([True, False, True]), LossSettings())

    gradients = loss(log_odds)[1]
    assert (gradients * direction).sum() == pytest.approx(slope_along(loss, log_odds, direction), rel=0.01)
    assert not gradients[1].any()


def test_landmark_gradient_match_finite_differences_and_skip_the_unseen():
    scores, direction = np.random.default_rng(0).normal(size=(2, 4, 6, 3)).astype(np.float32)

    def loss(values):
        return landmark_loss(
            values, np.array([[9.0, 30.0], [np.nan, np.nan], [99.0, 3.0]]), np.array([8, 8]), LossSettings()
        )

    gradients = loss(scores)[1]
    assert (gradients * direction).sum() == pytest.approx(slope_along(loss, scores, direction), rel=0.01)
    assert not gradients[..., 1:].any()


def test_costs_between_cells_recover_a_parabola():
    peaks, cell = np.array([[27.0, 38.0], [34.0, 29.0]]), np.array([8, 8])
    centres = np.moveaxis(np.indices((8, 9)), 0, -1) * 8 + 3.5
    scores = -((centres[:, :, None] - peaks) ** 2).sum(axis=-1).astype(np.float32) / 400
    windows = LabelGrids(peaks - 4, [[9, 7], [1, 8]])
    costs = Heatmaps(scores, cell).landmark_costs(windows)
    pixels, nodes = window_pixels(windows)
    remainder = costs / PredictionSettings().sharpening - ((pixels - peaks[nodes]) ** 2).sum(axis=1) / 400
    assert max(np.ptp(remainder[nodes == node]) for node in (0, 1)) < 1e-4


@pytest.mark.parametrize(
    ("shape", "spacing"), [((64, 72), (1, 1)), ((9, 48, 56), (8, 1, 1)), ((40, 44, 48), (1, 1, 1))]
)
def test_image_labels_and_landmarks_move_together(shape, spacing):
    middle = np.array(shape) // 2
    squares = (((np.moveaxis(np.indices(shape), 0, -1) - middle) * spacing) ** 2).sum(axis=-1)
    coverage = np.rint(255 * np.exp(-squares / 8)).astype(np.uint8)
    image = Image.from_array(coverage / np.float32(255), spacing)
    centre = image.grid.to_world(middle)
    example = TrainingSample(image, image.grid, coverage[None], np.ones(1, bool), centre[None], centre, False)
    patches = [
        random_patch(
            example, shape, np.array(spacing, float), SpatialAugmentation(), np.random.default_rng(seed)
        )
        for seed in range(8)
    ]
    centred = [patch for patch in patches if (np.abs(patch.landmarks[0] / shape - 0.5) < 0.3).all()]
    assert len(centred) >= 4
    for patch in centred:
        np.testing.assert_allclose(patch.coverage[0], patch.voxels, atol=1e-5)
        np.testing.assert_allclose(ndimage.center_of_mass(patch.voxels), patch.landmarks[0], atol=0.3)
