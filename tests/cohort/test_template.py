from dataclasses import replace

import numpy as np
import pytest

from medmrf import Grid, Image, InputError, build_template
from medmrf.cohort.template import log_jacobian
from tests.cohort.scenes import moved, scaled_cohort, texture

SCALES = [0.9, 0.93, 0.96, 1.21]


@pytest.fixture(scope="module")
def cohort():
    cases = scaled_cohort(SCALES)
    return cases, build_template(cases)


def likeness(image, voxels):
    return np.corrcoef(image.voxels.ravel(), voxels.ravel())[0, 1]


def test_the_template_has_the_mean_size_which_no_case_has(cohort):
    cases, template = cohort
    assert likeness(template.image, texture((56, 60))) > 0.99
    assert max(likeness(case.image, texture((56, 60))) for case in cases) < 0.99
    assert np.abs(np.mean([each.field for each in template.transforms], axis=0)).max() < 0.01
    core = template.probabilities["core"].voxels
    assert core.sum() == pytest.approx(np.pi * 81, rel=0.05) and core.max() == 1
    growth = [np.median(log_jacobian(each).voxels[core == 1]) for each in template.transforms]
    assert growth == pytest.approx(2 * np.log(SCALES), abs=0.03)


def test_the_order_of_the_cases_changes_no_bit(cohort):
    cases, template = cohort
    other = build_template(cases[::-1])
    assert np.array_equal(other.image.voxels, template.image.voxels)
    assert np.array_equal(other.transforms[0].field, template.transforms[-1].field)


def test_an_outlier_is_flagged_and_leaves_no_trace(cohort):
    cases, template = cohort
    noise = np.random.default_rng(0).uniform(0, 5000, (56, 60))
    found = build_template([Image.from_array(noise, 2.0), *cases])
    assert list(found.left_out) == [0] and "left out" in found.transforms[0].findings.review_reasons[0]
    assert likeness(found.image, template.image.voxels) > 0.998


def test_other_units_origins_grids_and_poses_give_the_same_anatomy():
    voxels = texture((56, 60))
    images = [
        Image.from_array(voxels, 2.0),
        Image(40 * voxels[3:, 2:] + 7, Grid.upright((53, 58), 2.0, (300, -90))),
        Image.from_array(moved(voxels, degrees=90), 2.0),
    ]
    template = build_template(images)
    assert template.left_out == {}
    assert [np.linalg.det(each.affine) for each in template.transforms] == pytest.approx([1, 1, 1], abs=0.05)
    assert template.image.voxels.sum() == pytest.approx(voxels.sum(), rel=0.05)


def test_cohorts_without_a_mean_are_refused():
    flat, solid = scaled_cohort([1])[0], replace(scaled_cohort([1], (8, 9, 10))[0], id="solid")
    for cases, message in [
        ([flat], "needs 2 images"),
        ([], "needs 2 images"),
        ([flat, solid], "case solid is 3D, but case c0 is 2D"),
        ([flat, Image.from_array(flat.image.voxels)], "only one of case c0 and case 2 has a spacing"),
        ([flat, Image.from_array(np.ones((9, 9)), 1)], "case 2: the image is blank"),
    ]:
        with pytest.raises(InputError, match=message):
            build_template(cases)
