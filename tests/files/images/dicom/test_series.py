import pickle
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from medmrf.files.annotations.coordinates import to_lps
from medmrf.files.images.image_files import read_grid, read_image, write_image
from medmrf.imaging.image import Image
from medmrf.runtime.errors import InputError
from tests.files.scans import (
    AXIAL,
    CORONAL,
    ORIGIN,
    item,
    ramp,
    write_dataset,
    write_radiograph,
    write_series,
    write_structure_set,
)

VOLUME = ramp((4, 6, 8))
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


@pytest.mark.parametrize(
    ("tags", "spacing"),
    [
        ({"PixelSpacing": [0.2, 0.3]}, [0.2, 0.3]),
        ({"ImagerPixelSpacing": [0.2, 0.3], "PixelSpacing": [0, 0]}, [0.2, 0.3]),
        ({"ImagerPixelSpacing": [0.4, 0.4], "PixelSpacing": [0.2, 0.3]}, [0.2, 0.3]),
        ({"PixelAspectRatio": [4, 2], "ImageOrientationPatient": [0] * 6}, [2, 1]),
    ],
)
def test_a_radiograph_is_2d_and_upright_with_its_stated_spacing(tmp_path, tags, spacing):
    image = read_image(write_radiograph(tmp_path / "1.2.840.5", VOLUME[0], **tags))
    np.testing.assert_array_equal(image.voxels, VOLUME[0], strict=True)
    np.testing.assert_allclose(image.grid.to_world([1, 1]), spacing[::-1])
    assert image.grid.has_spacing == ("PixelSpacing" in tags)


def test_monochrome1_is_inverted_once_as_in_itk(tmp_path):
    path = write_radiograph(
        tmp_path / "a", 4095 - VOLUME[0], PhotometricInterpretation="MONOCHROME1", BitsStored=12
    )
    np.testing.assert_array_equal(read_image(path).voxels, VOLUME[0])
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path))[0], VOLUME[0])


@pytest.mark.parametrize("coding", ["RLE", "jp2klossless", "jpeg_ls_lossless", "bigendian", "implicit"])
def test_codings_give_the_same_pixels(coding):
    plain = read_image(SAMPLES / "MR_small.dcm")
    np.testing.assert_array_equal(
        read_image(SAMPLES / f"MR_small_{coding}.dcm").voxels, plain.voxels, strict=True
    )


def test_a_hospital_export_is_searched_and_sorted(tmp_path):
    scan = write_series(tmp_path / "DICOM" / "PA0" / "SE2", VOLUME, RescaleSlope=1, RescaleIntercept=-1024)
    write_series(
        tmp_path / "DICOM" / "PA0" / "SE1",
        VOLUME[:1],
        SeriesNumber=9,
        ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"],
    )
    write_structure_set(scan / "RS.dcm", {})
    shutil.copy(scan / "IM98", scan / "IM98 - Copy")
    shutil.copy(SAMPLES / "dicomdirtests" / "DICOMDIR", tmp_path)
    for stray in "README.txt", "viewer.exe", "DICOM/._IM1.dcm":
        (tmp_path / stray).write_text("stray")
    for path in tmp_path, tmp_path / "DICOMDIR":
        image = read_image(path)
        np.testing.assert_array_equal(image.voxels, VOLUME.astype(np.int16) - 1024, strict=True)
        np.testing.assert_allclose(image.grid.to_world([3, 2, 4]), ORIGIN + np.array([3, 1, 6]))
        assert read_grid(path).matches(image.grid)


def test_tilted_slices_keep_their_true_positions_and_the_output_overlays_in_itk(tmp_path):
    folder = write_series(tmp_path / "ct", VOLUME, cosines=(1, 0, 0, 0, 0.96, -0.28))
    image = read_image(folder)
    write_image(tmp_path / "mask.nii.gz", Image(image.voxels > 5, image.grid))
    for grid in image.grid, read_grid(tmp_path / "mask.nii.gz"):
        np.testing.assert_allclose(grid.to_world([3, 2, 0]) - ORIGIN, [0, 0.96, 6 - 0.28], atol=1e-5)
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    assert sitk.ReadImage(tmp_path / "mask.nii.gz").IsSameImageGeometryAs(theirs, 1e-4, 1e-4)


def test_a_radiograph_with_directions_but_no_position_gives_a_mask_that_itk_opens(tmp_path):
    mirrored = {"ImageOrientationPatient": [-1, 0, 0, 0, 0, -1], "PixelSpacing": [1, 1]}
    image = read_image(write_radiograph(tmp_path / "a", VOLUME[0], **mirrored))
    np.testing.assert_allclose(image.grid.to_world([2, 3]), [-3, 2])
    write_image(tmp_path / "mask.nii.gz", image)
    assert sitk.ReadImage(tmp_path / "mask.nii.gz").TransformIndexToPhysicalPoint((3, 2, 0)) == (-3, 0, -2)


def test_a_coronal_slice_has_its_feet_down(tmp_path):
    grid = read_image(write_series(tmp_path, VOLUME[:1], cosines=CORONAL)).grid
    np.testing.assert_allclose(grid.affine[:2, :2], [[0, 0.75], [0.5, 0]])
    np.testing.assert_allclose(to_lps(np.array([2, 0]), grid) - ORIGIN, [0, 0, -1])


@pytest.mark.parametrize(
    ("heights", "cause"),
    [
        ([0, 1, 3, 4], "gap of 4 mm between the slices at 32 and 36 mm, where others are 2 mm"),
        ([0, 1, 2, 4], "gap of 4 mm"),
        ([0, 1, 1, 2], "only some positions repeat"),
    ],
)
def test_an_uneven_series_names_the_gap(tmp_path, heights, cause):
    with pytest.raises(InputError, match=cause):
        read_image(write_series(tmp_path, VOLUME, heights))


def test_several_series_are_listed_and_can_be_chosen(tmp_path):
    write_series(tmp_path, VOLUME, SeriesNumber=2, SeriesDescription="Lung")
    write_series(tmp_path, VOLUME[:3] + 1, SeriesNumber=10, prefix="B", SeriesDescription="for Mr Quill")
    with pytest.raises(InputError, match=r"--series.*: 2 \(CT Lung, 8 × 6 × 4\), 10 \(CT, 8 × 6 × 3\)$"):
        read_image(tmp_path)
    for choice in 2, "2", "lung", "1.2.3.2":
        np.testing.assert_array_equal(read_image(tmp_path, series=choice).voxels, VOLUME)
    with pytest.raises(InputError, match="no series 3"):
        read_image(tmp_path, series=3)


@pytest.mark.parametrize("tag", ["EchoNumbers", "TriggerTime", "TemporalPositionIdentifier"])
@pytest.mark.parametrize("slices", [4, 3])
def test_repeated_positions_are_never_stacked(tmp_path, tag, slices):
    write_series(tmp_path, VOLUME[:slices] + 500, prefix="A", **{tag: 2})
    write_series(tmp_path, VOLUME, prefix="B", **{tag: 1})
    with pytest.raises(InputError, match=r"1_1 .*, 1_2 "):
        read_image(tmp_path)
    np.testing.assert_array_equal(read_image(tmp_path, series="1_2").voxels, VOLUME[:slices] + 500)


def test_enhanced_frames_are_sorted_and_each_is_rescaled(tmp_path):
    order = [2, 0, 3, 1]
    own = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 3 * level])],
            PixelValueTransformationSequence=[item(RescaleSlope=0.5, RescaleIntercept=level)],
        )
        for level in order
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=list(AXIAL))],
        PixelMeasuresSequence=[item(PixelSpacing=[1, 2])],
    )
    groups = {"PerFrameFunctionalGroupsSequence": own, "SharedFunctionalGroupsSequence": [shared]}
    image = read_image(
        write_dataset(tmp_path / "a", VOLUME[order], SOPClassUID=uid.EnhancedCTImageStorage, **groups)
    )
    np.testing.assert_array_equal(image.voxels, VOLUME / 2 + np.arange(4)[:, None, None])
    assert image.grid.spacing.tolist() == [3, 1, 2]


@pytest.mark.parametrize("kept", [0, 100, 140, 400, -110, -5])
def test_a_truncated_end_slice_is_not_passed_over(tmp_path, kept):
    last = write_series(tmp_path, VOLUME) / "IM96"
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.raises(InputError, match="IM96: is cut short"):
        read_image(tmp_path)


@pytest.mark.parametrize("name", ["JPEG-lossy.dcm", "MR_small_jp2klossless.dcm", "MR_small_RLE.dcm"])
def test_a_truncated_compressed_file_gets_one_line(tmp_path, capfd, name):
    (tmp_path / name).write_bytes((SAMPLES / name).read_bytes()[:-1500])
    with pytest.raises(InputError, match="cut short"):
        read_image(tmp_path / name)
    assert capfd.readouterr().err == ""


def test_too_many_voxels_are_refused_from_the_header(tmp_path):
    with pytest.raises(InputError, match="past the limit"):
        read_image(write_dataset(tmp_path / "a", Rows=60_000, Columns=60_000))


def test_nothing_that_names_the_patient_leaves_the_reader(tmp_path):
    everything = pickle.dumps(read_image(write_series(tmp_path, VOLUME)))
    assert not any(word in everything for word in (b"Quill", b"MRN", b"1.2.3"))
