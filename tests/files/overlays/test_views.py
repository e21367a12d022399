import itertools
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image as Pillow

from medmrf.files.overlays.drawing import COLOURS, draw_overlay, write_outline_pictures
from medmrf.files.overlays.panels import read_views
from medmrf.files.overlays.views import views_of
from medmrf.imaging.image import Grid, Image
from tests.batch.fakes import BrightestBox


def stored_otherwise(voxels, grid, order, flips):
    """Return the same image with its axes permuted and flipped."""
    to_original = np.eye(grid.ndim + 1)[:, [*order, grid.ndim]]
    for axis in np.flatnonzero(flips):
        to_original[order[axis], [axis, -1]] = -1, grid.shape[order[axis]] - 1
    turned = np.flip(voxels.transpose(order), tuple(np.flatnonzero(flips)))
    return turned, Grid(turned.shape, grid.affine @ to_original)


@pytest.mark.parametrize("shape", [(5, 7), (3, 5, 7)])
def test_the_planes_look_the_same_however_the_image_is_stored(shape):
    voxels = np.random.default_rng(0).random(shape)
    grid = Grid.upright(shape, (4, 2, 1)[: len(shape)])
    expected = [voxels] if len(shape) == 2 else [voxels[1], voxels[::-1, 2], voxels[::-1, :, 3]]
    for order in itertools.permutations(range(len(shape))):
        for flips in itertools.product([False, True], repeat=len(shape)):
            turned, turned_grid = stored_otherwise(voxels, grid, order, flips)
            views = views_of(turned_grid, tuple(side // 2 for side in turned.shape))
            assert all(np.array_equal(v.cut(turned), plane) for v, plane in zip(views, expected, strict=True))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("flips", list(itertools.product([False, True], repeat=2)))
def test_a_point_and_its_pixel_are_drawn_in_one_place(order, flips):
    mask = np.zeros((10, 40), bool)
    mask[2, 29] = True
    turned, grid = stored_otherwise(mask, Grid.upright(mask.shape, (2, 1)), order, flips)
    (view,) = views_of(grid, (0, 0))
    assert view.size == (1000, 500)
    assert view.place(np.argwhere(turned))[0] == pytest.approx((737.5, 125))
    assert view.contours(view.cut(turned))[0][:-1].mean(axis=0) == pytest.approx((737.5, 125))


def test_an_overlay_draws_the_outline_where_the_mask_ends():
    voxels = np.full((1500, 3000), np.nan)
    voxels[750:1200, 300:1500] = 1e6
    image = Image.from_array(voxels)
    pixels = np.asarray(draw_overlay(image, BrightestBox().segment(image)).convert("RGB"))[:256]
    drawn = np.argwhere((pixels == list(bytes.fromhex(COLOURS[0][1:]))).all(axis=-1))
    assert [*drawn.min(axis=0), *drawn.max(axis=0)] == pytest.approx([128, 51, 205, 256], abs=2)


def test_letters_name_the_patients_sides_however_the_volume_is_stored():
    voxels, grid = np.zeros((3, 5, 7)), Grid.upright((3, 5, 7), (4, 2, 1))
    for order, flips in ((0, 1, 2), (0, 0, 0)), ((2, 0, 1), (1, 0, 1)):
        views = views_of(stored_otherwise(voxels, grid, order, flips)[1], (0, 0, 0))
        assert [view.letters for view in views] == ["RLAP", "RLSI", "APSI"]
    assert views_of(Grid.upright((5, 7), (1, 1)), (0, 0))[0].letters == ""


def drawn_with(picture, number):
    pixels = np.asarray(picture.convert("RGB"))[:-20]
    return np.argwhere((pixels == list(bytes.fromhex(COLOURS[number][1:]))).all(axis=-1))


@pytest.mark.parametrize("shape", [(64, 64), (64, 64, 64)])
def test_a_plain_landmark_is_a_dot_in_each_plane(shape):
    image = Image.from_array(np.zeros(shape))
    point = {"tip": np.array([[40.0, 16.0, 48.0][-len(shape) :]])}
    outline = replace(BrightestBox().segment(image), masks={}, meshes={}, landmarks=point)
    drawn = drawn_with(draw_overlay(image, outline), 0)
    centres = [drawn[drawn[:, 1] // 516 == panel].mean(axis=0) for panel in range(len(shape) * 2 - 3)]
    expected = [(132, 388), (188, 516 + 388), (188, 1032 + 132)][: len(centres)]
    assert np.array(centres) == pytest.approx(np.array(expected), abs=1)


@pytest.mark.parametrize("names", [("red", "green", "blue"), ("T1", "T2", "FLAIR")])
def test_colour_is_kept_and_other_channels_are_stored_one_by_one(tmp_path, names):
    voxels = np.zeros((3, 32, 32), np.uint8)
    voxels[0, 8:24, 8:24] = 200
    image = Image(voxels, Grid.upright((32, 32)), names)
    write_outline_pictures(tmp_path, image, replace(BrightestBox().segment(image.channel(0)), meshes={}))
    overlay, is_colour = Pillow.open(tmp_path / "overlay.png"), names[0] == "red"
    assert overlay.convert("RGB").getpixel((256, 256)) == ((255, 0, 0) if is_colour else (255, 255, 255))
    assert drawn_with(overlay, 0).min(axis=0) == pytest.approx([128, 128], abs=2)
    assert len(read_views(tmp_path)["views"][0]["layers"]) == (1 if is_colour else 3)
