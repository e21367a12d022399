from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from medmrf import Grid
from medmrf.segmentation.appearance.network.training.losses import UNKNOWN, WHOLE
from medmrf.segmentation.appearance.network.training.patch_splines import PatchLattice
from medmrf.segmentation.appearance.network.training.spatial_augmentation import (
    SampleGeometry,
    SpatialAugmentation,
    warp_randomly,
)
from medmrf.segmentation.appearance.plan import Framing
from medmrf.segmentation.appearance.samples import IGNORED_CODE, VALUE_STEP, TrainingSample

SETTINGS = SpatialAugmentation(background_share=0.0, mirrors=(True, True, False), turns_freely=True)


def ball_sample(shape, spacing):
    """A ball that is in both regions, whose rim is in the first. The channels show the two."""
    grid, middle = Grid.upright(shape, spacing), np.array(shape) // 2
    radii = np.linalg.norm((np.moveaxis(np.indices(shape), 0, -1) - middle) * spacing, axis=-1)
    codes = np.select([radii < 3, radii < 5], [3, 2]).astype(np.uint8)
    voxels = np.rint(np.array([codes >= 2, codes == 3]) / VALUE_STEP).astype(np.uint16)
    owners, centre = np.array([[-1, -1], [-1, -1], [0, -1], [0, 1]]), grid.to_world(middle)[None]
    framing = Framing(grid, grid, centre, [centre])
    return TrainingSample(lambda: voxels, grid, lambda: codes, grid, owners, np.ones(2, bool), framing, False)


def warped(sample, spacing, seed, settings=SETTINGS):
    """Return a patch's channels, its regions' coverage and its landmarks."""
    shape, random = sample.grid.shape, np.random.default_rng(seed)
    targets, patch = np.zeros((*shape, 2), np.uint8), PatchLattice.of(shape, np.array(spacing, float))
    slots = np.arange(0, targets.size, 2, dtype=np.uint32)
    voxels, landmarks = warp_randomly(
        sample, SampleGeometry.of(sample), patch, settings, random, slots, targets.reshape(-1)
    )
    return voxels * VALUE_STEP, np.moveaxis(targets, -1, 0), landmarks


LATTICES = [((64, 72), (1, 1)), ((9, 48, 56), (8, 1, 1)), ((40, 44, 48), (1, 1, 1))]


@pytest.mark.parametrize(("shape", "spacing"), LATTICES)
def test_channels_labels_and_landmarks_move_together(shape, spacing):
    for seed in range(4):
        voxels, coverage, landmarks = warped(ball_sample(shape, spacing), spacing, seed)
        np.testing.assert_allclose(coverage / WHOLE, voxels, atol=0.03)
        np.testing.assert_allclose(ndimage.center_of_mass(voxels[0]), landmarks[0], atol=0.3)


@pytest.mark.parametrize(("shape", "spacing"), [*LATTICES, ((30, 40, 50), (1.8, 1.3, 1))])
def test_a_pose_is_a_rotation_in_the_world_of_the_stated_spread(shape, spacing):
    sample, ndim, is_free = ball_sample(shape, spacing), len(shape), np.array(spacing) < 8
    corners = sample.grid.to_world(np.vstack([np.zeros(ndim), np.diag(1 / np.array(spacing))]))
    sample = replace(sample, framing=sample.framing._replace(landmarks=corners))
    rigid = SpatialAugmentation(0.1, 0.3, 0.0, 0.0, elastic=0.0, strengths=(1.0, 1.0))
    points = np.array([warped(sample, spacing, seed, rigid)[2] for seed in range(150)]) * spacing
    rotations = points[:, 1:] - points[:, :1]
    assert np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(ndim)).max() < 1e-9
    assert rotations[:, -1, -2].std() == pytest.approx(0.1 if is_free.all() else 0.3, rel=0.2)
    assert not rotations[:, ~is_free][..., is_free].any()


def test_ignored_voxels_are_unknown_for_all_regions():
    sample = ball_sample((30, 34), (1, 1))
    codes = np.where(sample.labels() == 3, IGNORED_CODE, sample.labels()).astype(np.uint8)
    voxels, coverage, _ = warped(replace(sample, labels=lambda: codes), (1, 1), 0)
    np.testing.assert_array_equal(coverage == UNKNOWN, [voxels[1] > 0] * 2)
