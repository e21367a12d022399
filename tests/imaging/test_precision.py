from itertools import combinations_with_replacement

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from medmrf.imaging.separable import block_sums
from medmrf.imaging.similarities.precision import LEAST_RESIDUAL, AlignedImages, remaining_share


def texture(shape, seed=0, sigma=1.2):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=np.add(shape, 2)), sigma)
    return (values / values.std()).astype(np.float32)


def triangle(ndim):
    return list(combinations_with_replacement(range(ndim), 2))


@pytest.mark.parametrize("shape", [(21, 30), (9, 14, 11), (1, 12, 17), (7, 1)])
def test_the_information_matches_its_formula(shape):
    fixed, weights = texture(shape), np.random.default_rng(5).random(shape).astype(np.float32)
    moving = 0.5 * texture(shape, 1) - 3 * fixed
    match, inner = AlignedImages(fixed, moving, weights, 0.1, 1.0), (slice(1, -1),) * len(shape)
    a, b = ([each[inner] for each in np.gradient(image)] for image in (fixed, moving))
    one, other, covariance = match.measure.covariances(*match.images)
    residual = 1.05 * np.sqrt(one * other) - np.abs(covariance) + LEAST_RESIDUAL
    means = [
        block_sums(weights * (a[i] * b[j] + a[j] * b[i]) / 2, 2) / 2 ** len(shape)
        for i, j in triangle(len(shape))
    ]
    expected = np.sign(covariance) * match.measure.scales.prod() * means / residual
    np.testing.assert_allclose(match.information(0.05), expected, rtol=1e-3, atol=1e-3)


@given(st.integers(0, 10_000), st.sampled_from([2, 3]))
def test_the_remaining_share_is_the_trace_of_the_posterior(seed, ndim):
    halves = np.random.default_rng(seed).normal(size=(50, ndim, ndim))
    matrices = np.concatenate([halves @ halves.mT, halves + halves.mT])
    values = np.linalg.eigvalsh(matrices / 0.5 + np.eye(ndim))
    expected = np.where(values[:, 0] > 0, np.minimum((1 / values).mean(axis=1), 1), 1)
    entries = np.array([matrices[:, i, j] for i, j in triangle(ndim)], np.float32)
    np.testing.assert_allclose(remaining_share(entries, 0.5), expected, rtol=2e-3)


def share_left(fixed, moving):
    match = AlignedImages(fixed, moving, np.ones(np.subtract(fixed.shape, 2), np.float32), 0.3, 1.0)
    return remaining_share(match.information(0.03).mean(axis=(1, 2), keepdims=True), 0.15).item()


def test_texture_fixes_both_axes_stripes_one_and_noise_little():
    spots, stripes = texture((80, 80)), texture((80, 80), sigma=(1.2, 500))
    assert share_left(spots, spots) < 0.05
    assert share_left(spots, -spots) == pytest.approx(share_left(spots, spots))
    assert share_left(stripes, stripes) == pytest.approx(0.5, abs=0.03)
    assert share_left(texture((80, 80), 1, 0), texture((80, 80), 2, 0)) > 0.5


def test_only_the_shift_towards_the_true_match_gains():
    fixed = texture((40, 50))
    gains = AlignedImages(fixed, np.roll(fixed, 1, 1), np.ones((40, 50), np.float32), 0.3, 1.0).gains()
    assert (gains.mean(axis=(1, 2)) > 0).tolist() == [False, True, False, False]
