from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medmrf.segmentation.contours import search
from medmrf.segmentation.contours.parts import Curve, Parts, learn_parts
from medmrf.segmentation.costs import window_pixels


class Maps:
    """Costs that are given as one cost map a landmark."""

    def __init__(self, maps):
        self.maps = maps

    def landmark_costs(self, windows):
        pixels, nodes = window_pixels(windows)
        return self.maps[nodes, *np.clip(pixels, 0, np.array(self.maps.shape[1:]) - 1).T]


def triangle(stiffness):
    rest = np.array([[0, 1.0], [1, -0.5], [1, 0.5]])
    return Parts((Curve("organ", 3),), np.array([[0, 1], [1, 2], [0, 2]]), rest, np.full((3, 2), stiffness))


def bowls(centres, shape):
    pixels = np.moveaxis(np.indices(shape), 0, -1)
    return Maps(np.array([0.05 * ((pixels - centre) ** 2).sum(axis=-1) for centre in centres]))


@given(st.integers(0, 999), st.sampled_from([0.05, 0.5]))
def test_the_exact_bound_covers_every_position(seed, stiffness):
    parts, maps = triangle(stiffness), 4 * np.random.default_rng(seed).random((3, 3, 4))
    maps -= maps.min(axis=(1, 2), keepdims=True)

    def energy(positions):
        stretch = positions[parts.edges[:, 1]] - positions[parts.edges[:, 0]] - parts.rest
        return maps[range(3), *positions.astype(int).T].sum() + (stiffness * stretch**2).sum()

    optimum = min(energy(np.array(positions)) for positions in product(np.ndindex(3, 4), repeat=3))
    found = search.PixelSearch(search.LandmarkSearch(), Maps(maps), (3, 4)).everywhere(
        parts, np.zeros((3, 2))
    )
    assert found.solution.lower_bound <= optimum + 1e-9
    assert found.solution.energy == pytest.approx(energy(found.positions))
    assert found.solution.energy == pytest.approx(optimum, rel=1e-4)


def test_windows_widen_until_they_hold_the_optimum():
    truth = np.array([[40.0, 30], [40, 31], [41, 31]])
    pixels = search.PixelSearch(search.LandmarkSearch(), bowls(truth, (60, 60)), (60, 60))
    found = pixels.in_windows(triangle(0.01), truth - 20)
    np.testing.assert_array_equal(found.positions, truth)


def test_positions_between_pixels_minimise_the_continuous_energy():
    parts = triangle(0.3)
    truth = np.array([[10.2, 8.7], [10.2, 9.7], [11.2, 9.2]])
    refined = search.between_pixels(parts, bowls(truth, (20, 20)), np.rint(truth), {})
    np.testing.assert_allclose(refined, truth, atol=1e-6)


def test_links_join_the_landmarks_that_move_together():
    random = np.random.default_rng(0)
    shapes = random.normal(0, 3, (30, 9, 2))
    shapes[:, 4], shapes[:, 8] = shapes[:, 1] + 5, shapes[:, 3] - 2
    shapes[:5, 6:] = np.nan
    parts = learn_parts([Curve("a", 3), Curve("b", 3), Curve("c", 3, is_closed=False)], shapes)
    edges = set(map(tuple, parts.edges.tolist()))
    assert edges == {(0, 1), (1, 2), (0, 2), (3, 4), (4, 5), (3, 5), (6, 7), (7, 8), (1, 4), (3, 8)}
    np.testing.assert_allclose(parts.rest[parts.edges.tolist().index([3, 8])], -2)
