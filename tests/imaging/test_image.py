import numpy as np
import pytest

from medmrf import Grid, Image, InputError, LabelMap

GRID = Grid.upright((2, 3), (1, 2))
VALUES = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)


def test_channels_are_joined_and_taken_by_name():
    ct, pet = Image(VALUES[0], GRID, modalities=("CT",)), Image(VALUES[1] / 2, GRID)
    both = Image.from_channels({"ct": ct, "pet": pet})
    assert (both.ndim, both.channel_count, both.modalities) == (2, 2, ("CT", ""))
    assert np.array_equal(both.channel("pet").voxels, pet.voxels)
    assert (both.channel(0).channels, both.channel(0).modalities) == (("ct",), ("CT",))
    with pytest.raises(InputError, match="no channel t1, only ct, pet"):
        both.channel("t1")
    with pytest.raises(InputError, match="pet lies on another grid than the channel ct"):
        Image.from_channels({"ct": ct, "pet": Image.from_array(VALUES[1])})


def test_one_channel_has_no_axis():
    image = Image.from_channels({"t1": Image(VALUES[0], GRID)})
    assert (image.voxels.shape, image.stacked.shape) == ((2, 3), (1, 2, 3))
    assert Image(VALUES[0], GRID).with_voxels(image.stacked).voxels.shape == (2, 3)


@pytest.mark.parametrize("channels", [(), ("a", "b"), ("a", "a", "b")])
def test_channels_must_fit_the_first_axis(channels):
    with pytest.raises(InputError):
        Image(VALUES, GRID, channels)


def test_only_colour_becomes_brightness():
    grey = Image(VALUES, GRID, ("red", "green", "blue")).grey()
    assert grey.voxels[0, 0] == pytest.approx(0.587 * 6 + 0.114 * 12)
    assert Image(VALUES, GRID, ("1", "2", "3")).grey().channel_count == 3


def test_a_label_map_stays_one():
    labels = LabelMap.from_array(VALUES[0])
    assert isinstance(labels, Image)
    assert type(labels.with_voxels(VALUES[1], GRID)) is LabelMap


def test_indices_follow_an_affine_that_is_edited_after_its_first_use():
    grid = Grid.upright((4, 4), 1.0)
    assert grid.to_index([1, 1]).tolist() == [1, 1]
    grid.affine[:2, 2] += 1
    assert grid.to_index([1, 1]).tolist() == [0, 0]
