import numpy as np
import pytest
from scipy import ndimage

from medmrf.imaging.similarities.differences import SquaredDifference
from medmrf.registration.continuous import regularisation
from medmrf.registration.continuous.descent import adam, bfgs
from medmrf.registration.continuous.dissimilarity import Dissimilarity
from medmrf.registration.continuous.terms import TermSettings
from medmrf.registration.fields.folding import LEAST_VOLUME, unfolded
from medmrf.registration.fields.jacobian import jacobian_determinants
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.pyramid import Level, Pair, Pyramid, Side
from tests.registration.scenes import motion, scene

SHAPES = [(23, 40), (17, 26, 21)]


def random_spline(shape, size, spacing=4):
    spline = Spline.of_affine(np.eye(len(shape) + 1), shape, spacing)
    return spline.moved(size * np.random.default_rng(0).normal(size=spline.displacements.shape))


def places_of(shape):
    return [np.arange(float(size)) for size in shape]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_spline_is_a_cubic_b_spline_inside(shape):
    spline = random_spline(shape, 1)
    inside = [along[6:-8] for along in places_of(shape)]
    at = (np.array(np.meshgrid(*inside, indexing="ij")) - 1.5) / 4
    expected = [ndimage.map_coordinates(each, at, prefilter=False) for each in spline.displacements]
    np.testing.assert_allclose(spline.evaluate(spline.displacements, inside), expected, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_an_affine_map_survives_respacing_and_holds_outside(shape):
    spline = random_spline(shape, 0, 16)
    spline = spline.moved(0.3 * spline.nodes()[::-1] + 2).respaced(shape, 3)
    places = [np.linspace(-20, 60, 7)] * len(shape)
    expected = 0.3 * np.array(np.meshgrid(*places, indexing="ij"))[::-1] + 2
    np.testing.assert_allclose(spline.evaluate(spline.displacements, places), expected, atol=1e-3)


@pytest.mark.parametrize("shape", [*SHAPES, (2, 2, 2)])
def test_jacobians_are_taken_in_the_world(shape):
    ndim, random = len(shape), np.random.default_rng(0)
    axes = motion(ndim, 40)[:-1, :-1] * [-1.5, 2, 0.7][:ndim]
    field = random.normal(size=(*shape, ndim))
    slopes = np.stack(np.gradient(field, axis=tuple(range(ndim))), -1) @ np.linalg.inv(axes)
    np.testing.assert_allclose(
        jacobian_determinants(field, axes), np.linalg.det(np.eye(ndim) + slopes), atol=1e-4
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_folds_are_smoothed_away_and_the_rest_is_left(shape):
    def least_volume(spline):
        field = np.moveaxis(spline.evaluate(spline.displacements, places_of(shape)), 0, -1)
        return min(jacobian_determinants(half * field, np.eye(len(shape))).min() for half in (-0.5, 0.5))

    wild, local = random_spline(shape, 30), random_spline(shape, 0.2, 2)
    local.displacements[(0, *[2] * len(shape))] = 30
    for spline in wild, local:
        assert least_volume(spline) < 0
        assert least_volume(unfolded(spline, places_of(shape))) >= LEAST_VOLUME
    far = unfolded(local, places_of(shape)).displacements[..., -1]
    np.testing.assert_array_equal(far, local.displacements[..., -1])


@pytest.mark.parametrize("shape", [(5, 7), (4, 2, 6), (5, 4, 3)])
@pytest.mark.parametrize("is_robust", [True, False])
def test_roughness_and_its_gradient(shape, is_robust):
    random, ndim = np.random.default_rng(0), len(shape)
    displacements = random.normal(size=(ndim, *shape)).astype(np.float32)
    stiffness = regularisation.Stiffness(0.3, 0.7, 0.03, 0.02, 0.9, (1.3,))
    stiffness = stiffness if is_robust else stiffness.quadratic()
    local = random.uniform(1, 3, shape).astype(np.float32)

    def cost(values):
        return regularisation.roughness(values, 3, 1, stiffness, local)

    assert cost(np.full_like(displacements, 5))[0] == pytest.approx(0, abs=1e-4)
    value, gradient = cost(displacements)
    assert (
        value
        > regularisation.roughness(displacements, 3, 1, stiffness._replace(stretch=0.0, bend=0.0), local)[0]
        > 0
    )
    for step in 0.01 * random.normal(size=(5, *gradient.shape)).astype(np.float32):
        rise = cost(displacements + step)[0] - cost(displacements - step)[0]
        assert rise / 2 == pytest.approx((gradient * step).sum(), rel=0.02, abs=2e-4)


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_dissimilarity_has_the_right_gradient(ndim):
    sides = [Side(image.grid, Pyramid(image.voxels[None])) for image in (scene(ndim), scene(ndim, 1))]
    spline = Spline(motion(ndim, 10, 0.3), 8, random_spline(scene(ndim).grid.shape, 1, 8).displacements)
    level = Level(
        Pair(*sides, points=np.random.default_rng(0).uniform(5, 30, (2, 9, ndim))), 2, spline.affine
    )
    data_term = Dissimilarity(level, spline, [(0, SquaredDifference, 1)], TermSettings(), [(0.25,) * 3])
    gradient = data_term(spline.displacements)[1]
    step = 0.01 * np.sign(gradient)
    ahead, behind = (data_term(spline.displacements + way * step)[0] for way in (1, -1))
    assert (ahead - behind) / 2 == pytest.approx((gradient * step).sum(), rel=0.03)


@pytest.mark.parametrize(("descend", "tolerance"), [(adam, 0.05), (bfgs, 1e-3)])
def test_descents_find_a_minimum_and_stay_in_it(descend, tolerance):
    best, stiffness = np.array([1.0, -2, 0.5]), np.array([1.0, 5, 20])

    def bowl(point):
        gradient = 2 * stiffness * (point - best)
        return gradient if descend is adam else ((stiffness * (point - best) ** 2).sum(), gradient)

    np.testing.assert_allclose(descend(bowl, np.zeros(3), 40, 0.3), best, atol=tolerance)
    np.testing.assert_array_equal(descend(bowl, best, 10, 0.3), best)
