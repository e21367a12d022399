from dataclasses import replace

import numpy as np
from scipy import ndimage

import medmrf
from medmrf import Image
from medmrf.segmentation.masks.rules import MaskRules
from medmrf.segmentation.masks.unaided import PieceRule
from medmrf.segmentation.outline import Stage
from medmrf.segmentation.stages import Fit, Prediction, Query, StructureFit
from tests.segmentation.scenes import (
    ball,
    chances_of,
    dice,
    organ_with_lesions,
    outlined,
    scene,
    with_chances,
)


def test_an_absent_structure_is_empty_and_named(given_model):
    case = organ_with_lesions(10, given_model.ndim)
    nothing = np.zeros(case.image.grid.shape)
    outline = outlined(given_model, with_chances(case, gland=nothing, lesion=nothing))
    assert not outline.mask("gland").any() and not outline.mask("lesion").any()
    assert list(outline.meshes) == ["organ"]
    assert [reason for reason in outline.review_reasons if "absent" in reason] == ["gland seems absent"]


def test_an_absent_structure_leaves_no_hole_in_its_neighbour():
    def halves(seed, has_both=True):
        disc = ball(2, 0.5, 0.3 + seed / 100)
        cap = disc & (np.arange(64) > 40) & has_both
        return scene({"body": disc & ~cap, "cap": cap}, seed)

    model = medmrf.train([halves(seed) for seed in range(3)], medmrf.TrainingOptions("given"))
    case = halves(1, has_both=False)
    outline = outlined(replace(model, prior_weights={"body": 0.3, "cap": 1.0}), case)
    assert not outline.mask("cap").any() and dice(outline.mask("body"), case.masks["body"]) > 0.95


def test_what_the_appearance_finds_is_not_emptied_where_no_template_reaches(given_model):
    ndim = given_model.ndim
    astray = ball(ndim, [0.13] * (ndim - 1) + [0.1], 0.09)
    outline = outlined(given_model, with_chances(organ_with_lesions(10, ndim), gland=chances_of(astray)))
    assert dice(outline.mask("gland"), astray) > 0.7


def test_a_shrunken_organ_is_not_taken_for_an_absent_one(given_model):
    case = organ_with_lesions(10, given_model.ndim)
    small = ball(given_model.ndim, 0.45, {2: 0.08, 3: 0.13}[given_model.ndim])
    assert small.sum() < 0.1 * case.masks["organ"].sum()
    outline = outlined(given_model, with_chances(case, organ=small, lesion=0 * small))
    assert dice(outline.mask("organ"), small) > 0.7


def test_structures_that_touch_leave_no_gap_and_do_not_overlap(given_model):
    case = organ_with_lesions(11, given_model.ndim)
    organ, lesion = case.masks["organ"], case.masks["lesion"]
    border = ndimage.binary_dilation(lesion) & organ
    unsure = {
        "organ": np.where(border, 0.45, chances_of(organ)),
        "lesion": np.where(border, 0.4, chances_of(lesion)),
    }
    masks = outlined(given_model, with_chances(case, **unsure)).masks
    assert np.sum(list(masks.values()), axis=0).max() == 1
    assert masks["organ"][border].all()
    assert dice(masks["lesion"], lesion) > 0.9


def test_without_weight_the_appearance_decides_and_the_landmarks_stay(given_model):
    case = organ_with_lesions(10, given_model.ndim)
    spiked = case.masks["gland"].copy()
    spiked[:, *np.argwhere(spiked).mean(axis=0).astype(int)[1:]] = True
    model = replace(given_model, prior_weights={**given_model.prior_weights, "gland": 0.0})
    outline = outlined(model, with_chances(case, gland=spiked))
    np.testing.assert_array_equal(outline.mask("gland"), spiked)
    assert "gland" in outline.meshes and "gland" in outline.landmarks
    assert outlined(given_model, with_chances(case, gland=spiked)).mask("gland").sum() < spiked.sum()


def test_a_horseshoe_that_the_edge_cuts_in_two_keeps_both_arms():
    def horseshoe(seed, shift=0):
        ring = ball(2, (0.5, 0.5), 0.36 + seed / 200) & ~ball(2, (0.5, 0.5), 0.22)
        ring[:18] = False
        return scene({"wall": np.roll(np.pad(ring, ((0, 20), (0, 0))), shift, axis=0)[:56]}, seed)

    model = medmrf.train([horseshoe(seed) for seed in range(3)], medmrf.TrainingOptions("given"))
    case = horseshoe(4, shift=19)
    assert ndimage.label(case.masks["wall"])[1] == 2
    mask = outlined(replace(model, prior_weights={"wall": 1.0}), case).mask("wall")
    assert ndimage.label(mask)[1] == 2 and dice(mask, case.masks["wall"]) > 0.9


def test_a_piece_that_the_last_thick_slice_cuts_off_joins_its_shape():
    log_odds = np.full((4, 9, 20), -6, "f4")
    log_odds[1:, 2:7, 2:7] = log_odds[2:, 2:7, 12:17] = log_odds[0, 0, 19] = 6
    image, arm = Image.from_array(log_odds, (8, 1, 1)), log_odds > 0
    arm[..., 10:] = False
    stage = Stage("fit", 0, 0, "")
    fit = Fit({"colon": StructureFit(mask=arm)}, stage, [stage])
    found = MaskRules({"colon": PieceRule(1)}).applied(
        Prediction(image, {"colon": image}, image.grid), [fit], Query()
    )
    assert found["colon"].mask.sum() == (log_odds[1:] > 0).sum()
