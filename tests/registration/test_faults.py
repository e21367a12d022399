"""Pairs that once came out worse than they went in, and what users may rely on for any pair."""

import sys

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import medmrf
from medmrf import Image, InputError, LabelMap, RegistrationOptions, register
from medmrf.imaging.image import COLOURS, apply_affine
from medmrf.imaging.resample import block_means
from medmrf.registration.continuous.terms import terms_for
from medmrf.registration.levels.masks import MaskSettings, fields_of_view, graininess
from medmrf.registration.linear.initial_alignment import rotations
from medmrf.registration.quality import QualitySettings, review_reasons
from tests.registration.scenes import OTHER_CONTRAST, mean_distance, motion, moved, pair, scene

both_dimensions = pytest.mark.parametrize("ndim", [2, 3])


def like(image, voxels):
    return Image(voxels.astype(np.float32), image.grid)


def radii(image, centre=0.5):
    shape = image.grid.shape
    return np.linalg.norm((np.indices(shape).T / shape - centre).T, axis=0)


def error(transform, deformed):
    return mean_distance(transform.to_moving(deformed.fixed_points), deformed.moving_points)


@both_dimensions
def test_swapping_the_images_gives_the_inverse(ndim):
    fixed, moving, points, _ = pair(ndim)
    there, back = register(fixed, moving), register(moving, fixed)
    for inverse in back, there.inverse():
        assert mean_distance(inverse.to_moving(there.to_moving(points)), points) < 0.08
        assert inverse.field_grid is moving.grid and inverse.jacobian().voxels.min() > 0


@pytest.mark.parametrize("order", [1, -1])
def test_a_users_function_always_gets_the_fixed_image_first(order):
    one, other = pair(2)[:2][::order]

    def distance(fixed, moving):
        assert fixed.mean() > moving.mean() + 500
        return np.abs(fixed - 1000 - moving)

    transform = register(like(one, one.voxels + 1000), other, RegistrationOptions(metric=distance))
    here, there = pair(2)[2:][::order]
    assert mean_distance(transform.to_moving(here), there) < 1


def test_the_trial_rotations_leave_no_gap():
    trials, wanted = Rotation.from_matrix(rotations(3, 40)), Rotation.random(100, 0)
    assert max(np.degrees((trials * each.inv()).magnitude().min()) for each in wanted) < 36


@pytest.mark.parametrize("turn", [(52, 52, 52), (-100, 40, 110)])
def test_a_volume_turned_about_an_oblique_axis_is_found(turn):
    truth, points = np.eye(4), pair(3).moving_points
    truth[:3, :3] = Rotation.from_rotvec(turn, degrees=True).as_matrix()
    transform = register(scene(3), moved(scene(3), truth), RegistrationOptions("rigid"))
    assert mean_distance(transform.to_moving(points), apply_affine(truth, points)) < 0.3


def test_an_implausible_affine_never_wins():
    transform = register(scene(2), moved(scene(2), np.diag([0.35, 1, 1])), RegistrationOptions("affine"))
    assert np.linalg.cond(transform.affine[:2, :2]) < 1.7


def test_a_good_result_without_alignment_is_not_flagged():
    deformed = medmrf.deformed_pair(scene(2), motion=0.05)
    transform = register(*deformed[:2], RegistrationOptions(align=False))
    assert error(transform, deformed) < 1.5 and not transform.findings.needs_review


def test_noise_alone_deforms_nothing():
    image, random = scene(3), np.random.default_rng(0)
    one, other = (like(image, image.voxels + random.normal(0, 6, image.grid.shape)) for _ in range(2))
    volumes = register(one, other).jacobian().voxels[radii(image) < 0.44]
    np.testing.assert_allclose(np.percentile(volumes, [1, 99]), 1, atol=0.04)


@both_dimensions
@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_what_is_masked_out_does_not_pull(ndim, side):
    image, is_lesion = scene(ndim), radii(scene(ndim), 0.42) < 0.14
    order, mask = 1 if side == "fixed" else -1, {f"{side}_mask": ~is_lesion}
    dark, bright = (
        register(*(like(image, np.where(is_lesion, value, image.voxels)), image)[::order], **mask).field
        for value in (0, 900)
    )
    np.testing.assert_array_equal(dark, bright)
    assert np.linalg.norm(dark, axis=-1)[radii(image) < 0.44].max() < 0.4


@pytest.mark.parametrize("ground", [True, False])
def test_the_empty_part_of_a_cropped_scan_is_not_anatomy(ground):
    whole = scene(2) if ground else Image.from_array(scene(2).voxels[25:-25, 22:-22], 2.0)
    if ground:
        whole = like(whole, whole.voxels * (radii(whole) < 0.46))
    is_kept = np.indices(whole.grid.shape)[0] < 0.6 * whole.grid.shape[0]
    transform = register(like(whole, whole.voxels * is_kept), whole)
    assert np.linalg.norm(transform.field, axis=-1)[is_kept & (radii(whole) < 0.44)].max() < 0.6


@both_dimensions
@pytest.mark.parametrize("order", [1, -1])
def test_the_edge_of_a_round_field_of_view_is_not_the_bodys_outline(ndim, order):
    whole = like(scene(ndim), (scene(ndim).voxels + 50) * (radii(scene(ndim)) < 0.46))
    is_kept = radii(whole, 0.45) < 0.3
    transform = register(*[like(whole, whole.voxels * is_kept), whole][::order])
    assert np.linalg.norm(transform.field, axis=-1)[is_kept].mean() < 0.4


@pytest.mark.parametrize("padding", [0, -3024])
def test_two_frames_are_not_matched_to_each_other(padding):
    whole = like(scene(2), scene(2).voxels + (padding or 3050) / 3)
    views = [np.hypot(*(np.indices(whole.grid.shape).T - [60, column]).T) < 40 for column in (46, 58)]
    transform = register(*(like(whole, np.where(each, whole.voxels, padding)) for each in views))
    assert np.linalg.norm(transform.field, axis=-1)[views[0] & views[1]].mean() < 0.4


def test_film_grain_in_a_frame_is_not_speckle():
    tissue = 50 + np.indices((120, 100), np.float32).sum(axis=0)
    grainy = np.pad(tissue + np.random.default_rng(0).normal(0, 0.5, tissue.shape), 8).astype(np.float32)
    assert graininess(grainy) > MaskSettings().speckle
    assert not fields_of_view([grainy, tissue], ["", ""], MaskSettings())[0].is_ultrasound


@both_dimensions
def test_a_few_huge_values_do_not_drown_the_rest(ndim):
    deformed = pair(ndim)
    spoilt = np.where(radii(deformed.moving, 0.55) < 0.025, 1e7, deformed.moving.voxels)
    clean = error(register(*deformed[:2]), deformed)
    assert error(register(deformed.fixed, like(deformed.moving, spoilt)), deformed) < clean + 0.2


def test_a_scan_with_larger_voxels_is_not_bent_to_the_others_detail():
    transform = register(block_means(scene(3), (2, 2, 2)), scene(3))
    assert np.log(transform.jacobian().voxels).std() < 0.13


def test_a_few_beads_on_a_constant_ground_are_not_taken_for_outliers():
    beads = np.full((200, 200), -1000.0)
    for row, column in np.random.default_rng(0).integers(30, 170, (8, 2)):
        beads[row : row + 3, column : column + 3] = 3000
    image, truth = Image.from_array(beads, 1.0), motion(2, 0, 3)
    transform = register(image, moved(image, truth), RegistrationOptions("rigid", resolution_mm=0.9))
    np.testing.assert_allclose(transform.affine, truth, atol=0.2)


def test_ultrasound_is_matched_to_another_modality():
    tissue, random = Image.from_array(scene(2).voxels[22:-22, 18:-18], 2.0), np.random.default_rng(0)
    echoes = (8 + ndimage.gaussian_gradient_magnitude(tissue.voxels, 0.7)) * random.rayleigh(
        size=tissue.grid.shape
    )
    rows, columns = np.indices(tissue.grid.shape)
    cone = np.abs(columns - 34) < 0.5 * rows
    truth, points = motion(2, 3, 3), tissue.grid.to_world(np.argwhere(cone))
    for mask in None, cone:
        transform = register(like(tissue, echoes * cone), moved(tissue, truth), fixed_mask=mask)
        assert mean_distance(transform.to_moving(points), apply_affine(truth, points)) < 1


@pytest.mark.parametrize("order", [1, -1])
def test_smoothed_ultrasound_is_known_by_its_shape(shared_data, order):
    images = [medmrf.read_image(shared_data / f"reg-resect/case02_{name}.nii.gz") for name in ("us", "t1")]
    points = [
        image.grid.to_world(
            medmrf.read_points(shared_data / f"reg-resect/case02_{name}_points.csv", image.grid)
        )
        for image, name in zip(images, ("us", "mr"), strict=True)
    ][::order]
    transform = register(*images[::order], RegistrationOptions(resolution_mm=0.72))
    assert mean_distance(transform.to_moving(points[0]), points[1]) < 3.2
    assert f"the {'fixed' if order > 0 else 'moving'} image" in transform.findings.review_reasons[0]


def test_a_cone_that_matches_well_is_not_taken_for_ultrasound():
    whole = Image.from_array(scene(2).voxels[22:-22, 18:-18], 2.0)
    rows, columns = np.indices(whole.grid.shape)
    cone = like(whole, (whole.voxels + 100) * (np.abs(columns - 34) < 0.5 * rows))
    assert not register(cone, moved(whole, motion(2, 3, 3))).findings.needs_review


def test_channels_are_matched_by_name_and_all_count():
    fixed, moving = pair(2)[:2]
    is_left = np.indices(fixed.grid.shape)[1] < 52
    right = medmrf.deformed_pair(like(moving, moving.voxels * ~is_left))
    left = medmrf.deformed_pair(like(moving, moving.voxels * is_left))
    one = Image.from_channels({"a": left.fixed, "b": right.fixed})
    other = Image.from_channels({"b": right.moving, "a": left.moving})
    assert error(register(one, other), pair(2)) < 0.5 * error(register(left.fixed, left.moving), pair(2))
    with pytest.raises(
        InputError, match="the fixed image has a, b, and the moving image has a single channel"
    ):
        register(one, moving)


def test_colour_shows_what_brightness_does_not():
    def coloured(image):
        return Image(
            np.stack([image.voxels * 0.587, 100 - image.voxels * 0.299, 0 * image.voxels]),
            image.grid,
            COLOURS,
        )

    assert error(register(*map(coloured, pair(2)[:2])), pair(2)) < 1
    grey = Image(np.stack([pair(2).fixed.voxels] * 3), pair(2).fixed.grid, COLOURS)
    assert error(register(grey, pair(2).moving), pair(2)) < 1


@both_dimensions
@pytest.mark.parametrize("polish", [True, False])
def test_points_guide_where_the_images_cannot(ndim, polish):
    fixed, _, here, there = pair(ndim)
    far = motion(ndim, 140, 300)
    unrelated, there = moved(scene(ndim, 1, OTHER_CONTRAST), far), apply_affine(far, there)
    transform = register(
        fixed,
        unrelated,
        RegistrationOptions(polish=polish),
        fixed_points=here[:150],
        moving_points=there[:150],
    )
    assert transform.findings.guides == ("points",)
    assert mean_distance(transform.to_moving(here[:150]), there[:150]) < (0.7 if polish else 2)
    assert transform.jacobian().voxels.min() > 0


@pytest.mark.parametrize("count", [3, 12])
def test_labels_guide_where_the_images_cannot(count):
    deformed = pair(2)
    limits = np.quantile(deformed.moving.voxels, np.linspace(0.45, 1, count + 1)[:-1])
    one, other = (LabelMap(np.digitize(each.voxels, limits), each.grid) for each in deformed[:2])
    transform = register(scene(2, 1), scene(2, 2), fixed_labels=one, moving_labels=other)
    assert transform.findings.guides == ("labels",)
    assert error(transform, deformed) < 0.3 * mean_distance(*deformed[2:])


def test_bad_guides_are_named():
    image, points = scene(2), np.zeros((3, 2))
    labels = LabelMap(image.voxels > 100, image.grid)
    attempts = {
        "3 fixed points but 2 moving points": {"fixed_points": points, "moving_points": points[:2]},
        "needs both fixed_points": {"fixed_points": points},
        r"shape \(n, 2\)": {"fixed_points": points.T, "moving_points": points.T},
        "known in both": {"fixed_points": points * np.nan, "moving_points": points},
        "needs both fixed_labels": {"moving_labels": labels},
        "share no label": {"fixed_labels": labels, "moving_labels": labels.with_voxels(2 * labels.voxels)},
    }
    for cause, guides in attempts.items():
        with pytest.raises(InputError, match=cause):
            register(image, image, **guides)


@pytest.mark.parametrize(
    ("name", "kind", "is_masked", "most"),
    [("case24_t1", "deformable", False, 2), ("case02_t1", "rigid", True, 3.2)],
)
def test_surgical_ultrasound_stays_near_its_headers(shared_data, name, kind, is_masked, most):
    (files,) = (
        each for each in medmrf.read_pair_table(shared_data / "reg-resect/pairs.csv") if each.id == name
    )
    fixed, moving = medmrf.read_image(files.fixed), medmrf.read_image(files.moving)
    mask = medmrf.read_mask(files.fixed_mask, fixed.grid) if is_masked else None
    transform = register(fixed, moving, RegistrationOptions(kind), fixed_mask=mask)
    here = fixed.grid.to_world(medmrf.read_points(files.fixed_points, fixed.grid))
    there = moving.grid.to_world(medmrf.read_points(files.moving_points, moving.grid))
    assert mean_distance(transform.to_moving(here), there) < most


def test_a_mirrored_image_is_flagged():
    image = scene(2)
    reasons = register(image, like(image, image.voxels[:, ::-1])).findings.review_reasons
    assert any("mirrored" in reason for reason in reasons)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"coarse_similarity": 0.2}, "share no anatomy"),
        ({"coarse_overlap_voxels": 12}, "share no anatomy"),
        ({"forward_against_backward": 2.2}, "forwards and backwards"),
        ({"second_start": 0.99}, "different alignment"),
        ({"similarity_before": 1.0, "similarity_after": 0.9}, "before registration"),
    ],
)
def test_each_kind_of_evidence_raises_its_own_flag(change, words):
    evidence = register(*pair(2)[:2]).findings.evidence
    assert not review_reasons(evidence, QualitySettings())
    (reason,) = review_reasons({**evidence, "coarse_similarity": 0.8, **change}, QualitySettings())
    assert words in reason


@pytest.mark.parametrize("is_half_inverted", [False, True])
def test_other_cells_in_a_neighbouring_section_are_not_taken_for_inverted_contrast(
    monkeypatch, is_half_inverted
):
    random, found = np.random.default_rng(0), []
    tissue, *cells = (ndimage.gaussian_filter(random.normal(size=(200, 200)), 1.5) for _ in range(3))
    tissue += 3 * ndimage.gaussian_filter(random.normal(size=(200, 200)), 6)
    signs = np.where(is_half_inverted & (np.arange(200) > 100), -1, 1)
    one, other = tissue + 1.2 * cells[0], np.roll(signs * tissue, 2, 0) + (1.2 - is_half_inverted) * cells[1]
    grid = Image.from_array(one).grid
    sections = (Image(np.stack([200 - 99 * each] * 3).astype("f4"), grid, COLOURS) for each in (one, other))
    stages = sys.modules["medmrf.registration.register"]
    monkeypatch.setattr(stages, "terms_for", lambda *given: found.append(terms_for(*given)) or found[0])
    searches, search = [], stages.search_dense
    monkeypatch.setattr(stages, "search_dense", lambda *given: searches.append(given[2]) or search(*given))
    transform = register(*sections, RegistrationOptions(align=False))
    assert (searches[-1].search is searches[-1].refinement) != is_half_inverted
    assert (found[0].sections > 0.5, found[0].mixed > 0.5) == (not is_half_inverted, is_half_inverted)
    assert np.abs(transform.field - [0, 2]).mean() < 1


@pytest.mark.parametrize("resolution", [2.1, 2.6])
def test_stained_sections_are_known_at_any_magnification(shared_data, resolution):
    paths = [shared_data / f"reg-histology/kidney_{stain}.jpg" for stain in ("HE", "PanCytokeratin")]
    images = [medmrf.read_image(path, channels=True) for path in paths]
    here, there = (
        image.grid.to_world(medmrf.read_points(path.with_suffix(".csv"), image.grid))
        for image, path in zip(images, paths, strict=True)
    )
    transform = register(*images, RegistrationOptions(resolution_mm=resolution))
    assert mean_distance(transform.to_moving(here), there) < 5
