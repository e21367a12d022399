import numpy as np
import pytest

from medmrf.evaluation.pairs import jacobian_scores, landmark_scores, overlap_scores
from medmrf.runtime.errors import InputError


def test_landmark_errors():
    fixed, moving = np.zeros((2, 2)), np.array([[3.0, 4], [0, 1]])
    scores = landmark_scores(fixed, np.array([[3.0, 2], [0, 1]]), moving)
    assert scores == {"landmark_error_before": 3, "landmark_error": 1, "landmark_error_max": 2}
    with pytest.raises(InputError, match="2 fixed points and 1 moving"):
        landmark_scores(fixed, fixed, moving[:1])


def test_a_label_that_is_lost_counts_as_zero():
    scores = overlap_scores(np.array([0, 5, 5, 5, 900, 0]), np.array([5, 5, 5, 0, 0, 7]))
    assert scores == pytest.approx({"dice": (2 / 3 + 0) / 2, "jaccard": (1 / 2 + 0) / 2})


def test_a_flattened_voxel_counts_as_folded():
    scores = jacobian_scores(np.array([1.5, 0, -0.5, 1]))
    assert (scores["min"], scores["max"], scores["folded_share"]) == (-0.5, 1.5, 0.5)


def test_the_log_jacobians_spread_ignores_uniform_growth():
    assert jacobian_scores(3 * np.exp([-0.2, 0.2]))["log_sd"] == pytest.approx(0.2)
