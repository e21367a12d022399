from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from medmrf import Grid
from medmrf.segmentation.appearance.network.training.losses import UNKNOWN, WHOLE
from medmrf.segmentation.appearance.network.training.spatial_augmentation import (
    SpatialAugmentation,
    random_warp,
)
from medmrf.segmentation.appearance.plan import Framing
from medmrf.segmentation.appearance.samples import IGNORED_CODE, VALUE_STEP, TrainingSample

SETTINGS = SpatialAugmentation(background_share=0, mirror_axes=(0, 1), turns_freely=True)


def ball_sample(shape, spacing):
    """A ball that is in both regions, whose rim is in the first. The channels show the two."""
    grid, middle = Grid.upright(shape, spacing), np.array(shape) // 2
    radii = np.linalg.norm((np.moveaxis(np.indices(shape), 0, -1) - middle) * spacing, axis=-1)
    codes = np.select([radii < 3, radii < 5], [3, 2]).astype(np.uint8)
    voxels = np.rint(np.array([codes >= 2, codes == 3]) / VALUE_STEP).astype(np.uint16)
    owners, centre = np.array([[-1, -1], [-1, -1], [0, -1], [0, 1]]), grid.to_world(middle)[None]
    framing = Framing(grid, grid, centre, [centre])
    return TrainingSample(lambda: voxels, grid, lambda: codes, grid, owners, np.ones(2, bool), framing, False)


def coverage_of(warp):
    targets = np.zeros((*warp.shape, 2), np.uint8)
    warp.add_coverage(np.arange(0, targets.size, 2, dtype=np.uint32), targets.reshape(-1))
    return np.moveaxis(targets, -1, 0)


@pytest.mark.parametrize(
    ("shape", "spacing"), [((64, 72), (1, 1)), ((9, 48, 56), (8, 1, 1)), ((40, 44, 48), (1, 1, 1))]
)
def test_channels_labels_and_landmarks_move_together(shape, spacing):
    for seed in range(4):
        random = np.random.default_rng(seed)
        warp = random_warp(ball_sample(shape, spacing), shape, np.array(spacing, float), SETTINGS, random)
        np.testing.assert_allclose(coverage_of(warp) / WHOLE, warp.voxels(), atol=0.03)
        np.testing.assert_allclose(ndimage.center_of_mass(warp.voxels()[0]), warp.landmarks()[0], atol=0.3)


def test_ignored_voxels_are_unknown_for_all_regions():
    sample = ball_sample((30, 34), (1, 1))
    codes = np.where(sample.labels() == 3, IGNORED_CODE, sample.labels()).astype(np.uint8)
    sample = replace(sample, labels=lambda: codes)
    warp = random_warp(sample, (30, 34), np.ones(2), SETTINGS, np.random.default_rng(0))
    np.testing.assert_array_equal(coverage_of(warp) == UNKNOWN, [warp.voxels()[1] > 0] * 2)
