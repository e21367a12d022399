import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile

from medmrf.files.annotations.truth import read_labels, read_mask
from medmrf.files.images.image_files import output_suffix, read_grid, read_image, write_image
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.errors import InputError
from tests.files.scans import ramp

GREY = ramp((8, 10), np.uint8)
MASK = GREY % 7 < 2


def test_a_palette_gives_labels_their_indices_and_images_their_brightness(tmp_path):
    picture = PIL.Image.fromarray(GREY % 3)
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    picture.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png").voxels, GREY % 3)
    np.testing.assert_allclose(read_image(tmp_path / "a.png").voxels[0, :3], [0, 76.2, 149.7], atol=0.1)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
def test_dpi_is_no_spacing_but_the_user_may_give_one(tmp_path, name):
    PIL.Image.fromarray(GREY).save(tmp_path / name, dpi=(72, 300))
    grid = read_image(tmp_path / name).grid
    assert not grid.has_spacing and grid.spacing.tolist() == [1, 1]
    given = read_image(tmp_path / name, spacing_mm=(0.5, 2)).grid
    assert given.has_spacing and given.spacing.tolist() == [2, 0.5]


@pytest.mark.parametrize("mode", ["L", "I;16", "RGB", "RGBA", "LA"])
def test_every_png_encoding_gives_the_same_picture(tmp_path, mode):
    PIL.Image.fromarray(GREY).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").voxels, GREY)


@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("pages", [1, 5])
def test_every_tiff_type_gives_the_same_picture_or_volume(tmp_path, dtype, pages):
    values = np.squeeze([GREY.astype(int) - (0 if "u" in dtype else 40) + page for page in range(pages)])
    tifffile.imwrite(tmp_path / "a.tif", values.astype(dtype))
    image = read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.voxels, values)
    assert image.voxels.dtype.isnative and read_grid(tmp_path / "a.tif").shape == values.shape
    assert output_suffix("a.tif", image.ndim) == (".png" if pages == 1 else ".nii.gz")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_turns_a_picture_as_viewers_do(tmp_path, name):
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = 6
    PIL.Image.fromarray(np.rot90(GREY)).save(
        tmp_path / name, exif=exif, **{"quality": 100} if "jpg" in name else {}
    )
    np.testing.assert_allclose(read_image(tmp_path / name).voxels.astype(int), GREY, atol=2)
    assert read_grid(tmp_path / name).shape == GREY.shape


@pytest.mark.parametrize(
    ("ground", "paint", "name"),
    [
        (0, 1, "a.png"),
        (0, 255, "a.jpg"),
        (0, 255, "a.bmp"),
        ((0, 0, 0), (0, 0, 200), "a.png"),
        ((0, 0, 0, 0), (255, 0, 0, 100), "a.png"),
        ((255, 255, 255, 0), (0, 0, 0, 255), "a.png"),
    ],
)
def test_masks_are_read_however_they_were_painted(tmp_path, ground, paint, name):
    PIL.Image.fromarray(np.array([ground, paint], np.uint8)[MASK.astype(int)]).save(tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name, Grid.upright(MASK.shape, 0.2)), MASK)


def test_written_values_come_back_or_are_refused(tmp_path):
    for values in MASK, GREY, GREY * 300.0, GREY.astype(int):
        write_image(tmp_path / "a.png", Image.from_array(values))
        np.testing.assert_array_equal(read_image(tmp_path / "a.png").voxels, values)
    with pytest.raises(InputError, match="do not fit a PNG"):
        write_image(tmp_path / "a.png", Image.from_array(GREY - 5.0))


@pytest.mark.parametrize("side", [13_100, 30_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    PIL.Image.fromarray(GREY).save(tmp_path / "a.bmp")
    data = (tmp_path / "a.bmp").read_bytes()
    (tmp_path / "a.bmp").write_bytes(data[:18] + np.array([side, side], "<i4").tobytes() + data[26:])
    with pytest.raises(InputError, match="past the limit"):
        read_image(tmp_path / "a.bmp")


@pytest.mark.parametrize("samples", [2, 3, 4])
def test_a_png_of_16_bits_keeps_them_all(tmp_path, samples):
    values = ramp((8, 10)) * 51
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([values] * samples)))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").voxels, values, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_every_orientation_is_pillows(tmp_path, name, orientation):
    picture = PIL.Image.fromarray(GREY)
    picture.getexif()[PIL.ExifTags.Base.Orientation] = orientation
    picture.save(tmp_path / name, exif=picture.getexif())
    np.testing.assert_array_equal(read_image(tmp_path / name).voxels, PIL.ImageOps.exif_transpose(picture))
