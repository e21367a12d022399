import numpy as np
import pytest
from scipy.stats import special_ortho_group

from medmrf.imaging.image import apply_affine
from medmrf.runtime.errors import InputError
from medmrf.shapes.alignment import fit_rigid, fit_similarity, procrustes, scale_of


def random_pose(random, ndim, scale):
    pose = np.eye(ndim + 1)
    pose[:-1, :-1] = scale * special_ortho_group.rvs(ndim, random_state=random)
    pose[:-1, -1] = random.normal(0, 9, ndim)
    return pose


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_pose_is_recovered_from_the_points_that_have_weight(ndim):
    random = np.random.default_rng(ndim)
    pose, source = random_pose(random, ndim, 2.5), random.normal(size=(9, ndim))
    target = apply_affine(pose, source)
    target[0] = np.nan
    assert np.allclose(fit_similarity(source, target, np.arange(9)), pose)
    assert np.allclose(fit_rigid(source, target, np.arange(9))[:-1, :-1], pose[:-1, :-1] / 2.5)
    assert scale_of(pose) == pytest.approx(2.5)


def test_a_mirror_image_is_not_fitted_by_a_reflection():
    source = np.random.default_rng(0).normal(size=(9, 3))
    assert np.linalg.det(fit_similarity(source, source * [1, 1, -1])) > 0


def test_copies_of_one_shape_align_though_points_are_missing():
    random = np.random.default_rng(0)
    shape = random.normal(size=(12, 3))
    shapes = np.array([apply_affine(random_pose(random, 3, scale), shape) for scale in (1, 2, 4)])
    shapes[0, :3] = shapes[1, 3:6] = shapes[2, 6:9] = np.nan
    alignment = procrustes(shapes)
    assert np.nanmax(np.abs(alignment.aligned - alignment.mean)) < 1e-4
    assert scale_of(fit_similarity(shape, alignment.mean)) == pytest.approx(2, rel=1e-3)


def test_weights_that_are_all_zero_are_refused():
    with pytest.raises(InputError, match="weights"):
        fit_similarity(np.eye(2), np.eye(2), 0)
