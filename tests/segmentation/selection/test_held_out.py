from dataclasses import replace

import numpy as np
import pytest

import medmrf
from medmrf.runtime.progress import unwatched
from medmrf.segmentation.selection import held_out
from medmrf.segmentation.stages import Query


@pytest.mark.parametrize("are_small", [True, False])
def test_small_costs_are_kept_for_the_next_model_without_the_work_of_its_priors(monkeypatch, are_small):
    cases, views = [medmrf.chest_phantom(seed, 48) for seed in range(3)], []
    trained = medmrf.train(cases, medmrf.TrainingOptions(steps=2))
    model = replace(trained, appearance=lambda view: views.append(view) or trained.appearance(view))
    monkeypatch.setattr(held_out, "MOST_KEPT_VALUES", held_out.MOST_KEPT_VALUES * are_small)

    def landmarks(look, _):
        assert "landmarks" not in look.prediction.memo
        return look.fit(Query()).structures["heart"].landmarks

    unseen = held_out.HeldOut(cases)
    first, count = unseen.each(model, landmarks, "", unwatched), len(views)
    np.testing.assert_array_equal(unseen.each(model, landmarks, "", unwatched), first)
    assert len(views) == (count if are_small else 2 * count)
