import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

from medmrf import Grid, Image, InputError, LabelMap, chest_phantom, heart_phantom, read_image, write_image
from medmrf.imaging.image import COLOURS
from medmrf.imaging.recognising import looks_like_labels
from tests.files.scans import oblique_grid

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("ending", [".png", ".tif", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_colour_comes_back_as_colour_or_as_brightness(tmp_path, ending, dtype):
    path, values = tmp_path / f"a{ending}", RANDOM.integers(0, np.iinfo(dtype).max, (3, 6, 8), dtype)
    write_image(path, Image(values, Grid.upright((6, 8), 2), COLOURS))
    np.testing.assert_array_equal(read_image(path, channels=True).voxels, values, strict=True)
    if dtype == np.uint8:
        theirs = sitk.GetArrayFromImage(sitk.ReadImage(path))
        np.testing.assert_array_equal(np.moveaxis(theirs, -1, 0), values)
    if (ending, dtype) != (".mha", np.uint16):
        np.testing.assert_allclose(
            read_image(path).voxels, np.tensordot([0.299, 0.587, 0.114], values, 1), 1e-5
        )
        np.testing.assert_array_equal(read_image(path, series="Green").voxels, values[1])


@pytest.mark.parametrize(
    ("ending", "ndim"), [(".tif", 2), *((e, n) for e in (".nii", ".nrrd", ".mha") for n in (2, 3))]
)
def test_channels_come_back_on_their_grid(tmp_path, ending, ndim):
    grid = oblique_grid((4, 6, 8)) if ndim == 3 else Grid.upright((6, 8))
    image = Image(RANDOM.random((2, *grid.shape), np.float32), grid, ("T1", "T2"))
    write_image(tmp_path / f"a{ending}", image)
    again = read_image(tmp_path / f"a{ending}", channels=True)
    np.testing.assert_array_equal(again.voxels, image.voxels, strict=True)
    assert again.grid.matches(grid) and again.channels == (
        image.channels if ending == ".nrrd" else ("1", "2")
    )
    with pytest.raises(InputError, match="from 1 to 2"):
        read_image(tmp_path / f"a{ending}", series=3, channels=True)


def test_a_png_takes_no_channels_but_colour(tmp_path):
    with pytest.raises(InputError, match=r"a\.png: channels do not fit"):
        write_image(tmp_path / "a.png", Image(np.zeros((2, 6, 8)), Grid.upright((6, 8)), ("a", "b")))


def test_a_palette_of_labels_gives_a_label_map(tmp_path):
    labels = np.arange(48, dtype=np.uint8).reshape(6, 8) // 16
    picture = PIL.Image.fromarray(labels)
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    picture.save(tmp_path / "a.png")
    image = read_image(tmp_path / "a.png", channels=True)
    assert isinstance(image, LabelMap) and np.array_equal(image.voxels, labels)


def test_labels_are_told_from_scans():
    thin = np.zeros((90, 90))
    thin[::3], thin[:, ::7], thin[5, 5] = 1, 40, -1
    atlas = np.kron(RANDOM.integers(0, 2036, (8, 8, 8)), np.ones((4, 4, 4), int))
    assert all(map(looks_like_labels, [thin, thin * 0.37, atlas, atlas % 200 * 1.01, np.zeros((9, 9))]))
    teeth = np.pad(np.kron(np.arange(11, 39), np.ones((6, 4), int)), 5)
    assert looks_like_labels(teeth) and not looks_like_labels(np.where(thin == 0, -1000, thin))
    chest, heart = chest_phantom(0).image.voxels, heart_phantom(0).image.voxels
    smooth = np.rint(np.hypot(*np.ogrid[:400, :400]) / 5)
    sparse = np.pad(heart[4:6, 30:50, 30:50], 40)
    doubled, screen = np.kron(chest, np.ones((2, 2))), np.pad(chest, ((0, 0), (400, 400)))
    screen[:, :380] = 77
    assert not any(map(looks_like_labels, [doubled, screen, chest, heart, smooth, smooth.T[::-1], sparse]))
