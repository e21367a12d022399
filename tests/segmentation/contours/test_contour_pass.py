import numpy as np
import pytest

from medmrf.segmentation.contours.contour_pass import Contour, ContourPass, Pin
from medmrf.shapes.geometry import crosses_itself
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill

RADII = np.hypot(*(np.indices((80, 80)) - 40.0))


def fit_contours(contours, log_odds):
    fitted, stages = ContourPass().fit(contours, dict(enumerate(log_odds)))
    return [contour.points for contour in fitted], stages


def circle(radius, direction=1):
    angles = direction * np.linspace(0, 2 * np.pi, 16, endpoint=False)
    return 40 + radius * np.column_stack([np.sin(angles), np.cos(angles)])


def radii(points):
    return np.hypot(*(points - 40).T)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_ring_is_found_to_a_fraction_of_a_pixel_whichever_way_it_is_wound(direction):
    ring = np.minimum(25.3 - RADII, RADII - 10.6)[None] * 2
    (outer, inner), stages = fit_contours([Contour(circle(30, direction), 0), Contour(circle(7), 0)], ring)
    assert np.abs(radii(outer) - 25.3).max() < 0.25
    assert np.abs(radii(inner) - 10.6).max() < 0.25
    assert all(stage.lower_bound <= stage.energy for stage in stages)


def test_noise_gives_no_crossing():
    noise = np.random.default_rng(0).normal(0, 8, (1, 80, 80))
    [points], _ = fit_contours([Contour(circle(8), 0)], noise)
    assert not crosses_itself(Mesh.polygon(points))


def test_a_pin_holds_against_the_regions_and_only_nearby():
    start = circle(20)
    start[0] = 40, 68
    [points], _ = fit_contours([Contour(start, 0, [Pin(start[0], 15)])], (20 - RADII)[None] * 2)
    assert np.linalg.norm(points - start[0], axis=1).min() < 1e-9
    assert np.abs(radii(points[points[:, 1] < 50]) - 20).max() < 0.25


def test_a_thin_structure_that_the_regions_miss_keeps_its_place():
    sliver = 40 + (circle(1) - 40) * [2.5, 25]
    [points], _ = fit_contours([Contour(sliver, 0)], np.full((1, 80, 80), -9.0))
    assert 1 < np.abs(points[:, 0] - 40).max() <= 2.5


def test_a_thin_structure_is_found_beside_its_landmarks():
    sliver = 40 + (circle(1) - 40) * [2.5, 25]
    rows, columns = np.indices((80, 80))
    [points], _ = fit_contours(
        [Contour(sliver, 0)], 9 * (1 - np.hypot((rows - 44) / 2.5, (columns - 40) / 25))[None]
    )
    assert np.abs(points[np.abs(points[:, 1] - 40) < 15, 0] - 44).max() < 3


@pytest.mark.parametrize("shift", [0, 2])
def test_the_contours_of_a_thin_wall_do_not_leap_it(shift):
    wall = np.clip(4 * (1.5 - np.abs(RADII - 28)), -9, 9)[None]
    (outer, inner), _ = fit_contours([Contour(circle(radius) + shift / 2, 0) for radius in (30, 27)], wall)
    assert np.abs(radii(outer) - 29.5).max() < 0.5
    assert np.abs(radii(inner) - 26.5).max() < 0.5


def test_a_curved_hole_is_a_hole_although_its_centre_is_outside():
    def horseshoe(half_width, half_angle):
        angles = np.linspace(-half_angle, half_angle, 30)
        around = np.column_stack([np.sin(angles), np.cos(angles)])
        return 40 + np.vstack([(24 + half_width) * around, (24 - half_width) * around[::-1]])

    outer = horseshoe(11, 2.6)
    wall = fill(Mesh.polygon(outer), RADII.shape) ^ fill(Mesh.polygon(horseshoe(4, 2.2)), RADII.shape)
    (_, hole), _ = fit_contours([Contour(outer, 0), Contour(horseshoe(3, 2.2), 0)], 6.0 * wall[None] - 3)
    assert np.abs(np.abs(radii(hole[hole[:, 1] > 40]) - 24) - 4).max() < 0.7
