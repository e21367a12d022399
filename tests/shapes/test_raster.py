import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from medmrf.runtime.errors import InputError
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill


def ray_crossings(points, centre):
    count = 0
    for (row_a, column_a), (row_b, column_b) in zip(points, np.roll(points, -1, axis=0), strict=True):
        if (row_a > centre[0]) != (row_b > centre[0]):
            count += column_a + (centre[0] - row_a) / (row_b - row_a) * (column_b - column_a) < centre[1]
    return count


def box(first, last):
    corners = np.indices((2,) * len(first)).reshape(len(first), -1).T
    return Mesh(np.where(corners, last, first).astype(float), ConvexHull(corners).simplices)


@given(st.integers(0, 1000), st.sampled_from([(9, 13), (1, 7), (7, 1)]))
def test_any_polygon_is_filled_by_parity(seed, shape):
    points = np.random.default_rng(seed).uniform(-4, 16, (7, 2))
    expected = np.reshape([ray_crossings(points, centre) % 2 for centre in np.ndindex(shape)], shape)
    assert np.array_equal(fill(Mesh.polygon(points), shape), expected)


@given(st.integers(0, 1000), st.sampled_from([(5, 8, 11), (1, 8, 6), (6, 1, 7), (6, 7, 1)]))
def test_a_convex_surface_is_the_meet_of_its_half_spaces(seed, shape):
    hull = ConvexHull(np.random.default_rng(seed).uniform(-3, 12, (12, 3)))
    centres = np.moveaxis(np.indices(shape), 0, -1)
    expected = (centres @ hull.equations[:, :3].T + hull.equations[:, 3] < 0).all(axis=-1)
    assert np.array_equal(fill(Mesh(hull.points, hull.simplices), shape), expected)


@pytest.mark.parametrize("ndim", [2, 3])
def test_boxes_that_meet_on_voxel_centres_neither_overlap_nor_crack(ndim):
    for axis in range(ndim):
        is_cut = np.arange(ndim) == axis
        low = fill(box([1] * ndim, np.where(is_cut, 3, 6)), (8,) * ndim)
        high = fill(box(np.where(is_cut, 3, 1), [6] * ndim), (8,) * ndim)
        assert np.array_equal(low.astype(int) + high, np.pad(np.ones((5,) * ndim), (1, 2)))


def test_a_second_contour_makes_a_hole():
    square = np.array([(0, 0), (0, 1), (1, 1), (1, 0)])
    mask = fill(Mesh.contours(np.vstack([6 * square + 0.5, 2 * square + 2.5]), (4, 4)), (8, 8))
    assert mask.sum() == 32 and not mask[3:5, 3:5].any()


def test_a_far_mesh_fills_nothing_and_a_vast_one_everything():
    assert not fill(box([20, 20], [30, 30]), (4, 5)).any()
    assert fill(box([-1e30] * 2, [1e30] * 2), (4, 5)).all()


@pytest.mark.parametrize(
    ("mesh", "cause"),
    [
        (Mesh.polygon(np.full((3, 2), np.nan)), "NaN"),
        (Mesh(np.zeros((3, 2)), np.array([[0, 3]])), "beyond"),
        (box([0, 0, 0], [1, 1, 1]), "cannot fill"),
    ],
)
def test_a_bad_mesh_is_refused(mesh, cause):
    with pytest.raises(InputError, match=cause):
        fill(mesh, (4, 4))
