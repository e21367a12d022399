from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import medmrf
from medmrf import Case, Grid, Image, InputError
from medmrf.shapes.geometry import crosses_itself

LUNGS = ("right_lung", "left_lung")


def jaccard(found, truth):
    return (found & truth).sum() / (found | truth).sum()


def all_points(landmarks):
    return np.concatenate(list(landmarks.values()))


def test_new_chests_get_accurate_valid_certified_outlines(chest_model, chests):
    for case in chests[9:]:
        outline = chest_model.segment(case.image)
        assert min(jaccard(outline.mask(name), case.masks[name]) for name in LUNGS) > 0.88
        assert np.linalg.norm(all_points(outline.landmarks) - all_points(case.landmarks), axis=1).mean() < 2
        assert outline.search.gap <= 1e-4
        assert not any(map(crosses_itself, outline.meshes.values()))
        assert [ndimage.label(mask)[1] for mask in outline.masks.values()] == [1] * 5


def test_the_exact_search_covers_the_whole_image(chest_model, chests):
    outline = chest_model.segment(chests[9].image, exact=True)
    assert outline.search.gap <= 1e-4
    assert outline.search.covers.startswith("the whole image")


def test_answers_are_in_the_pixels_of_an_enlarged_padded_picture(chest_model, chests):
    case = chests[10]

    def changed(values):
        return np.pad(np.kron(values, np.ones((3, 3), values.dtype)), ((40, 10), (150, 60)))

    outline = chest_model.segment(Image.from_array(changed(case.image.voxels)))
    assert min(jaccard(outline.mask(name), changed(case.masks[name])) for name in LUNGS) > 0.85


def test_direction_pixel_aspect_and_value_range_do_not_matter(chest_model, chests):
    image = chests[9].image
    reversing = np.array([[-1, 0, 95], [0, 1, 0], [0, 0, 1]])
    flipped = Image(image.voxels[::-1] * 200.0 - 7, Grid((96, 96), image.grid.affine @ reversing))
    stretched = Image.from_array(np.repeat(image.voxels, 2, axis=1), (1, 0.5))
    expected = chest_model.segment(image).mask("heart")
    assert jaccard(chest_model.segment(flipped).mask("heart")[::-1], expected) > 0.995
    assert jaccard(chest_model.segment(stretched).mask("heart"), np.repeat(expected, 2, axis=1)) > 0.93


@pytest.mark.parametrize("kind", ["blank", "noise", "upside down", "tiny"])
def test_what_is_no_chest_needs_review(chest_model, chests, kind):
    voxels = {
        "blank": np.zeros((80, 90)),
        "noise": np.random.default_rng(0).random((96, 96)),
        "upside down": chests[9].image.voxels[::-1, ::-1],
        "tiny": np.eye(2),
    }[kind]
    assert chest_model.segment(Image.from_array(voxels)).needs_review


def test_a_pin_is_kept_and_draws_its_neighbours(chest_model, chests):
    look = chest_model.look(chests[9].image)
    free = look.outline().landmarks["heart"]
    place = free[5] + 0.4 * (free[5] - free.mean(axis=0))
    pinned = look.outline({("heart", 5): place})
    np.testing.assert_allclose(pinned.landmarks["heart"][5], place)
    assert np.linalg.norm(pinned.meshes["heart"].vertices - place, axis=1).min() < 1e-6
    assert (pinned.landmarks["heart"][4] - free[4]) @ (place - free[5]) > 0
    assert pinned.landmark_confidence["heart"][5] == 1


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({("liver", 0): (5, 5)}, "no structure"),
        ({("heart", 999): (5, 5)}, "no landmark"),
        ({("heart", 0): (5, 96)}, "outside the image"),
        ({("heart", 0): (5, np.nan)}, "outside the image"),
    ],
)
def test_bad_pins_are_refused(daisy_model, chests, pins, message):
    with pytest.raises(InputError, match=message):
        daisy_model.segment(chests[9].image, pins=pins)


@pytest.mark.parametrize(
    ("voxels", "message"),
    [(np.ones((4, 5, 6)), "is 3D"), (np.full((9, 9), np.nan), "NaN"), (np.ones((2, 99)), "long")],
)
def test_unusable_images_are_refused(daisy_model, voxels, message):
    with pytest.raises(InputError, match=message):
        daisy_model.segment(Image.from_array(voxels))


@pytest.mark.parametrize("method", ["admm", "subgradient"])
def test_the_papers_solvers_stay_between_the_default_bound_and_energy(daisy_model, chests, method):
    look = daisy_model.look(chests[9].image)
    default, other = look.outline(), look.outline(method=method)
    assert other.search.lower_bound <= other.search.energy
    assert jaccard(other.mask("right_lung"), default.mask("right_lung")) > 0.9


def test_open_curves_and_single_points_have_landmarks_but_no_mask(chests):
    def marked(case):
        points = case.landmarks
        return replace(
            case,
            landmarks={
                "heart": points["heart"],
                "wall": points["left_lung"][:8],
                "tip": points["right_lung"][:1],
            },
        )

    model = medmrf.train(
        [marked(case) for case in chests[:4]], medmrf.TrainingOptions(steps=4, open_structures=("wall",))
    )
    outline = model.segment(chests[9].image)
    assert {name: len(points) for name, points in outline.landmarks.items()} == model.landmark_counts
    assert list(outline.masks) == ["heart"]


def ring_case(seed, labels=("ring", "core")):
    random = np.random.default_rng(seed)
    offsets = np.moveaxis(np.indices((56, 64)), 0, -1) - random.uniform(25, 33, 2)
    radius = np.linalg.norm(offsets / random.uniform(14, 19, 2), axis=-1)
    masks = {"ring": (radius < 1) & (radius >= 0.6), "core": radius < 0.6}
    voxels = masks["ring"] + 0.5 * masks["core"] + random.normal(0, 0.1, radius.shape)
    values = {"ring": 2, "core": 5}
    return Case(Image.from_array(voxels), masks={name: masks[name] for name in labels}, label_values=values)


def test_a_label_map_with_a_hole_is_learnt_although_some_cases_lack_a_structure():
    cases = [ring_case(seed) for seed in range(5)] + [ring_case(5, ["ring"]), ring_case(6, ["core"])]
    truth = ring_case(9)
    labels = medmrf.train(cases, medmrf.TrainingOptions(steps=150)).segment(truth.image).label_map()
    assert jaccard(labels == 2, truth.masks["ring"]) > 0.9
    assert jaccard(labels == 5, truth.masks["core"]) > 0.9


def test_real_radiographs_are_outlined_from_a_few_cases(shared_data):
    cases = [files.load() for files in medmrf.read_case_table(shared_data / "chest-scr" / "train.csv")[:16]]
    model = medmrf.train(cases[:12], medmrf.TrainingOptions("daisy"))
    scores = medmrf.evaluate([model.segment(case.image) for case in cases[12:]], cases[12:])
    assert min(scores.mean("jaccard", name) for name in LUNGS) > 0.9
