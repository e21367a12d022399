from dataclasses import replace

import numpy as np
import pytest

import medmrf
from medmrf import InputError, TrainingOptions
from tests.segmentation.scenes import dice, organ_with_lesions, outlined, with_chances


@pytest.mark.parametrize("is_plain", [False, True])
def test_another_programs_result_gets_shapes_and_landmarks(given_model, is_plain):
    case = organ_with_lesions(10, given_model.ndim)
    outline = outlined(given_model, with_chances(case, **case.masks) if is_plain else case)
    assert outline.kinds == {"organ": "shape", "gland": "shape", "lesion": "free"}
    assert list(outline.meshes) == list(outline.landmarks) == ["organ", "gland"]
    assert min(dice(outline.masks[name], mask) for name, mask in case.masks.items()) > 0.85
    assert len(outline.piece_sizes["lesion"]) == 3
    assert outline.piece_sizes["lesion"].sum() == outline.mask("lesion").sum()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda chances: {}, "needs the probabilities of organ, gland, lesion"),
        (lambda chances: {**chances, "spleen": chances["organ"]}, "was given .*spleen"),
        (lambda chances: {**chances, "gland": chances["gland"][1:]}, "gland have shape"),
        (lambda chances: {**chances, "gland": 255 * chances["gland"]}, "gland do not all lie from 0 to 1"),
        (lambda chances: {**chances, "gland": np.nan * chances["gland"]}, "gland do not all lie from 0 to 1"),
    ],
)
def test_probabilities_that_do_not_fit_are_refused(given_model, spoil, message):
    case = organ_with_lesions(10, given_model.ndim)
    with pytest.raises(InputError, match=message):
        given_model.segment(case.image, probabilities=spoil(case.probabilities))


def test_probabilities_and_the_appearance_must_go_together(daisy_model, chests):
    with pytest.raises(InputError, match="takes no probabilities"):
        daisy_model.segment(chests[0].image, probabilities=chests[0].masks)
    cases = [replace(organ_with_lesions(seed, 2), probabilities={}) for seed in range(3)]
    with pytest.raises(InputError, match="needs probabilities"):
        medmrf.train(cases, TrainingOptions("given"))
