from dataclasses import replace

import numpy as np
import pytest

import medmrf
from medmrf import InputError, TrainingOptions
from medmrf.runtime.progress import unwatched
from medmrf.segmentation.appearance.planning.survey import Survey
from medmrf.segmentation.selection.kinds import KindSettings, choose_kinds
from tests.segmentation.scenes import ball, organ_with_lesions, scene


def kinds_of(cases, **options):
    return choose_kinds(Survey.of(cases, unwatched), TrainingOptions(**options), KindSettings())


def comb(seed):
    mask = np.zeros((56, 64), bool)
    mask[4:52:4, 3 : 58 - seed] = mask[4:52, 3] = True
    return {"it": mask}


def wanderer(seed):
    spot = ball(2, 0.5 + 0.25 * np.array([np.cos(2 * seed), np.sin(2 * seed)]), 0.06)
    return {"organ": ball(2, 0.5, 0.4) & ~spot, "it": spot}


@pytest.mark.parametrize(
    ("masks_of", "expected"),
    [
        (lambda seed: {"it": ball(3, 0.5, 0.2 + seed / 50)}, ("shape", "stable in the masks")),
        (lambda seed: {"it": ball(2, 0.25, 0.2) | ball(2, 0.75, 0.15)}, ("shape", "stable in the masks")),
        (
            lambda seed: {"it": organ_with_lesions(seed, 3).masks["lesion"]},
            ("free", "no usual number of pieces"),
        ),
        (lambda seed: {"it": ball(3, 0.5, 0.06 * 1.45**seed)}, ("free", "no usual size")),
        (comb, ("free", "thin and branched")),
        (wanderer, ("free", "no usual place")),
    ],
)
def test_masks_tell_shapes_from_free_structures(masks_of, expected):
    assert kinds_of([scene(masks_of(seed)) for seed in range(6)])["it"] == expected


def test_lesions_join_contours_that_were_given_as_landmarks(chests):
    spots = [np.pad(organ_with_lesions(seed, 2).masks["lesion"], ((20, 20), (16, 16))) for seed in range(4)]
    cases = [
        replace(
            case,
            landmarks={"heart": case.landmarks["heart"], "tip": case.landmarks["left_lung"][:1]},
            masks={**case.masks, "nodule": spot},
        )
        for case, spot in zip(chests, spots, strict=False)
    ]
    model = medmrf.train(cases, TrainingOptions(steps=2))
    assert model.kinds == {"heart": "shape", "tip": "points", "nodule": "free"}
    outline = model.segment(chests[9].image)
    assert (list(outline.landmarks), list(outline.masks)) == (["heart", "tip"], ["heart", "nodule"])
    assert "nodule (weight 0.1): no usual number of pieces" in model.plan["kind free"]


def test_a_kind_that_is_asked_for_overrules_the_masks():
    cases = [organ_with_lesions(seed, 2) for seed in range(4)]
    model = medmrf.train(cases, TrainingOptions("given", kinds={"organ": "free", "lesion": "shape"}))
    assert (model.kinds["organ"], model.kinds["lesion"]) == ("free", "shape")
    assert "organ" not in model.landmark_counts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": {"organ": "round"}}, "must be one of shape, free, points"),
        ({"kinds": {"liver": "free"}}, "no structure liver"),
        ({"kinds": {"organ": "points"}}, "organ has no landmarks"),
        ({"kinds": {"organ": "free"}, "appearance": "daisy"}, "daisy cannot find"),
    ],
)
def test_a_kind_that_cannot_be_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        kinds_of([organ_with_lesions(seed, 2) for seed in range(3)], **options)


def test_only_structures_that_lie_against_each_other_share_a_template():
    heart = medmrf.heart_phantom(0)
    apart = np.zeros(heart.image.grid.shape, bool)
    apart[:3, :4, :4] = True
    survey = Survey.of([replace(heart, masks={**heart.masks, "apart": apart})], unwatched)
    assert KindSettings().groups(survey, survey.masked) == [list(heart.masks), ["apart"]]


@pytest.mark.parametrize("jump", [0, 11])
def test_slices_are_moved_back_only_where_the_training_masks_jump(jump):
    def jumped(array):
        array = np.pad(array, ((0, 0), (0, 12), (0, 0)))
        return np.concatenate([array[:4], np.roll(array[4:], jump, axis=1)])

    hearts = [medmrf.heart_phantom(seed) for seed in range(3)]
    cases = [scene({"cavity": jumped(heart.masks["left_ventricle"])}) for heart in hearts]
    cases = [replace(case, image=medmrf.Image.from_array(case.image.voxels, (8, 2, 2))) for case in cases]
    model = medmrf.train(cases, TrainingOptions("given", kinds={"cavity": "shape"}))
    assert bool(model.priors[0].slices.longest_jump) == bool(jump)


def test_two_cases_teach_free_structures_and_no_shape():
    cases = [scene(comb(seed), seed) for seed in range(2)]
    assert medmrf.train(cases, TrainingOptions(steps=2)).kinds == {"it": "free"}
    with pytest.raises(InputError, match="at least 3 cases, or 2 if all structures are free"):
        medmrf.train(cases, TrainingOptions(kinds={"it": "shape"}))


@pytest.mark.parametrize(("whole", "kind"), [(0, "free"), (2, "shape")])
def test_a_shape_is_learnt_only_from_masks_that_show_all_of_it(whole, kind):
    cases, unknown = (
        [scene({"it": ball(2, 0.5, 0.3)}, seed) for seed in range(5)],
        np.indices((56, 64))[1] > 30,
    )
    cases[whole:] = [
        replace(c, masks={"it": c.masks["it"] & ~unknown}, ignored=unknown) for c in cases[whole:]
    ]
    model = medmrf.train(cases, TrainingOptions("given"))
    assert model.kinds == {"it": kind}
    if kind == "shape":
        assert np.ptp(model.priors[0].poses.mean, axis=0).argmax() == 1, "it is wider than high"
