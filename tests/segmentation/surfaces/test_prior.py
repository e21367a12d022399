from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.errors import InputError
from medmrf.segmentation.surfaces.learning import learn_surface_model
from medmrf.shapes.phantoms import heart_phantom
from medmrf.shapes.raster import fill

HEART = heart_phantom(100)
MIDDLE = 4


@pytest.fixture(scope="module")
def model():
    return learn_surface_model([heart_phantom(seed) for seed in range(5)])


@pytest.fixture(scope="module")
def plain(model):
    return fitted(model, HEART)


def log_odds_of(case):
    sigmas = 0.7 * case.image.grid.spacing.min() / case.image.grid.spacing
    return np.array([ndimage.gaussian_filter(12.0 * mask - 6, sigmas) for mask in case.masks.values()], "f4")


def fitted(model, case, log_odds=None, **options):
    return model.fit(
        case.image, log_odds_of(case) if log_odds is None else log_odds, case.image.grid, **options
    )


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def least_dice(outline, case):
    return min(dice(outline.masks[name], mask) for name, mask in case.masks.items())


def changed(case, change, affine=None):
    voxels = change(case.image.voxels)
    grid = Grid(voxels.shape, case.image.grid.affine if affine is None else affine)
    return replace(case, image=Image(voxels, grid), masks={name: change(m) for name, m in case.masks.items()})


def world_landmarks(outline):
    return outline.grid.to_world(np.vstack(list(outline.landmarks.values())))


def assert_sound(outline):
    masks = outline.masks
    assert [ndimage.label(mask)[1] for mask in masks.values()] == [1, 1, 1]
    assert sum(mask.astype(int) for mask in masks.values()).max() == 1
    around = ndimage.binary_dilation(masks["left_ventricle"], np.ones((1, 3, 3)))
    assert masks["myocardium"][around & ~masks["left_ventricle"]].all()


def test_clean_evidence_gives_the_truth_and_meshes_that_enclose_it(plain):
    assert least_dice(plain, HEART) > 0.97 and not plain.needs_review and plain.confidence > 0.8
    assert_sound(plain)
    assert all(
        dice(fill(mesh, plain.grid.shape), plain.masks[name]) > 0.94 for name, mesh in plain.meshes.items()
    )
    assert all(0 <= stage.lower_bound + 1e-3 <= stage.energy + 2e-3 for stage in plain.stages)
    assert set(np.unique(plain.label_map())) == {0, 1, 2, 3}


def test_islands_a_lost_slice_and_a_broken_wall_are_mended(model):
    log_odds = log_odds_of(HEART)
    log_odds[:, MIDDLE] = -6
    log_odds[0, 2:5, :6, :6] = log_odds[2, 8:, -7:, -7:] = 6
    row = round(np.argwhere(HEART.masks["left_ventricle"])[:, 1].mean())
    log_odds[1, MIDDLE + 2, row : row + 4] = -6
    outline = fitted(model, HEART, log_odds)
    assert least_dice(outline, HEART) > 0.94
    assert_sound(outline)


def test_landmarks_go_with_the_organ_whatever_the_direction_and_axis_order(model, plain):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec([1.5, -1.8, 0.7]).as_matrix()
    stored = changed(
        HEART, lambda array: array.transpose(2, 1, 0), turn @ HEART.image.grid.affine[:, [2, 1, 0, 3]]
    )
    outline = fitted(model, stored)
    assert least_dice(outline, stored) > 0.97
    assert np.linalg.norm(world_landmarks(outline) @ turn[:3, :3] - world_landmarks(plain), axis=1).mean() < 3


def test_a_larger_decoy_in_a_wide_view_is_passed_over(model):
    wide = changed(HEART, lambda array: np.pad(array, ((0, 0), (0, 64), (64, 0))))
    log_odds = log_odds_of(wide)
    log_odds[2, :, 80:120, 10:50] = log_odds[0, :, 70:80, 10:50] = 6
    assert least_dice(fitted(model, wide, log_odds), wide) > 0.97


def test_slices_that_jumped_between_breaths_are_followed(model):
    def jumped(array):
        array = np.pad(array, ((0, 0), (0, 12), (0, 0)))
        return np.concatenate([array[:MIDDLE], np.roll(array[MIDDLE:], 11, axis=1)])

    case = changed(HEART, jumped)
    assert least_dice(fitted(model, case), case) > 0.96


def test_region_statistics_beat_the_log_odds_that_start_them(model):
    log_odds = np.roll(log_odds_of(HEART), 2, axis=3)
    assert dice(log_odds[1] > 0, HEART.masks["myocardium"]) < 0.75
    brighter = replace(HEART, image=Image(HEART.image.voxels * 40.0 + 900, HEART.image.grid))
    assert least_dice(fitted(model, brighter, log_odds, data_term="regions"), HEART) > 0.85


def test_what_is_absent_is_named(model):
    log_odds = log_odds_of(HEART)
    log_odds[0] = -6
    outline = fitted(model, HEART, log_odds)
    assert outline.review_reasons == ("right_ventricle seems absent",)
    assert not outline.masks["right_ventricle"].any() and "right_ventricle" not in outline.meshes
    assert dice(outline.masks["myocardium"], HEART.masks["myocardium"]) > 0.97
    outline = fitted(model, HEART, np.full_like(log_odds, -np.inf))
    assert "does not seem to show the organ" in outline.review_reasons[0] and outline.confidence == 0


def test_a_pin_holds_its_landmark_and_draws_the_mask_along(model, plain):
    points = plain.landmarks["right_ventricle"]
    outwards = (points - plain.landmarks["left_ventricle"].mean(axis=0)) * [0, 1, 1]
    index = np.linalg.norm(outwards, axis=1).argmax()
    pin = points[index] + 4 * outwards[index] / np.linalg.norm(outwards[index])
    outline = fitted(model, HEART, pins={("right_ventricle", index): pin})
    assert np.allclose(outline.landmarks["right_ventricle"][index], pin, atol=1e-3)
    gaps = [
        np.linalg.norm(np.argwhere(o.masks["right_ventricle"]) - pin, axis=1).min() for o in (outline, plain)
    ]
    assert gaps[0] < gaps[1] - 2


def test_a_volume_of_two_slices_is_outlined(model):
    case = changed(HEART, lambda array: array[3:5])
    assert least_dice(fitted(model, case), case) > 0.9


def balls(seed):
    """Two pieces, a ball cut by the edge that overlaps one of them, and a speck."""
    jitter = np.random.default_rng(seed).uniform(-1, 1, 4)

    def ball(centre, radius):
        return (
            np.linalg.norm(np.moveaxis(np.indices((20, 28, 40)), 0, -1) - centre - jitter[:3], axis=-1)
            < radius
        )

    masks = {
        "pair": ball((10, 9, 9), 5 + jitter[3]) | ball((10, 9, 29), 4),
        "cut": ball((10, 21, 12), 9),
        "speck": ball((10, 20, 31), 1.6),
    }
    return Case(Image.from_array(masks["pair"] * 1.0, (1, 1, 1)), masks=masks)


def test_pieces_overlaps_and_structures_never_labelled_together_are_learnt():
    cases = [balls(seed) for seed in range(4)]
    for case, name in zip(cases, ("speck", "speck", "cut", "cut"), strict=True):
        del case.masks[name]
    model = learn_surface_model(cases)
    assert model.prior.piece_counts == (2, 1, 1) and not model.prior.are_exclusive
    case = balls(9)
    outline = fitted(model, case, np.array([12.0 * mask - 6 for mask in case.masks.values()], "f4"))
    assert least_dice(outline, case) > 0.95
    assert [ndimage.label(mask)[1] for mask in outline.masks.values()] == [2, 1, 1]


def test_a_structure_that_is_empty_everywhere_is_refused():
    with pytest.raises(InputError, match="no case has a mask of aorta"):
        learn_surface_model([replace(HEART, masks={**HEART.masks, "aorta": HEART.image.voxels < 0})])
