from dataclasses import replace

import numpy as np
import pytest

from medmrf import Image
from medmrf.imaging.resample import resample
from medmrf.segmentation.appearance.coarse_to_fine import CoarseToFine
from medmrf.segmentation.appearance.frames import Frames, usual_frames
from medmrf.segmentation.appearance.sliding_window import SlidingWindow
from medmrf.segmentation.costs import Costs


@pytest.mark.parametrize("shape", [(37, 90), (5, 70), (1, 33, 41), (30, 9, 50)])
def test_tiles_and_mirrors_blend_to_the_whole_image(shape):
    image = Image.from_array(np.random.default_rng(0).random(shape, np.float32), np.ones(len(shape)))
    predictor = CoarseToFine(
        usual_frames([image.grid]), (16,) * len(shape), anywhere=("x",), mirrors=((), (0, 1))
    )
    found = predictor.predict(image, image, lambda view: Costs(view.image.stacked), ["x"]).log_odds["x"]
    assert found.grid.matches(image.grid)
    np.testing.assert_allclose(found.voxels, image.voxels, atol=1e-5)


def test_a_faint_trace_gets_a_box_and_tiles_keep_to_the_boxes():
    voxels, fine_views = np.zeros((60, 64, 96), np.float32), []
    voxels[20:26, 30:36, 70:76] = 1
    image = Image.from_array(voxels, np.ones(3))

    def appearance(view):
        fine_views.extend([view] * view.is_fine)
        return Costs(20 * view.image.stacked - 10 if view.is_fine else 9 * view.image.stacked - 12)

    frames = usual_frames([image.grid])
    coarse = SlidingWindow(Frames(frames.axes, np.full(3, 4.0)), (16, 16, 24))
    predictor = CoarseToFine(frames, (16, 16, 16), coarse, {"gland": (6, 6, 6)}, margin=2)
    found = predictor.predict(image, image, appearance, ["gland"]).log_odds["gland"]
    np.testing.assert_array_equal(resample(found, image.grid, fill=-10).voxels > 0, voxels > 0)
    assert sum(view.image.voxels.size for view in fine_views) < voxels.size / 8


def test_a_picture_with_no_spacing_is_taken_to_have_the_training_pixels():
    picture = Image.from_array(np.zeros((40, 50)), (0.2, 0.2))
    frames = replace(usual_frames([picture.grid]), spacing_mm=np.full(2, 0.4))
    assert frames.frame_of(Image.from_array(picture.voxels).grid).shape == frames.frame_of(picture.grid).shape
