from dataclasses import replace

import numpy as np
import pytest

import medmrf
from medmrf import Image, InputError, TrainingOptions
from medmrf.segmentation.appearance.network.appearance import NetworkAppearance
from medmrf.segmentation.appearance.network.architecture import plan_architecture
from medmrf.segmentation.appearance.network.training.transfer import transferred_weights
from medmrf.segmentation.appearance.network.unet import initial_weights
from medmrf.segmentation.costs import View


def test_known_regions_keep_their_log_odds_among_new_ones():
    random, spacing = np.random.default_rng(5), np.ones(2)
    old, new = (plan_architecture((32, 32), spacing, count, 0) for count in (2, 5))
    earlier = NetworkAppearance(old, spacing, initial_weights(old, random))
    later = NetworkAppearance(new, spacing, transferred_weights(new, "vwbxa", 0, earlier, "ab"))
    view = View(Image.from_array(random.random((30, 31), np.float32)), (slice(None),) * 2)
    np.testing.assert_allclose(later(view).regions[[4, 2]], earlier(view).regions, atol=1e-5)


def test_training_goes_on_from_an_earlier_model_that_suits(chests):
    earlier = medmrf.train(chests[:3], TrainingOptions(steps=2, seed=1))
    options = TrainingOptions(steps=2, start_from=earlier)
    first, second = (
        model.appearance.weights["down1"] for model in (earlier, medmrf.train(chests[:4], options))
    )
    assert 0 < np.linalg.norm(second - first) < 0.1 * np.linalg.norm(first)
    two = [replace(case, image=Image.from_channels(dict.fromkeys("xy", case.image))) for case in chests[:3]]
    with pytest.raises(InputError, match="does not suit the earlier model: the channel x is extra"):
        medmrf.train(two, options)
    with pytest.raises(InputError, match="only a network"):
        replace(options, appearance="daisy")
