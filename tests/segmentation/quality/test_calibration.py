import json

import numpy as np
import pytest

from medmrf.files.stored.outlines import write_result
from medmrf.imaging.image import Image
from medmrf.segmentation.quality.assessment import Quality
from medmrf.segmentation.quality.calibration import Calibration, Trial
from medmrf.segmentation.stages import Fit, StructureFit
from tests.segmentation.scenes import organ_with_lesions, outlined


def dice_at(odds_of_error):
    return 1 / (1 + odds_of_error)


def calibrated(count):
    """The liver's estimates are right, and the gland's odds of error are four times its own estimate."""
    odds = 0.05 * np.exp(np.random.default_rng(0).normal(0, 0.1, count))
    overlaps = [{"liver": (dice_at(own),) * 2, "gland": (dice_at(own), dice_at(4 * own))} for own in odds]
    trials = [Trial({}, own, {"liver": 0.0, "gland": 0.0}) for own in overlaps]
    return Calibration().calibrated(Quality(), ["liver", "gland", "rare"], trials)


def found(**overlaps):
    return {name: StructureFit(expected_overlap=overlap) for name, overlap in overlaps.items()}


def test_each_structure_gets_its_own_scale_and_one_never_held_out_gets_theirs():
    expected = calibrated(16).expected_dice(found(liver=0.9, gland=0.9, rare=0.9))
    assert expected == pytest.approx(
        {"liver": 0.9, "gland": dice_at(4 / 9), "rare": dice_at(2 / 9)}, abs=0.01
    )


def test_one_case_moves_the_scales_only_part_of_the_way():
    assert 1.1 < calibrated(1).error_scales["liver"] < calibrated(1).error_scales["gland"] < 3.5


def test_one_unclear_structure_is_named_but_not_for_a_doubt_that_all_share():
    quality, image = calibrated(16), Image.from_array(np.eye(3))
    assert quality.review_reasons(image, Fit(found(liver=0.86, gland=0.84), None, ())) == ()
    (reason,) = quality.review_reasons(image, Fit(found(liver=0.97, gland=0.9), None, ()))
    assert "weak support to the outline of gland" in reason


def test_a_stored_model_expects_about_the_dice_that_it_gets_and_writes_it(given_model, tmp_path):
    case = organ_with_lesions(9, given_model.ndim)
    outline = outlined(given_model, case)
    for name, mask in outline.masks.items():
        dice = 2 * (mask & case.masks[name]).sum() / (mask.sum() + case.masks[name].sum())
        assert outline.expected_dice[name] == pytest.approx(dice, abs=0.1)
    cells = write_result(tmp_path, outline, 0, {})
    assert cells["organ_expected_dice"] == round(outline.expected_dice["organ"], 3)
    assert json.loads((tmp_path / "result.json").read_text())["expected_dice"] == outline.expected_dice
    assert outlined(given_model, case, no_prior=True).expected_dice == {}
