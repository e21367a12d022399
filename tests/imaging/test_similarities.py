import numpy as np
import pytest
from scipy import ndimage

from medmrf.imaging.similarities import correlation, mind
from medmrf.imaging.similarities.measure import Measure
from medmrf.imaging.similarities.metrics import METRICS, metric_of
from medmrf.runtime.errors import InputError

SHAPES = [(21, 30), (9, 14, 11), (1, 12, 17)]


def texture(shape, seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.2)
    return (values / values.std()).astype(np.float32)


def weights_of(shape):
    return np.random.default_rng(5).random(shape).astype(np.float32)


def blurred(values, taps):
    for axis in range(values.ndim):
        values = ndimage.correlate1d(values, taps, axis, mode="nearest")
    return values


@pytest.mark.parametrize("shape", SHAPES)
def test_packed_descriptors_hold_the_graded_patch_distances(shape):
    voxels = texture(shape)
    padded, axes = np.pad(voxels.astype(float), 6, mode="edge"), tuple(range(len(shape)))
    distances = []
    for a, b in np.array(mind.NEIGHBOURS[len(shape)]):
        for one, other in (a, b), (-b, -a):
            squares = (np.roll(padded, -one, axes) - np.roll(padded, -other, axes)) ** 2
            distances.append(blurred(squares, mind.PATCH_TAPS)[(slice(6, -6),) * len(shape)])
    excesses = np.array(distances) - np.min(distances, axis=0)
    scales = excesses.mean(axis=0) + mind.NOISE_SHARE * np.mean(distances)
    expected = np.rint(mind.GRADES * np.exp(-excesses / scales))
    words = mind.self_similarity(voxels)
    grades = np.array([np.bitwise_count(words >> (5 * place) & 31) for place in range(11, -1, -1)])
    assert np.abs(grades - expected).max() <= 1
    assert (grades == expected).mean() > 0.99


@pytest.mark.parametrize("shape", SHAPES)
def test_the_fused_descriptor_costs_equal_the_plain_ones(shape):
    measure = mind.SelfSimilarity(texture(shape), texture(shape), weights_of(shape))
    padded = texture(np.add(shape, 4), 1)
    corners = np.indices((5,) * len(shape)).reshape(len(shape), -1).T
    expected = Measure.shifted_costs(measure, padded, corners, 4)
    np.testing.assert_allclose(measure.shifted_costs(padded, corners, 4), expected, rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_local_correlation_matches_its_formula(shape):
    fixed, moving, weights = texture(shape), texture(shape, 1), weights_of(shape)
    measure = correlation.LocalCorrelation(fixed, moving, weights)

    def windows(values):
        values = values * weights
        for axis, size in enumerate(shape):
            values = np.add.reduceat(values, range(0, size, 2), axis)
        return blurred(values, (0.04, 0.92, 0.04))

    def covariance(a, b):
        return windows(a * b) / mass - windows(a) * windows(b) / mass**2

    mass, noise = windows(1.0), 0.01
    f, m = (x / np.average(np.sqrt(covariance(x, x)), weights=mass) for x in np.array([fixed, moving], float))
    squares = (
        (np.abs(covariance(f, m)) + noise) ** 2 / (covariance(f, f) + noise) / (covariance(m, m) + noise)
    )
    np.testing.assert_allclose(measure.cell_costs(moving, 2), mass * (1 - squares), atol=0.02)


@pytest.mark.parametrize("name", ["ncc", "mi", "nmi", "sad", "ssd"])
@pytest.mark.parametrize("likeness", [-1, 0, 1])
def test_gradient_are_the_derivative_of_the_cost(name, likeness):
    shape = (9, 14, 11)
    fixed = texture(shape)
    moving = likeness * fixed + 0.3 * texture(shape, 1)
    sign = {"sign": likeness} if name == "ncc" else {}
    measure = METRICS[name].refinement(fixed, moving, weights_of(shape), **sign)
    for side, gradient in enumerate(measure.cost_and_gradients(fixed, moving)[1:]):
        pair, steps = np.stack([fixed, moving]), np.zeros((2, *shape), np.float32)
        steps[side] = 1e-3 * np.sign(gradient) * (np.abs(pair[side]) < 0.8 * np.abs(pair[side]).max())
        rise = measure.cost_and_gradients(*(pair + steps))[0] - measure.cost_and_gradients(*(pair - steps))[0]
        assert rise / 2 == pytest.approx((gradient * steps[side]).sum(), rel=0.05)


@pytest.mark.parametrize("name", METRICS)
def test_the_true_shift_is_cheapest(name):
    padded = texture((44, 52))
    fixed = padded[3:-1, 2:-2].copy()
    if not METRICS[name].compares_values:
        padded = 7 - 3 * padded
    measure = METRICS[name].search(fixed, padded[2:-2, 2:-2].copy(), np.ones_like(fixed))
    corners = np.indices((5, 5)).reshape(2, -1).T
    assert corners[measure.shifted_costs(padded, corners, 4).sum(axis=(1, 2)).argmin()].tolist() == [3, 2]


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda a, b: 1.0, "a cost for each voxel"), (lambda a, b: a * np.nan, "not finite")],
)
def test_a_users_function_is_checked(function, cause):
    image = texture((8, 8))
    with pytest.raises(InputError, match=cause):
        metric_of(function).search(image, image, image).costs(image)
