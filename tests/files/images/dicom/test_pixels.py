from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from medmrf import InputError, read_image
from tests.files.scans import ramp, write_dataset, write_series

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
FRAMES = ramp((2, 32, 40), np.int16) - 1000
ENCODERS = {
    uid.HTJ2KLossless: partial(imagecodecs.htj2k_encode, reversible=True),
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True),
    uid.JPEGLSLossless: lambda frame: imagecodecs.jpegls_encode(frame.view(np.uint16)),
    uid.JPEGLosslessSV1: lambda frame: imagecodecs.jpeg8_encode(
        frame.view(np.uint16), lossless=True, bitspersample=16
    ),
    uid.MPEG4HP41: lambda frame: b"film",
}


def write_coded(path, frames, syntax):
    dataset = pydicom.dcmread(write_dataset(path, frames))
    dataset.PixelData = encapsulate([bytes(ENCODERS[syntax](frame)) for frame in frames])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("syntax", list(ENCODERS)[:-1])
@pytest.mark.parametrize("frames", [FRAMES, (FRAMES + 1000).view(np.uint16)], ids=["signed", "unsigned"])
def test_lossless_codings_give_the_same_frames(tmp_path, syntax, frames):
    np.testing.assert_array_equal(
        read_image(write_coded(tmp_path / "a", frames, syntax)).voxels, frames, strict=True
    )


def test_video_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="coded as MPEG-4"):
        read_image(write_coded(tmp_path / "a", FRAMES, uid.MPEG4HP41))


@pytest.mark.parametrize(
    "name",
    [
        *(
            "SC_rgb_jpeg_dcmtk",
            "SC_rgb_jpeg_app14_dcmd",
            "SC_rgb_jpeg_lossy_gdcm",
            "SC_jpeg_no_color_transform",
        ),
        *(
            "SC_rgb_rle_16bit",
            "SC_rgb_gdcm_KY",
            "SC_ybr_full_422_uncompressed",
            "SC_rgb_small_odd_big_endian",
        ),
        *("SC_rgb_jls_lossy_line", "ExplVR_BigEnd", "image_dfl", "J2K_pixelrep_mismatch"),
    ],
)
def test_pixels_agree_with_pydicoms_decoders(name):
    dataset = pydicom.dcmread(SAMPLES / f"{name}.dcm")
    theirs = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
    ours = read_image(SAMPLES / f"{name}.dcm", channels=True)
    # Two JPEG decoders round differently.
    np.testing.assert_allclose(np.moveaxis(ours.stacked, 0, -1).squeeze(), theirs, atol=3 * ("jpeg" in name))


@given(st.booleans(), st.integers(9, 15), st.sampled_from([1, -1, 3, 0.25]), st.integers(-40_000, 40_000))
def test_spare_bits_are_dropped_and_values_rescaled(tmp_path, is_signed, bits, slope, intercept):
    values = np.array([[0, 1], [2**bits - 1, 77]]) - is_signed * 2 ** (bits - 1)
    path = write_dataset(tmp_path / "a", values.astype(np.int16 if is_signed else np.uint16), BitsStored=bits)
    dataset = pydicom.dcmread(path)
    dataset.PixelData = (values.astype("<u2") ^ np.uint16(2**15)).tobytes()
    dataset.RescaleSlope, dataset.RescaleIntercept = slope, intercept
    dataset.save_as(path)
    np.testing.assert_array_equal(read_image(path).voxels, values * slope + intercept)


def test_each_slice_has_its_own_rescale(tmp_path):
    volume = ramp((2, 6, 8))
    write_series(tmp_path, volume[:1], RescaleIntercept=-3)
    write_series(tmp_path, volume[1:], [1], prefix="B", RescaleSlope=0.5)
    np.testing.assert_array_equal(read_image(tmp_path).voxels, [volume[0] - 3.0, volume[1] / 2])
