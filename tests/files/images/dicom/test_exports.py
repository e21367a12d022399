"""What scanners, archives and anonymisers really export."""

import gzip
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from medmrf import InputError, describe, read_grid, read_image
from medmrf.files.images.placement import Placement
from tests.files.scans import AXIAL, CORONAL, ORIGIN, item, ramp, write_dataset, write_series

VOLUME = ramp((4, 6, 8))
NUCLEAR = {"SOPClassUID": uid.NuclearMedicineImageStorage, "Modality": "NM", "PixelSpacing": [4, 4]}


def write_slices(folder, heights, numbers=None, **tags):
    """Write slices that each hold ten times their height. A callable gives a tag of each slice."""
    for index, height in enumerate(heights):
        own = {key: value(index) if callable(value) else value for key, value in tags.items()}
        own |= {"InstanceNumber": numbers[index]} if numbers else {}
        pixels = np.full((1, 6, 8), round(10 * height), np.uint16)
        write_series(folder, pixels, [height], (0, 0, 1), prefix=f"S{index}_", **own)
    return folder


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"], "SeriesNumber": 999},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesNumber": 501},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesNumber": 501, "PixelSpacing": [1, 1]},
        {"ImageOrientationPatient": list(CORONAL), "ImagePositionPatient": [0, 0, 0], "PixelSpacing": [1, 1]},
    ],
)
def test_dose_screens_and_reference_pictures_are_passed_over(tmp_path, tags):
    write_dataset(write_series(tmp_path, VOLUME) / "extra", VOLUME[0], **tags)
    for series in None, 1:
        np.testing.assert_array_equal(read_image(tmp_path, series=series).voxels, VOLUME)
    assert read_image(tmp_path / "extra").ndim == 2


@pytest.mark.parametrize("resent", [[1], [0, 3], [0, 1, 2, 3]])
def test_slices_that_were_sent_again_count_once(tmp_path, resent):
    write_series(tmp_path, VOLUME)
    write_series(tmp_path, VOLUME[resent], resent, prefix="again", InstanceNumber=77)
    np.testing.assert_array_equal(read_image(tmp_path).voxels, VOLUME)


def test_a_slice_that_was_sent_again_with_other_tags_counts_once(tmp_path):
    write_series(tmp_path, VOLUME)
    write_series(tmp_path, VOLUME[[2]], [2], prefix="again", ImageType=["DERIVED"], AcquisitionTime="1200")
    np.testing.assert_array_equal(read_image(tmp_path).voxels, VOLUME)


def test_equal_slices_of_two_phases_both_stay(tmp_path):
    other = VOLUME + np.arange(4, dtype=np.uint16)[:, None, None]
    write_series(tmp_path, VOLUME, InstanceNumber=1)
    write_series(tmp_path, other, prefix="B", InstanceNumber=2)
    np.testing.assert_array_equal(read_image(tmp_path, series="1_2").voxels, other)


@pytest.mark.parametrize("tags", [{}, {"FrameOfReferenceUID": lambda n: f"1.7.{n}", "SOPInstanceUID": "1.8"}])
def test_a_uid_for_each_slice_is_still_one_series(tmp_path, tags):
    write_slices(tmp_path, [0, 2, 4], SeriesInstanceUID=lambda n: f"1.9.{9 - n}", **tags)
    (tmp_path / "copy").write_bytes(min(tmp_path.iterdir()).read_bytes())
    assert read_image(tmp_path).voxels[:, 0, 0].tolist() == [0, 20, 40]


def test_lone_slices_of_several_patients_are_no_volume(tmp_path):
    write_slices(tmp_path, [0, 2, 4], SeriesInstanceUID=lambda n: f"1.9.{n}", PatientID=lambda n: f"P{n}")
    with pytest.raises(InputError, match="3 series"):
        read_image(tmp_path)


def test_slices_without_positions_say_so(tmp_path):
    for number, pixels in enumerate(VOLUME):
        write_dataset(tmp_path / f"{number}", pixels)
    with pytest.raises(InputError, match="4 files that state no position"):
        read_image(tmp_path)


@pytest.mark.parametrize(
    ("heights", "step"), [([0, 2.5, 5, 7.5, 15, 22.5], 2.5), ([0, 4, 8, 9, 16, 23, 30, 36], 4)]
)
def test_a_change_of_gap_is_resampled(tmp_path, heights, step):
    image = read_image(write_slices(tmp_path, heights, range(1, 9)))
    even = np.arange(0, heights[-1] + 1, step)
    np.testing.assert_array_equal(image.voxels[:, 0, 0], 10 * even)
    np.testing.assert_allclose(
        image.grid.to_world([len(even) - 1, 0, 0]), ORIGIN + np.array([0, 0, even[-1]])
    )
    np.testing.assert_allclose(Placement.of(read_grid(tmp_path)).slice_heights, np.divide(heights, step))
    assert describe(tmp_path)["resampled_from"] == len(heights)


@pytest.mark.parametrize(
    ("heights", "numbers"),
    [([0, 1, 2, 4, 5], [1, 2, 3, 4, 5]), ([0, 1, 2, 4, 6], [1, 2, 3, 5, 7]), ([0, 1, 3, 5, 6], None)],
)
def test_a_missing_slice_is_never_made_up(tmp_path, heights, numbers):
    with pytest.raises(InputError, match=r"gap of 2 mm .* a slice is missing"):
        read_image(write_slices(tmp_path, heights, numbers))


def test_slices_microns_apart_are_slices(tmp_path):
    for number, pixels in enumerate(VOLUME):
        place = {
            "ImagePositionPatient": [0, 0, round(0.004 * number, 3)],
            "ImageOrientationPatient": list(AXIAL),
        }
        write_dataset(tmp_path / f"{number}", pixels, PixelSpacing=[0.004, 0.004], **place)
    np.testing.assert_allclose(read_image(tmp_path).grid.spacing, [0.004] * 3)


@pytest.mark.parametrize(
    ("keyword", "values", "names"),
    [
        ("DiffusionBValue", [50.0, 800.0], ("b50", "b800")),
        ("EchoTime", [2.3, 4.6], ("1", "2")),
        ("InversionTime", [100, 900], ("1", "2")),
        ("DiffusionGradientOrientation", [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]], ("1", "2")),
        ("ImageType", [["DERIVED", "PRIMARY", "FAT"], ["DERIVED", "PRIMARY", "WATER"]], ("1", "2")),
    ],
)
def test_channels_are_never_mixed_whatever_their_numbering(tmp_path, keyword, values, names):
    for channel, value in enumerate(values):
        for level in range(4):
            tags = {keyword: value, "InstanceNumber": 1 + 2 * level + (level + channel) % 2, "Modality": "MR"}
            write_series(
                tmp_path, VOLUME[[level]] + 500 * channel, [level], prefix=f"{channel}{level}", **tags
            )
    both = read_image(tmp_path, channels=True)
    np.testing.assert_array_equal(both.voxels, [VOLUME, VOLUME + 500])
    assert (both.channels, both.modalities, describe(tmp_path)["channels"]) == (names, ("MR", "MR"), 2)
    np.testing.assert_array_equal(read_image(tmp_path, series="1_2").voxels, VOLUME + 500)


@pytest.mark.parametrize("is_implicit", [False, True])
def test_a_makers_own_b_value_is_read(tmp_path, is_implicit):
    for b_value in 0, 700:
        write_series(tmp_path, VOLUME + b_value, prefix=f"{700 - b_value}_", Manufacturer="SIEMENS")
    for file in tmp_path.iterdir():
        dataset = pydicom.dcmread(file)
        block = dataset.private_block(0x19, "SIEMENS MR HEADER", create=True)
        block.add_new(0x0C, "IS", 700 - int(file.name.partition("_")[0]))
        if is_implicit:
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        dataset.save_as(file)
    np.testing.assert_array_equal(read_image(tmp_path, channels=True).channel("b700").voxels, VOLUME + 700)
    np.testing.assert_array_equal(read_image(tmp_path, series="b700").voxels, VOLUME + 700)


@pytest.mark.parametrize("step", [4, -4])
def test_gated_spect_takes_its_place_from_its_detector(tmp_path, step):
    detector = item(ImagePositionPatient=[-250, -400, 1200], ImageOrientationPatient=list(AXIAL))
    vectors = {"SliceVector": [1, 2, 3, 4] * 2, "TimeSlotVector": [1] * 4 + [2] * 4}
    tags = {"DetectorInformationSequence": [detector], "SpacingBetweenSlices": step, **vectors, **NUCLEAR}
    image = read_image(write_dataset(tmp_path / "a", np.concatenate([VOLUME, VOLUME + 9]), **tags), series=2)
    np.testing.assert_array_equal(image.voxels, VOLUME + 9)
    ends = image.grid.to_world([[0, 0, 0], [3, 0, 0]])
    np.testing.assert_allclose(ends, [[-250, -400, 1200], [-250, -400, 1200 + 3 * step]])


@pytest.mark.parametrize(
    "vector", ["DetectorVector", "EnergyWindowVector", "AngularViewVector", "PageNumberVector"]
)
def test_two_views_are_two_pictures(tmp_path, vector):
    path = write_dataset(tmp_path / "a", VOLUME[:2], **{vector: [1, 2]}, **NUCLEAR)
    with pytest.raises(InputError, match=r"1_1 .* 1_2 "):
        read_image(path)
    for series in "1_2", 2:
        image = read_image(path, series=series)
        np.testing.assert_array_equal(image.voxels, VOLUME[1])
        assert image.grid.has_spacing and image.grid.spacing.tolist() == [4, 4]


def region(width, height, centimetres, kind=1):
    corners = {"RegionLocationMinX0": 0, "RegionLocationMinY0": 0}
    corners |= {"RegionLocationMaxX1": width, "RegionLocationMaxY1": height}
    scale = {f"PhysicalDelta{axis}": centimetres for axis in "XY"}
    return item(
        RegionSpatialFormat=kind, PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, **corners, **scale
    )


@pytest.mark.parametrize(
    ("tags", "spacing"),
    [
        ({"ImagePlanePixelSpacing": [0.39, 0.5]}, [0.5, 0.39]),
        ({"SequenceOfUltrasoundRegions": [region(14, 14, 0.1), region(85, 85, 0.01)]}, [0.1, 0.1]),
        ({"SequenceOfUltrasoundRegions": [region(99, 99, 0.1, kind=2), region(9, 9, 0.02)]}, [0.2, 0.2]),
        ({"SequenceOfUltrasoundRegions": [region(50, 99, 0.1), region(49, 99, 0.01)]}, None),
        (
            {
                "SharedFunctionalGroupsSequence": [
                    item(FramePixelDataPropertiesSequence=[item(ImagerPixelSpacing=[2, 3])])
                ]
            },
            [3, 2],
        ),
    ],
)
def test_spacing_is_found_wherever_it_is_stated(tmp_path, tags, spacing):
    assert describe(write_dataset(tmp_path / "a", VOLUME[0], **tags))["spacing"] == spacing


@pytest.mark.parametrize(
    "kind",
    ["CTImage", "ComputedRadiographyImage", "XRayAngiographicImage", "RTImage", "SecondaryCaptureImage"],
)
@pytest.mark.parametrize(
    "tags",
    [
        {"PixelSpacing": [0.2, 0.3]},
        {"PixelSpacing": [0.2, 0.3], "ImagerPixelSpacing": [0.4, 0.5], "ImagePlanePixelSpacing": [0.6, 0.7]},
        {"NominalScannedPixelSpacing": [0.6, 0.7]},
        {"PixelAspectRatio": [2, 1]},
    ],
)
def test_the_spacing_that_itk_finds_is_known(tmp_path, kind, tags):
    path = write_dataset(tmp_path / "a.dcm", VOLUME[0], SOPClassUID=getattr(uid, f"{kind}Storage"), **tags)
    grid = read_grid(path)
    ours = Placement.of(grid).itk_spacing or grid.spacing[::-1]
    np.testing.assert_allclose(ours, sitk.ReadImage(path).GetSpacing()[:2])


@pytest.mark.filterwarnings("ignore:The DICOM readers")
def test_a_mosaic_gives_the_slices_that_nibabel_finds(tmp_path):
    from nibabel.nicom.dicomwrappers import wrapper_from_data

    for b_value in 0, 1000:
        sample = Path(nibabel.__file__).parent / "nicom" / "tests" / "data" / f"siemens_dwi_{b_value}.dcm.gz"
        with gzip.open(sample) as file:
            dataset = pydicom.dcmread(file)
        dataset.PixelData = (ramp((dataset.Rows, dataset.Columns)) % 4001 + b_value // 20).tobytes()
        dataset.save_as(tmp_path / f"{b_value}.dcm")
    ours, theirs = read_image(tmp_path, channels=True).channel("b1000"), wrapper_from_data(dataset)
    np.testing.assert_array_equal(ours.voxels, theirs.get_data().transpose(2, 0, 1))
    np.testing.assert_allclose(ours.grid.affine, theirs.affine[:, [2, 0, 1, 3]], atol=1e-3)
    dataset.remove_private_tags()
    dataset.save_as(tmp_path / "bare.dcm")
    with pytest.raises(InputError, match="no longer says how"):
        read_image(tmp_path / "bare.dcm")
