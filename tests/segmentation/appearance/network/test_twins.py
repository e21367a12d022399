from dataclasses import replace

import numpy as np

import medmrf
from medmrf.segmentation.appearance.network import learning
from medmrf.segmentation.appearance.network.training.plan import EffortSettings, plan_training
from medmrf.segmentation.costs import View


def test_a_small_picture_with_steps_to_spare_gets_two_networks_that_are_averaged(monkeypatch, tmp_path):
    effort = EffortSettings(most_steps=12, twinning_steps=4)
    monkeypatch.setattr(learning, "plan_training", lambda *given: plan_training(*given, effort))
    cases = [medmrf.chest_phantom(seed, size=64) for seed in range(3)]
    medmrf.save_model(medmrf.train(cases), tmp_path / "twins.medmrf")
    both, view = (
        medmrf.load_model(tmp_path / "twins.medmrf").appearance,
        View(cases[0].image, (slice(None),) * 2),
    )
    one, other = (
        replace(both, weights=own, twin_weights={})(view) for own in (both.weights, both.twin_weights)
    )
    assert not np.allclose(one.regions, other.regions)
    np.testing.assert_allclose(both(view).regions, (one.regions + other.regions) / 2)
    assert not medmrf.train(cases, medmrf.TrainingOptions(steps=6)).appearance.twin_weights
