from dataclasses import dataclass

import numpy as np
import pytest

from medmrf.mrf.domains import LabelGrids
from medmrf.segmentation.appearance.descriptors.svm.settings import SvmSettings
from medmrf.segmentation.appearance.descriptors.svm.violators import LessContourLoss, loss_of, worst_violator
from medmrf.segmentation.contours.parts import Parts
from medmrf.segmentation.costs import window_pixels

SHAPE = (3, 4)
CHAIN, LOOP = [(0, 1), (1, 2)], [(0, 1), (1, 2), (0, 2)]


@dataclass
class CostMaps:
    maps: np.ndarray
    step: int = 1

    def coarse_costs(self):
        costs = self.maps[:, :: self.step, :: self.step]
        return LabelGrids(np.zeros((len(costs), 2)), costs.shape[1:], self.step), costs.reshape(
            len(costs), -1
        )

    def landmark_costs(self, windows):
        pixels, nodes = window_pixels(windows)
        return self.maps[nodes, *pixels.T]


def random_problem(seed, edges):
    """Return springs, costs, and every labelling with its energy."""
    random = np.random.default_rng(seed)
    parts = Parts(
        (), np.array(edges), *random.uniform([[[-1]], [[0.05]]], [[[1]], [[0.3]]], (2, len(edges), 2))
    )
    maps = random.normal(0, 2, (3, *SHAPE)).astype(np.float32)
    labellings = np.indices(SHAPE * 3).reshape(6, -1).T.reshape(-1, 3, 2)
    stretches = labellings[:, parts.edges[:, 1]] - labellings[:, parts.edges[:, 0]] - parts.rest
    energies = maps[range(3), labellings[..., 0], labellings[..., 1]].sum(axis=1)
    return (
        parts,
        CostMaps(maps),
        labellings * 1.0,
        energies + (parts.stiffness * stretches**2).sum(axis=(1, 2)),
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("edges", [CHAIN, LOOP])
@pytest.mark.parametrize("loss", ["contour", "zero-one"])
def test_finds_the_violator_that_brute_force_finds(seed, edges, loss):
    parts, costs, labellings, energies = random_problem(seed, edges)
    truth = labellings[energies.argsort()[len(energies) // 2]]
    augmented = energies - [loss_of(labelling, truth, SvmSettings(loss=loss)) for labelling in labellings]
    found = worst_violator(parts, costs, SHAPE, truth, truth if seed % 2 else None, SvmSettings(loss=loss))
    np.testing.assert_array_equal(found, labellings[augmented.argmin()])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("edges", [CHAIN, LOOP])
def test_the_second_best_violates_the_zero_one_loss_when_the_best_is_the_truth(seed, edges):
    parts, costs, labellings, energies = random_problem(seed, edges)
    best, second = labellings[energies.argsort()[:2]]
    np.testing.assert_array_equal(
        worst_violator(parts, costs, SHAPE, best, best, SvmSettings(loss="zero-one")), second
    )


def test_the_contour_loss_is_a_capped_distance_on_every_grid():
    truth = np.array([[3.0, 4.0], [30.0, 1.0]])
    distances = np.linalg.norm(np.indices((40, 50)) - truth[..., None, None], axis=1)
    margins = SvmSettings.margin_a_pixel * np.minimum(distances, SvmSettings.farthest_px)
    costs = LessContourLoss(CostMaps(np.zeros((2, 40, 50), np.float32), step=4), truth)
    np.testing.assert_allclose(costs.coarse_costs()[1], -margins[:, ::4, ::4].reshape(2, -1), rtol=1e-6)
    np.testing.assert_allclose(costs.landmark_costs(LabelGrids(np.zeros((2, 2)), (40, 50))), -margins.ravel())
    assert loss_of(np.zeros((2, 2)), truth, SvmSettings()) == SvmSettings.margin_a_pixel * (
        5 + SvmSettings.farthest_px
    )


def test_only_the_whole_view_reveals_a_distant_violator():
    maps = np.zeros((2, 60, 70), np.float32)
    maps[0, 48, 56] = maps[1, 48, 60] = -30
    parts = Parts((), np.array([[0, 1]]), np.array([[0.0, 4.0]]), np.ones((1, 2)))
    truth = np.array([[8.0, 8.0], [8.0, 12.0]])
    whole, local = (
        worst_violator(parts, CostMaps(maps, 4), (60, 70), truth, near, SvmSettings())
        for near in (None, truth)
    )
    np.testing.assert_array_equal(whole, [[48, 56], [48, 60]])
    assert local.max() < 20
