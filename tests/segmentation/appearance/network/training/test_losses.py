import numpy as np
import pytest
from scipy.special import expit, log_softmax

from medmrf.segmentation.appearance.network.layers.layout import Layout
from medmrf.segmentation.appearance.network.training.losses import (
    UNKNOWN,
    WHOLE,
    LossSettings,
    landmark_gradient,
    region_gradient,
)


def assert_is_gradient(loss, values, gradient, random):
    for direction in random.normal(size=(3, *values.shape)):
        slope = (loss(values + 1e-4 * direction) - loss(values - 1e-4 * direction)) / 2e-4
        assert (gradient * direction).sum() == pytest.approx(slope, rel=2e-3, abs=1e-6)


def test_regions_follow_dice_and_cross_entropy_where_they_are_known():
    random, weights, smoothing = np.random.default_rng(0), np.array([0.5, 0, 0.3]), np.array([1.0, 2, 3])
    log_odds = random.normal(0, 4, (24, 16)).astype(np.float32)
    targets = random.integers(0, WHOLE + 1, log_odds.shape, np.uint8)
    targets[:, 12:] = targets[random.random(targets.shape) < 0.2] = UNKNOWN

    def loss(values):
        odds, truth = values[:, :12].reshape(-1, 3), targets[:, :12].reshape(-1, 3)
        known, truth, chances = truth != UNKNOWN, truth / WHOLE, expit(odds)
        overlap, total = (known * chances * truth).sum(axis=0), (known * (chances + truth)).sum(axis=0)
        entropy = (known * (np.logaddexp(0, odds) - truth * odds)).sum(axis=0)
        return weights @ (1 - (2 * overlap + smoothing) / (total + smoothing) + 0.02 * entropy)

    gradient = np.ones_like(log_odds)
    region_gradient(log_odds, targets, 4, weights, smoothing, 0.02, gradient)
    assert_is_gradient(loss, log_odds, gradient, random)
    assert not gradient[targets == UNKNOWN].any()


@pytest.mark.parametrize("shape", [(4, 6), (1, 5, 7)])
def test_landmarks_follow_cross_entropy_where_they_are_seen(shape):
    random, layout, settings, ndim = np.random.default_rng(0), Layout(shape), LossSettings(), len(shape)
    scores = random.normal(size=(layout.size, 16)).astype(np.float32)
    landmarks = np.array([[3.0, 9, 30], [np.nan] * 3, [3, 99, 3]])[:, -ndim:]
    offsets = np.moveaxis(np.indices(shape), 0, -1) - (landmarks[0] - 3.5) / 8
    target = np.exp(-(offsets**2).sum(axis=-1) / 2 / settings.heatmap_sigma_cells**2)

    def loss(values):
        return (
            -settings.landmark_weight
            / 3
            * (target * log_softmax(values[layout.cells, 0])).sum()
            / target.sum()
        )

    gradient = np.zeros_like(scores)
    landmark_gradient(scores.copy(), layout, landmarks, np.full(ndim, 8), settings, gradient)
    assert_is_gradient(loss, scores, gradient, random)
