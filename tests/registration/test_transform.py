import numpy as np
import pytest
from scipy import ndimage

from medmrf.imaging.image import COLOURS, Image, LabelMap, apply_affine
from medmrf.registration.transform import Transform
from medmrf.runtime.errors import InputError
from tests.registration.scenes import motion, moved, restored, scene


@pytest.fixture(scope="module", params=[2, 3])
def transform(request):
    """A wave and an affine map, on a flipped, oblique grid."""
    ndim = request.param
    grid = moved(restored(scene(ndim), range(ndim), (0,)), motion(ndim, 25, 100)).grid
    affine = motion(ndim, -15, 30) @ np.diag([1.1] * ndim + [1])
    world = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    field = apply_affine(affine, world + 4 * np.sin(np.roll(world, 1, -1) / 9)) - world
    return Transform(
        grid, moved(Image(scene(ndim).voxels, grid), affine).grid, affine, grid, field.astype(np.float32)
    )


def random_indices(grid, low=0.0, high=1.0):
    return np.random.default_rng(0).uniform(low, high, (2000, grid.ndim)) * (np.array(grid.shape) - 1)


def test_points_follow_the_interpolated_field(transform):
    indices = random_indices(transform.fixed_grid)
    steps = [
        ndimage.map_coordinates(each, indices.T, order=1) for each in np.moveaxis(transform.field, -1, 0)
    ]
    points = transform.fixed_grid.to_world(indices)
    np.testing.assert_allclose(transform.to_moving(points), points + np.transpose(steps), atol=1e-4)


def test_points_come_back_from_inside_and_outside(transform):
    points = transform.fixed_grid.to_world(random_indices(transform.fixed_grid, -0.3, 1.3))
    np.testing.assert_allclose(transform.to_fixed(transform.to_moving(points)), points, atol=1e-3)


def test_the_affine_takes_over_beyond_the_field_without_a_jump(transform):
    grid = transform.fixed_grid
    line = grid.to_world(np.linspace(np.full(grid.ndim, 10), np.full(grid.ndim, -40), 2000))
    carried = transform.to_moving(line)
    assert np.linalg.norm(np.diff(carried, axis=0), axis=1).max() < 2 * np.linalg.norm(line[1] - line[0])
    np.testing.assert_allclose(carried[-1], apply_affine(transform.affine, line[-1]))


def test_images_go_where_points_go(transform):
    directions = [
        (transform.to_fixed, transform.to_moving, transform.moving_grid),
        (transform.to_moving, transform.to_fixed, transform.fixed_grid),
    ]
    for pull, carry, source in directions:
        warped = pull(Image(np.indices(source.shape)[-1] + 0.5, source), fill=-1)
        indices = np.rint(random_indices(warped.grid, 0.2, 0.8)).astype(int)
        expected = source.to_index(carry(warped.grid.to_world(indices)))[:, -1] + 0.5
        np.testing.assert_allclose(warped.voxels[tuple(indices.T)], expected, atol=1e-3)
        assert (warped.voxels == -1).any()


def test_labels_are_not_blended(transform):
    values = np.array([0, 7, 300, 2**40])
    labels = LabelMap(
        values[np.digitize(scene(transform.fixed_grid.ndim).voxels, [30, 90, 150])], transform.moving_grid
    )
    assert np.unique(transform.to_fixed(labels).voxels).tolist() == values.tolist()
    assert len(np.unique(transform.to_fixed(labels, labels=False).voxels)) > 100


def test_labels_are_known_by_their_type_or_as_plain_whole_numbers(transform):
    grid = transform.moving_grid
    thin = np.choose(np.indices(grid.shape)[-1] % 3, [0, 1, 40]).astype(np.int16)
    for labels in LabelMap(thin / 3, grid), Image(thin > 1, grid), Image(thin, grid), Image(1.0 * thin, grid):
        warped = transform.to_fixed(labels)
        assert isinstance(warped, LabelMap) and set(np.unique(warped.voxels)) == set(np.unique(labels.voxels))
    assert len(np.unique(transform.to_fixed(Image(thin / 3, grid)).voxels)) > 100
    assert len(np.unique(transform.to_fixed(Image(thin / 3, grid), labels=True).voxels)) == 3


def test_colour_is_kept_and_the_background_fills_the_rest(transform):
    grid = transform.moving_grid
    voxels, beyond = scene(grid.ndim).voxels, moved(scene(grid.ndim), motion(grid.ndim, 0, 5000)).grid
    slide = Image(np.stack([250 - voxels.round(), 240 - voxels.round(), 0 * voxels + 7]), grid, COLOURS)
    warped = transform.to_fixed(slide)
    assert warped.is_colour
    np.testing.assert_array_equal(warped.voxels[1], transform.to_fixed(slide.channel("green")).voxels)
    assert np.unique(transform.to_fixed(slide, grid=beyond).voxels).tolist() == [7, 240, 250]
    cropped_ct = Image(np.where(voxels > 100, -1024, 40).astype(np.int16), grid)
    assert (transform.to_fixed(cropped_ct, grid=beyond).voxels == -1000).all()


def test_unusable_input_is_refused(transform):
    ndim = transform.fixed_grid.ndim
    for points in np.zeros((3, 5)), np.full(ndim, np.nan):
        with pytest.raises(InputError, match="points must be finite and have shape"):
            transform.to_moving(points)
    with pytest.raises(InputError, match=f"the transform is {ndim}D"):
        transform.to_fixed(scene(5 - ndim))
    with pytest.raises(InputError, match="cannot hold the fill value"):
        transform.to_fixed(
            LabelMap(np.ones(transform.moving_grid.shape, np.uint8), transform.moving_grid), fill=-5
        )
    assert transform.to_fixed(np.zeros((0, ndim))).shape == (0, ndim)
