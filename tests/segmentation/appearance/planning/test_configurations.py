from dataclasses import replace

import numpy as np
import pytest

from medmrf import Case, Image, InputError
from medmrf.runtime.progress import unwatched
from medmrf.segmentation.appearance.coarse_to_fine import CoarseToFine
from medmrf.segmentation.appearance.planning.configurations import PlanSettings, plan_sampling
from medmrf.segmentation.appearance.planning.survey import Survey
from medmrf.segmentation.appearance.sliding_window import SlidingWindow

SMALL = PlanSettings(
    most_patch_voxels=4000, coarse_patch_voxels=2000, fine_patch_voxels=4000, voxels_across=1.5
)
POSITIONS = np.moveaxis(np.indices((30, 40, 44)), 0, -1)


def planned(cases, *arguments, **named):
    return plan_sampling(Survey.of(cases, unwatched), *arguments, **named)


def ball(centre, radius):
    return np.linalg.norm(POSITIONS - centre, axis=-1) < radius


def volumes(masks, values=lambda noise: noise, **fields):
    noises = np.random.default_rng(0).normal(size=(3, 30, 40, 44))
    images = [replace(Image.from_array(values(noise), np.ones(3)), **fields) for noise in noises]
    return [Case(image, masks=masks, id=str(number)) for number, image in enumerate(images)]


LIVER, GLAND = ball((15, 20, 16), 13), ball((15, 10, 37), 2.5)


def test_a_thick_organ_gets_one_network_and_a_thin_one_beside_it_a_fine_one_too():
    alone = planned(volumes({"liver": LIVER}), ["liver"], settings=SMALL)
    assert isinstance(alone.predictor, SlidingWindow)
    assert alone.configurations[0].spacing.min() > 1.5
    both = planned(volumes({"liver": LIVER, "gland": GLAND}), ["liver", "gland"], settings=SMALL)
    assert isinstance(both.predictor, CoarseToFine)
    assert both.configurations[1].spacing.tolist() == [1, 1, 1]
    assert [len(framing.centres) for framing in both.configurations[1].framings] == [2, 2, 2]


@pytest.mark.parametrize(("spot", "is_among"), [(ball((15, 20, 16), 2), True), (GLAND, False)])
def test_free_structures_are_sought_among_the_organs_only_if_they_lay_there(spot, is_among):
    cases = volumes({"liver": LIVER, "spot": spot})
    predictor = planned(
        cases, ["liver", "spot"], ["spot"], settings=replace(SMALL, voxels_across=9)
    ).predictor
    assert (predictor.among_boxed, predictor.anywhere) == ((("spot",), ()) if is_among else ((), ("spot",)))


def test_mirrors_follow_the_masks_own_symmetry():
    left, right = ball((14.5, 10, 8), 4), ball((14.5, 10, 35), 4)
    as_one = planned(volumes({"both": left | right}), ["both"], ["both"])
    apart = planned(volumes({"left": left, "right": right}), ["left", "right"], ["left", "right"])
    assert as_one.configurations[0].symmetry == ((0, 2), False)
    assert apart.configurations[0].symmetry == ((0,), False)


@pytest.mark.parametrize(
    ("values", "fields", "is_ct"),
    [
        (lambda noise: np.where(LIVER, 60 + 9 * noise, -1000 + noise), {}, True),
        (lambda noise: np.where(LIVER, 60 + 99 * noise, -1000).clip(-125, 275), {}, True),
        (lambda noise: 60 + 9 * noise, {"modalities": ("CT",)}, True),
        (lambda noise: 60 + 9 * noise, {"channels": ("ct",)}, True),
        (lambda noise: np.where(LIVER, 300 + 50 * noise, 0), {}, False),
        (lambda noise: np.where(LIVER, noise, -1).clip(-1, 1), {}, False),
        (lambda noise: np.where(LIVER, noise, -1000), {"modalities": ("MR",)}, False),
    ],
)
def test_a_ct_is_known_by_air_by_clipping_or_by_name(values, fields, is_ct):
    (window,) = planned(volumes({"liver": LIVER}, values, **fields), ["liver"]).normalisation.windows
    assert (window is not None) == is_ct
    assert not is_ct or -126 < window[0] < 60 < window[1] < 276


def test_a_case_with_other_channels_is_named():
    cases = volumes({"liver": LIVER})
    names = [("T1", "T2"), ("T2", "T1"), ("T1", "PD")]
    cases = [
        replace(case, image=Image.from_channels(dict.fromkeys(own, case.image)))
        for case, own in zip(cases, names, strict=True)
    ]
    assert planned(cases[:2], ["liver"]).normalisation.channels == ("T1", "T2")
    with pytest.raises(InputError, match="case 2 lacks the channel T2"):
        planned(cases, ["liver"])
