from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medmrf import Image, Lattice
from medmrf.segmentation.voxels.prior import VoxelPrior


@given(st.integers(0, 999), st.sampled_from([(3, 4), (2, 2, 3), (1, 9)]), st.sampled_from([0.25, 1.0]))
def test_the_cut_is_the_best_of_all_labellings(seed, shape, weight):
    random = np.random.default_rng(seed)
    log_odds, image = random.uniform(-1, 1, shape).astype("f4"), random.random(shape)
    lattice = Lattice(shape)
    costs = weight * lattice.contrast_weights(image)

    def energy(labels):
        return (
            -labels @ log_odds.ravel()
            + (labels[..., lattice.edges[:, 0]] != labels[..., lattice.edges[:, 1]]) @ costs
        )

    found, stage = VoxelPrior({}).smoothed(Image.from_array(log_odds), Image.from_array(image), weight)
    least = energy(np.array(list(product((0, 1), repeat=log_odds.size)))).min()
    assert energy((found.voxels > 0).ravel().astype(int)) == pytest.approx(least, abs=1e-4)
    assert stage.energy == pytest.approx(least + np.maximum(log_odds, 0).sum(), abs=1e-4)


def test_a_faint_speck_goes_and_a_faint_line_with_contrast_stays():
    log_odds, image = np.full((9, 12), -9, "f4"), np.zeros((9, 12))
    log_odds[2, 1:11] = log_odds[6, 5] = 1
    image[2, 1:11] = 1
    found = VoxelPrior({}).smoothed(Image.from_array(log_odds), Image.from_array(image), 1.0)[0]
    np.testing.assert_array_equal(found.voxels > 0, image > 0)
