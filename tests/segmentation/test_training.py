from dataclasses import replace

import numpy as np
import pytest

import medmrf
from medmrf import Image, InputError, TrainingOptions
from medmrf.segmentation.appearance.network import learning
from medmrf.segmentation.appearance.network.training import optimiser
from medmrf.segmentation.selection.held_out import hold_out

SHORT = TrainingOptions(steps=8)


def same_weights(first, second):
    weights = first.appearance.weights
    return all(np.array_equal(weights[name], second.appearance.weights[name]) for name in weights)


def test_training_depends_on_the_seed_and_not_on_the_threads(chests):
    with medmrf.limit_threads(1):
        alone = medmrf.train(chests[:3], SHORT)
    with medmrf.limit_threads(3):
        assert same_weights(alone, medmrf.train(chests[:3], SHORT))
    assert not same_weights(alone, medmrf.train(chests[:3], replace(SHORT, seed=1)))


@pytest.mark.parametrize("last_step", [3, 7])
def test_an_interrupted_run_resumes_to_the_same_model(chests, tmp_path, monkeypatch, last_step):
    planned = learning.plan_training
    monkeypatch.setattr(
        learning,
        "plan_training",
        lambda *given: [replace(one, steps_between_saves=1) for one in planned(*given)],
    )
    checkpoint, steps = medmrf.CheckpointFile(tmp_path / "state"), []

    def interrupt(task, done, total):
        if (total, done) == (SHORT.steps, last_step):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        medmrf.train(chests[:3], SHORT, progress=interrupt, checkpoint=checkpoint)
    with pytest.raises(InputError, match=r"state: .* other cases"):
        medmrf.train(chests[1:4], SHORT, checkpoint=checkpoint)
    resumed = medmrf.train(
        chests[:3], SHORT, progress=lambda *report: steps.append(report), checkpoint=checkpoint
    )
    whole = medmrf.train(chests[:3], SHORT)
    assert [done for _, done, total in steps if total == SHORT.steps] == list(range(last_step + 1, 9))
    assert same_weights(resumed, whole)
    assert resumed.quality == whole.quality


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_diverging_loss_is_reported(chests, monkeypatch):
    monkeypatch.setattr(optimiser.OptimiserSettings, "schedule", lambda *_: 1e12)
    with pytest.raises(InputError, match="stopped being finite"):
        medmrf.train(chests[:3], SHORT)


def with_heart(case, change):
    return replace(case, landmarks={**case.landmarks, "heart": change(case.landmarks["heart"])})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda case: with_heart(case, lambda points: points[1:]), "odd: heart has .* landmarks"),
        (lambda case: with_heart(case, lambda points: points[::-1]), "odd: .* other way round"),
        (lambda case: with_heart(case, lambda points: points * 4), "odd: .* far outside"),
        (lambda case: replace(case, landmarks={}, masks={}), "odd has neither"),
        (lambda case: replace(case, image=Image.from_array(np.zeros((96, 96)))), "odd: the image is blank"),
        (lambda case: replace(case, image=Image.from_array(np.full((96, 96), np.nan))), "odd: .* NaN"),
        (lambda case: replace(medmrf.heart_phantom(0), id="odd"), "odd is 3D"),
        (lambda case: replace(case, image=Image.from_array(np.eye(96, 2000)), masks={}), "odd: .* 16 times"),
    ],
)
def test_a_bad_case_is_named(chests, spoil, message):
    with pytest.raises(InputError, match=message):
        medmrf.train([*chests[:3], spoil(replace(chests[3], id="odd"))], SHORT)


def test_too_few_cases_and_unknown_options_are_refused(chests):
    with pytest.raises(InputError, match="at least 3"):
        medmrf.train(chests[:2])
    with pytest.raises(InputError, match="appearance must be one of"):
        TrainingOptions("hog")
    with pytest.raises(InputError, match="no structure liver"):
        medmrf.train(chests, TrainingOptions(open_structures=("liver",)))


def test_separate_points_are_not_taken_for_a_contour(chests):
    cases = [with_heart(case, lambda points: points[[0, 12, 6, 18, 3]]) for case in chests[:3]]
    with pytest.raises(InputError, match=r"heart crosses itself.* open"):
        medmrf.train(cases, SHORT)
    assert "heart" in medmrf.train(cases, replace(SHORT, open_structures=("heart",))).structures


def test_specks_in_large_pictures_are_refused_at_once(chests):
    cases = [replace(case, landmarks={"speck": 40 + case.landmarks["heart"] / 100}) for case in chests[:3]]
    with pytest.raises(InputError, match="less than 1% of their pictures"):
        medmrf.train(cases, SHORT)


def test_a_patient_is_held_out_whole(chests):
    cases = [replace(case, patient=str(number // 3)) for number, case in enumerate(chests)]
    is_held_out = hold_out(cases, np.ones(len(cases), bool), seed=0).reshape(4, 3)
    assert sorted(is_held_out.sum(axis=1)) == [0, 0, 0, 3]


@pytest.mark.parametrize("seed", range(4))
def test_a_patient_with_most_of_the_cases_is_not_held_out(chests, seed):
    cases = [replace(case, patient=str(number == 0)) for number, case in enumerate(chests)]
    assert np.flatnonzero(hold_out(cases, np.ones(len(cases), bool), seed)).tolist() == [0]
