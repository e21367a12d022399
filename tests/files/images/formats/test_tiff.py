import json
import logging

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile

from medmrf import InputError, describe, read_image
from medmrf.files.images.folders import input_files
from medmrf.files.images.image_files import read_stored
from medmrf.files.images.placement import Placement
from tests.files.scans import ramp

VOLUME = ramp((5, 6, 8))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "c0_0000.tif"


@pytest.mark.parametrize(("axes", "kind"), [("ZCYX", "imagej"), ("CZYX", "ome"), ("ZYXC", "shaped")])
def test_channels_are_not_slices(path, axes, kind):
    both = np.stack([VOLUME, VOLUME + 500])
    stored = both.transpose(["CZYX".index(axis) for axis in axes])
    tifffile.imwrite(path, stored, metadata={"axes": axes}, **{kind: True})
    assert [describe(path)[key] for key in ("size", "channels")] == [[8, 6, 5], 2]
    np.testing.assert_array_equal(read_image(path, channels=True).voxels, both)
    np.testing.assert_array_equal(read_image(path, series=2).voxels, both[1])
    with pytest.raises(InputError, match="2 channels; choose one"):
        read_image(path)


def test_a_time_point_has_all_its_named_channels(path):
    values = ramp((3, 2, 5, 6, 8))
    tifffile.imwrite(path, values, ome=True, metadata={"axes": "TCZYX", "Channel": {"Name": ["dapi", "gfp"]}})
    np.testing.assert_array_equal(
        read_image(path, series=3, channels=True).channel("gfp").voxels, values[2, 1]
    )
    np.testing.assert_array_equal(read_image(path, series="2_dapi").voxels, values[1, 0])
    with pytest.raises(InputError, match="3 time points of 2 channels"):
        read_image(path, channels=True)


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("dtype", [">i2", ">f4", "<i4"])
def test_byte_order_and_compression_change_nothing(path, dtype, compression):
    values = (VOLUME - 100.0).astype(dtype)
    tifffile.imwrite(path, values, byteorder=dtype[0], compression=compression)
    np.testing.assert_array_equal(read_image(path).voxels, values)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_white_is_zero_inverts_images_but_not_labels(path, dtype):
    values = VOLUME[0].astype(dtype)
    tifffile.imwrite(path, values, photometric="miniswhite")
    np.testing.assert_array_equal(read_image(path).voxels, np.iinfo(dtype).max - values)
    np.testing.assert_array_equal(read_stored(path, as_labels=True).voxels[0], values)


def test_boolean_and_palette_stacks_keep_their_values(path):
    tifffile.imwrite(path, VOLUME > 9)
    np.testing.assert_array_equal(read_stored(path, as_labels=True).voxels[0], VOLUME > 9, strict=True)
    labels = (VOLUME % 3).astype(np.uint8)
    tifffile.imwrite(path, labels, colormap=np.eye(3, 256, 1, np.uint16) * 65535)
    stored = read_stored(path, as_labels=True)
    np.testing.assert_array_equal(stored.voxels[0], labels)
    assert stored.palette[2].tolist() == [0, 255, 0, 255]


MICRONS = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 250.0, "PhysicalSizeYUnit": "nm"}


@pytest.mark.parametrize(
    ("kind", "metadata", "spacing"),
    [
        ("imagej", {"unit": "micron", "spacing": 3}, [0.0005, 0.00025, 0.003]),
        ("imagej", {"unit": "\\u00B5m"}, [0.0005, 0.00025, 0.001]),
        ("imagej", {"unit": "inch"}, None),
        ("imagej", {}, None),
        ("ome", {**MICRONS, "PhysicalSizeZ": 3}, [0.0005, 0.00025, 0.003]),
        ("ome", MICRONS, None),
    ],
)
def test_a_calibration_is_a_spacing(path, kind, metadata, spacing):
    tifffile.imwrite(path, VOLUME, resolution=(2, 4), metadata={"axes": "ZYX", **metadata}, **{kind: True})
    assert describe(path)["spacing"] == (spacing and pytest.approx(spacing))


def test_nnunet_keeps_the_spacing_beside_the_file(path):
    tifffile.imwrite(path, VOLUME)
    path.with_name("c0.json").write_text(json.dumps({"spacing": [3, 2, 1]}))
    assert read_image(path).grid.spacing.tolist() == [3, 2, 1]
    assert input_files(path) == [path, path.with_name("c0.json")]
    path.with_name("c0.json").write_text('{"spacing": [3, null, 1]}')
    with pytest.raises(InputError, match=r"c0\.json: is cut short"):
        read_image(path)


def test_pages_saved_one_by_one_make_a_volume_without_the_thumbnail(path):
    for page in VOLUME[0, :3, :4], *VOLUME:
        tifffile.imwrite(path, page, append=True)
    np.testing.assert_array_equal(read_image(path).voxels, VOLUME)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"metadata": None, "compression": "zlib"}, {"ome": True}]
)
@pytest.mark.parametrize("share", [0.3, 0.6])
def test_a_stack_that_lost_pages_is_refused(path, capfd, options, share):
    tifffile.imwrite(path, np.random.default_rng(0).integers(0, 255, (9, 40, 40), np.uint8), **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="cut short"):
        read_stored(path)
    assert capfd.readouterr().err == "" and not logging.getLogger("tifffile").filters


def test_cmyk_becomes_brightness(path):
    PIL.Image.fromarray(VOLUME[0].astype(np.uint8)).convert("CMYK").save(path)
    np.testing.assert_array_equal(read_image(path).voxels, VOLUME[0])


@pytest.mark.parametrize("name", ["a.tif", "a.jpg", "a.png", "a.bmp", "itk.png", "itk.tif", "itk.jpg"])
def test_the_spacing_that_itk_makes_of_a_dpi_is_known(tmp_path, name):
    pixels = VOLUME[0].astype(np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / name, dpi=(72, 300))
    if name.startswith("itk"):
        written = sitk.GetImageFromArray(pixels)
        written.SetSpacing((0.5, 0.25))
        sitk.WriteImage(written, tmp_path / name)
    ours = Placement.of(read_image(tmp_path / name).grid).itk_spacing or (1, 1)
    assert ours == pytest.approx(sitk.ReadImage(tmp_path / name).GetSpacing(), rel=1e-5)


def test_a_renamed_picture_is_read_as_what_it_is(tmp_path):
    tifffile.imwrite(tmp_path / "stack.png", VOLUME)
    PIL.Image.fromarray(VOLUME[0]).save(tmp_path / "slice.tif", "PNG")
    np.testing.assert_array_equal(read_image(tmp_path / "stack.png").voxels, VOLUME)
    np.testing.assert_array_equal(read_image(tmp_path / "slice.tif").voxels, VOLUME[0])
