from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import medmrf
from medmrf import Grid, Image, InputError


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "heart.medmrf"
    medmrf.save_model(
        medmrf.train([medmrf.heart_phantom(seed) for seed in range(8)], medmrf.TrainingOptions(steps=200)),
        path,
    )
    return medmrf.load_model(path)


@pytest.fixture(scope="module")
def heart():
    return medmrf.heart_phantom(20)


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def test_a_new_heart_gets_its_label_values_in_whole_pieces(model, heart):
    outline = model.segment(heart.image)
    for name, value in heart.label_values.items():
        assert dice(outline.label_map() == value, heart.masks[name]) > 0.8
        assert ndimage.label(outline.mask(name), np.ones((3, 3, 3)))[1] == 1
    assert {name: len(points) for name, points in outline.landmarks.items()} == model.landmark_counts


def test_axis_order_and_direction_do_not_matter(model, heart):
    turned = heart.image.voxels.transpose(2, 0, 1)[::-1, ::-1]
    to_source = np.array(
        [[0, -1, 0, turned.shape[1] - 1], [0, 0, 1, 0], [-1, 0, 0, turned.shape[0] - 1], [0, 0, 0, 1]]
    )
    found = model.segment(Image(turned, Grid(turned.shape, heart.image.grid.affine @ to_source))).label_map()
    assert (found[::-1, ::-1].transpose(1, 2, 0) == model.segment(heart.image).label_map()).mean() > 0.999


def test_the_organ_is_found_in_a_wider_field(model, heart):
    margins = ((0, 0), (10, 70), (60, 20))
    wide = Image.from_array(np.pad(heart.image.voxels, margins), heart.image.grid.spacing)
    assert (
        dice(model.segment(wide).mask("left_ventricle"), np.pad(heart.masks["left_ventricle"], margins))
        > 0.85
    )


@pytest.mark.parametrize("noise", [0, 1])
def test_a_volume_without_the_organ_needs_review(model, heart, noise):
    voxels = noise * np.random.default_rng(0).random(heart.image.grid.shape)
    assert model.segment(Image(voxels, heart.image.grid)).needs_review


def test_what_a_volume_model_cannot_do_is_refused(model, heart):
    with pytest.raises(InputError, match="is 2D"):
        model.segment(Image.from_array(np.eye(9)))
    with pytest.raises(InputError, match="exact"):
        model.segment(heart.image, exact=True)
    with pytest.raises(InputError, match="is its spacing right"):
        model.segment(Image.from_array(heart.image.voxels, 1000 * heart.image.grid.spacing))


def as_ct(case):
    """Squeeze the tissues into 60 HU, between a slab of air and one of bone."""
    voxels = case.image.voxels / 4
    voxels[:, :3], voxels[:, -3:] = -1000, 1500
    return replace(case, image=Image(voxels, case.image.grid))


def test_faint_soft_tissue_in_ct_is_learnt(heart):
    cases = [as_ct(medmrf.heart_phantom(seed)) for seed in range(4)]
    outline = medmrf.train(cases, medmrf.TrainingOptions(steps=100)).segment(as_ct(heart).image)
    assert dice(outline.mask("myocardium"), heart.masks["myocardium"]) > 0.75
