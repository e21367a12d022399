import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.imaging.resample import interpolate, resample
from medmrf.imaging.similarities.measure import Measure
from medmrf.imaging.similarities.metrics import METRICS, Metric
from medmrf.registration.memory import check_memory
from medmrf.registration.options import CHOICES, RegistrationOptions
from medmrf.registration.register import register
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import limit_threads
from tests.registration.scenes import OTHER_CONTRAST, mean_distance, motion, moved, pair, restored, scene

both_dimensions = pytest.mark.parametrize("ndim", [2, 3])
RIGID, AFFINE = RegistrationOptions("rigid"), RegistrationOptions("affine")


def share_left(transform, deformed):
    """Return the landmark error as a share of the error before."""
    before = mean_distance(deformed.fixed_points, deformed.moving_points)
    return mean_distance(transform.to_moving(deformed.fixed_points), deformed.moving_points) / before


@both_dimensions
@pytest.mark.parametrize("contrast", [{}, {"brightness": OTHER_CONTRAST}])
def test_a_deformation_is_recovered(ndim, contrast):
    deformed = pair(ndim)
    transform = register(deformed.fixed, scene(ndim, **contrast))
    assert share_left(transform, deformed) < (0.3 if contrast else 0.2)
    assert transform.jacobian().voxels.min() > 0
    findings = transform.findings
    assert findings.similarity_after > findings.similarity_before + 0.1
    assert not findings.needs_review
    assert findings.levels
    assert all(0 <= level.lower_bound <= level.energy for level in findings.levels)


@pytest.mark.parametrize(
    "choice",
    [*({"metric": name} for name in CHOICES["metric"]), {"penalty": "quadratic"}, {"resolution_mm": 3}],
)
def test_every_choice_works(choice):
    assert share_left(register(*pair(2)[:2], RegistrationOptions(**choice)), pair(2)) < 0.25


def test_a_new_similarity_is_one_class_and_one_line(monkeypatch):
    class RootDifference(Measure):
        def costs(self, described):
            return np.sqrt(np.abs(described - self.fixed))

    monkeypatch.setitem(METRICS, "root", Metric(RootDifference, None, compares_values=True))
    transform = register(*pair(2)[:2], RegistrationOptions(metric="root"))
    assert transform.findings.metric == "root"
    assert share_left(transform, pair(2)) < 0.25


@both_dimensions
def test_a_users_function_gets_sub_voxel_results_from_fastpd(ndim):
    def distance(fixed, moving):
        assert fixed.max() > 100
        fixed -= moving
        return np.abs(fixed)

    transform = register(*pair(ndim)[:2], RegistrationOptions(metric=distance))
    assert mean_distance(transform.to_moving(pair(ndim).fixed_points), pair(ndim).moving_points) < 1
    assert transform.findings.levels[-1].name.startswith("fastpd")
    assert transform.jacobian().voxels.min() > 0


def test_smoothness_stiffens():
    supple, stiff = (register(*pair(2)[:2], RegistrationOptions(smoothness=each)) for each in (1, 100))
    assert stiff.jacobian().voxels.std() < supple.jacobian().voxels.std() / 2


@both_dimensions
@pytest.mark.parametrize("degrees", [10, 70, 180])
def test_a_far_and_turned_image_is_found(ndim, degrees):
    truth, points = motion(ndim, degrees, 400), pair(ndim).moving_points
    transform = register(scene(ndim), moved(Image(-scene(ndim).voxels, scene(ndim).grid), truth), RIGID)
    assert mean_distance(transform.to_moving(points), apply_affine(truth, points)) < 0.3
    np.testing.assert_allclose(transform.jacobian().voxels, 1, atol=1e-3)


def test_an_affine_is_found_across_spacings_and_fields_of_view():
    truth = motion(3, 8, 5) @ np.diag([1.1, 0.95, 1, 1])
    moving = resample(moved(scene(3), truth), Grid.upright((14, 70, 64), (4, 1.5, 1.5), (0, 0, 20)))
    points = scene(3).grid.to_world(np.random.default_rng(0).uniform(14, 30, (50, 3)))
    transform = register(scene(3), moving, AFFINE)
    assert mean_distance(transform.to_moving(points), apply_affine(truth, points)) < 0.5


def test_pictures_of_different_sizes_are_matched():
    deformed = pair(2)
    large = Image.from_array(ndimage.zoom(deformed.moving.voxels, 3, order=1, grid_mode=True, mode="nearest"))
    transform = register(Image.from_array(deformed.fixed.voxels), large)
    assert (
        mean_distance(transform.to_moving(deformed.fixed_points / 2), 3 * deformed.moving_points / 2 + 1)
        < 1.5
    )


def test_storage_does_not_matter():
    deformed, far = pair(3), motion(3, 0, 400)
    plain = register(deformed.fixed, deformed.moving).to_moving(deformed.fixed_points)
    others = restored(deformed.fixed, (2, 0, 1), (0, 1)), restored(deformed.moving, (1, 0, 2), (2,))
    np.testing.assert_allclose(register(*others).to_moving(deformed.fixed_points), plain, atol=1e-3)
    apart = register(deformed.fixed, moved(deformed.moving, far)).to_moving(deformed.fixed_points)
    assert mean_distance(apart, apply_affine(far, plain)) < 0.15


@pytest.mark.parametrize("polish", [True, False])
def test_the_thread_count_changes_no_bit(polish):
    results = []
    for count in 1, 3:
        with limit_threads(count):
            transform = register(*pair(3)[:2], RegistrationOptions(polish=polish))
            results.append(
                [transform.field, transform.uncertainty().voxels, transform.to_fixed(scene(3)).voxels]
            )
    assert all(map(np.array_equal, *results))


@both_dimensions
def test_an_image_stays_on_itself(ndim):
    image = scene(ndim)
    assert np.abs(register(image, image).field).max() < 1e-5
    assert np.abs(register(image, Image(2 * image.voxels + 5, image.grid)).field).mean() < 0.1


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_a_mask_chooses_what_is_matched(side):
    image = scene(2)
    is_left = np.indices(image.grid.shape)[1] < 40
    torn = Image(np.where(is_left, np.roll(image.voxels, 5, 0), np.roll(image.voxels, -5, 0)), image.grid)
    for mask, shift in (is_left, 10), (Image(~is_left, image.grid), -10):
        transform = register(image, torn, RIGID, **{f"{side}_mask": mask})
        np.testing.assert_allclose(transform.affine[:2, 2], (0, shift), atol=0.5)


def test_starts_are_kept_refined_or_carried_on():
    deformed, far = pair(2), motion(2, 120, 900)
    moving, truth = moved(deformed.moving, far), apply_affine(far, deformed.moving_points)
    kept = register(deformed.fixed, moving, replace(AFFINE, align=False), start=far)
    np.testing.assert_allclose(kept.affine, far, atol=1e-9)
    first = register(deformed.fixed, moving, start=far @ motion(2, 3, 4))
    for transform in (
        first,
        register(deformed.fixed, moving, start=first),
        register(deformed.fixed, moving, start=kept),
    ):
        assert mean_distance(transform.to_moving(deformed.fixed_points), truth) < 1
    with pytest.raises(InputError, match="do not overlap"):
        register(deformed.fixed, moving, RegistrationOptions(align=False))
    with pytest.raises(InputError, match="mirrors"):
        register(deformed.fixed, moving, start=np.diag([-1, 1, 1]))


def test_uncertainty_shows_where_an_affine_map_is_wrong():
    deformed = pair(2)
    transform = register(deformed.fixed, deformed.moving, AFFINE)
    errors = np.linalg.norm(transform.to_moving(deformed.fixed_points) - deformed.moving_points, axis=1)
    doubts = interpolate(transform.uncertainty().voxels, deformed.fixed.grid.to_index(deformed.fixed_points))
    assert np.corrcoef(errors, doubts)[0, 1] > 0.5


@pytest.mark.parametrize("shape", [(2, 40, 36), (1, 40, 36), (7, 9), (200, 8)])
def test_thin_and_tiny_images_do_not_fold(shape):
    voxels = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1.5)
    transform = register(Image.from_array(voxels), Image.from_array(np.roll(voxels, 1, -1)))
    assert transform.jacobian().voxels.min() > 0


@both_dimensions
def test_unrelated_images_are_flagged_and_do_not_fold(ndim):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=scene(ndim).grid.shape), 1.5)
    transform = register(scene(ndim), Image(noise, scene(ndim).grid))
    assert "share no anatomy" in transform.findings.review_reasons[0]
    assert transform.jacobian().voxels.min() > 0


def test_nan_voxels_are_left_out_and_flagged():
    deformed = pair(2)
    voxels = deformed.fixed.voxels.copy()
    voxels[:10], voxels[60, 50] = np.nan, np.inf
    transform = register(Image(voxels, deformed.fixed.grid), deformed.moving)
    assert "1,041 NaN or infinite voxels" in transform.findings.review_reasons[0]
    assert share_left(transform, deformed) < 0.2


def test_bad_input_is_named():
    image = scene(2)
    blank = np.zeros(image.grid.shape)
    attempts = {
        "2D and the moving image is 3D": lambda: register(image, scene(3)),
        "moving image is constant": lambda: register(image, Image(blank, image.grid)),
        "only NaN": lambda: register(Image(blank * np.nan, image.grid), image),
        "fixed mask is empty": lambda: register(image, image, fixed_mask=blank),
        "moving mask has shape": lambda: register(image, image, moving_mask=np.ones((3, 3))),
        "must be an Image": lambda: register(blank, image),
        "too small": lambda: register(image, image, RegistrationOptions(resolution_mm=500)),
        "only one of the images": lambda: register(image, Image.from_array(image.voxels), RIGID),
        "3 × 3 matrix": lambda: register(image, image, start=np.eye(4)),
        "no metric 'best'": lambda: RegistrationOptions(metric="best"),
        "smoothness must be": lambda: RegistrationOptions(smoothness=float("nan")),
        "resolution_mm must be": lambda: RegistrationOptions(resolution_mm=0),
    }
    for cause, attempt in attempts.items():
        with pytest.raises(InputError, match=cause):
            attempt()


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (RegistrationOptions(memory_gb=2), "field_spacing_mm"),
        (RegistrationOptions(resolution_mm=0.05, memory_gb=3.2), "resolution_mm"),
    ],
)
def test_a_job_too_large_is_refused_with_an_option_that_fits(options, name):
    grid = Grid.upright((300, 512, 512), (1, 0.7, 0.7))
    with pytest.raises(InputError, match="GB of memory") as refusal:
        check_memory(grid, grid, options)
    advice = re.findall(r"--(\S+) (\S+)", str(refusal.value))
    advised = {option.replace("-", "_"): float(value) for option, value in advice}
    assert name in advised
    check_memory(grid, grid, replace(options, **advised))


def test_a_coarser_field_gives_nearly_the_same_map():
    transform = register(*pair(2)[:2], RegistrationOptions(field_spacing_mm=4))
    assert transform.field.shape == (60, 52, 2)
    assert transform.to_fixed(pair(2).moving).grid is pair(2).fixed.grid
    assert share_left(transform, pair(2)) < 0.2
