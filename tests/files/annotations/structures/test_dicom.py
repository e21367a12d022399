import numpy as np
import pydicom
import pytest

from medmrf.files.annotations.dicom_seg import write_dicom_seg
from medmrf.files.annotations.truth import read_mask, read_structures
from medmrf.files.images.image_files import read_grid, read_image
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

SHAPE = (8, 10, 12)


def square(grid, level, low, high):
    return grid.to_world(
        [(level, low, low), (level, low, high + 1), (level, high, high + 1), (level, high, low)]
    )


@pytest.fixture
def grid(tmp_path):
    return read_grid(write_series(tmp_path / "ct", ramp(SHAPE), step=(0, 2, 0), cosines=CORONAL))


def test_contours_are_filled_with_their_holes_under_their_own_names(tmp_path, grid):
    contours = {
        "Lung L/R": [square(grid, 2, 0.5, 6.5), square(grid, 2, 2.5, 3.5), square(grid, 3, 0.5, 1.5)],
        "PTV": [square(grid, 7, 0.5, 1.5), square(grid, 8, 0.5, 1.5)],
        "Isocentre": [grid.to_world([(1, 1, 1)])],
    }
    path = write_structure_set(tmp_path / "rs" / "1-1.dcm", contours)
    lung = np.zeros(SHAPE, bool)
    lung[2, 1:7, 1:8] = lung[3, 1, 1:3] = True
    lung[2, 3, 3:5] = False
    masks = read_structures(path.parent, grid).masks
    assert set(masks) == {"Lung L_R", "PTV"}
    np.testing.assert_array_equal(masks["Lung L_R"], lung)
    assert np.argwhere(read_mask(path, grid, "ptv")).tolist() == [[7, 1, 1], [7, 1, 2]]
    with pytest.raises(InputError, match="no structure heart, only PTV, Lung L_R"):
        read_mask(path, grid, "heart")
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match="cut short"):
        read_structures(path, grid)


@pytest.mark.parametrize(
    ("levels", "cause"), [([2.5], "between slices"), ([20], "outside"), ([0, 2, 4, 6], "one slice in 2")]
)
def test_contours_of_another_image_are_refused(tmp_path, grid, levels, cause):
    path = write_structure_set(
        tmp_path / "rs", {"heart": [square(grid, level, 0.5, 3.5) for level in levels]}
    )
    with pytest.raises(InputError, match=cause):
        read_structures(path, grid)


@pytest.mark.parametrize("kind", ["RTSTRUCT", "SEG"])
@pytest.mark.parametrize("slices", [1, SHAPE[0]])
def test_truth_from_another_scan_with_the_same_grid_is_refused(tmp_path, kind, slices):
    def scan(name, **tags):
        return read_image(write_series(tmp_path / name, ramp(SHAPE)[:slices], **tags)).grid

    own, path = scan("own"), tmp_path / "truth.dcm"
    if kind == "SEG":
        pytest.importorskip("highdicom")
        write_dicom_seg(path, {"heart": ramp(own.shape) % 2 == 0}, tmp_path / "own")
    else:
        write_structure_set(path, {"heart": [ORIGIN + np.array([(1, 1, 0), (5, 1, 0), (5, 3, 0)])]})
    mask = read_mask(path, own)
    assert mask.any()
    with pytest.raises(InputError, match=r"truth\.dcm: .* another frame of reference") as refusal:
        read_structures(path, scan("other", FrameOfReferenceUID="1.2.3.9.9"))
    assert "1.2.3" not in str(refusal.value)
    np.testing.assert_array_equal(read_mask(path, scan("stripped", FrameOfReferenceUID="")), mask)


def overlapping_masks(shape):
    values = ramp(shape)
    return {
        "Herz groß": (values % 5 == 0) & (values > values.mean()),
        "lung": values % 2 == 0,
        "absent": values < 0,
    }


@pytest.mark.parametrize("source", ["axial", "tilted", "slice", "radiograph", "enhanced"])
def test_an_exported_seg_reads_back(tmp_path, request, source):
    pytest.importorskip("highdicom")
    if source == "enhanced":
        path = request.getfixturevalue("shared_data") / "formats-images" / "dicom" / "ct-enhanced.dcm"
    elif source == "radiograph":
        path = write_radiograph(tmp_path / "dx", ramp(SHAPE[1:]), ImagerPixelSpacing=[0.2, 0.2])
    else:
        cosines = (1, 0, 0, 0, 0.96, -0.28) if source == "tilted" else AXIAL
        path = write_series(tmp_path / "ct", ramp(SHAPE)[: 1 if source == "slice" else None], cosines=cosines)
    grid = read_grid(path)
    masks = overlapping_masks(grid.shape)
    write_dicom_seg(tmp_path / "seg.dcm", masks, path)
    np.testing.assert_equal(read_structures(tmp_path / "seg.dcm", grid).masks, masks)


def test_highdicom_finds_each_mask_on_its_source_slice(tmp_path, grid):
    highdicom = pytest.importorskip("highdicom")
    masks = overlapping_masks(SHAPE)
    write_dicom_seg(tmp_path / "seg.dcm", masks, tmp_path / "ct")
    source, seg = pydicom.dcmread(tmp_path / "ct" / "IM93"), highdicom.seg.segread(tmp_path / "seg.dcm")
    assert seg.PatientID == source.PatientID
    found = seg.get_pixels_by_source_instance([source.SOPInstanceUID], segment_numbers=[1])
    np.testing.assert_array_equal(found[0, ..., 0], masks["Herz groß"][6])


@pytest.mark.parametrize("kind", ["LABELMAP", "FRACTIONAL"])
def test_other_kinds_of_seg_are_read(tmp_path, grid, kind):
    highdicom = pytest.importorskip("highdicom")
    organ = pydicom.sr.codedict.codes.SCT.Organ
    sources = [pydicom.dcmread(path) for path in sorted((tmp_path / "ct").iterdir(), reverse=True)]
    for keyword in "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime":
        sources[0].setdefault(keyword, "")
    mask = ramp(SHAPE) % 7 == 0
    pixels = mask.astype(np.uint8) if kind == "LABELMAP" else 0.2 + 0.6 * mask
    segments = [highdicom.seg.SegmentDescription(1, "liver", organ, organ, "MANUAL")]
    seg = highdicom.seg.Segmentation(sources, pixels, kind, segments, "1.5", 5, "1.6", 1, "a", "b", "c", "d")
    seg.save_as(tmp_path / "seg.dcm")
    np.testing.assert_equal(read_structures(tmp_path / "seg.dcm", grid).masks, {"liver": mask})


def test_a_seg_needs_a_dicom_source(tmp_path):
    pytest.importorskip("highdicom")
    with pytest.raises(InputError, match="refers to DICOM images"):
        write_dicom_seg(tmp_path / "seg.dcm", {"a": np.ones((2, 2), bool)}, "a.png")


def edited(path, change):
    dataset = pydicom.dcmread(path)
    change(dataset)
    dataset.save_as(path)
    return path


def test_contours_that_cross_or_repeat_add_up_and_an_island_in_a_hole_is_inside(tmp_path, grid):
    crossing = [square(grid, 1, 0.5, 4.5), square(grid, 1, 2.5, 6.5)]
    repeated = [square(grid, 2, 0.5, 4.5), square(grid, 2, 0.5, 4.5)[::-1]]
    nested = [square(grid, 3, 3.5, 4.5), square(grid, 3, 0.5, 8.5), square(grid, 3, 2.5, 6.5)]
    path = write_structure_set(tmp_path / "rs", {"a": crossing + repeated + nested})
    assert read_mask(path, grid).sum(axis=(1, 2))[1:4].tolist() == [20 + 20 - 6, 20, 72 - 20 + 2]

    def exclusive(dataset):
        for contour in dataset.ROIContourSequence[0].ContourSequence:
            contour.ContourGeometricType = "CLOSEDPLANAR_XOR"

    assert read_mask(edited(path, exclusive), grid)[1].sum() == 20 + 20 - 2 * 6


@pytest.mark.filterwarnings("ignore")
def test_a_contour_too_long_for_its_type_is_read(tmp_path, grid):
    corners = square(grid, 2, 0.5, 6.5)
    loop = np.linspace(corners, np.roll(corners, -1, 0), 1500, False, axis=1).reshape(-1, 3)
    path = write_structure_set(tmp_path / "rs", {"a": [loop]})
    assert pydicom.dcmread(path).ROIContourSequence[0].ContourSequence[0]["ContourData"].VR == "UN"
    assert read_mask(path, grid).sum() == 6 * 7


def test_a_region_without_contours_is_empty(tmp_path, grid):
    path = write_structure_set(tmp_path / "rs", {"organ": [square(grid, 2, 0.5, 6.5)], "brain": []})
    assert [read_mask(path, grid, name).sum() for name in ("organ", "brain")] == [42, 0]


def naming(*images):
    def change(dataset):
        for contour, image in zip(dataset.ROIContourSequence[0].ContourSequence, images, strict=True):
            contour.ContourImageSequence = [
                item(ReferencedSOPInstanceUID=pydicom.dcmread(image).SOPInstanceUID)
            ]

    return change


def test_contours_that_name_the_very_slices_need_no_shared_frame_of_reference(tmp_path, grid):
    path = write_structure_set(tmp_path / "rs", {"a": [square(grid, 2, 0.5, 6.5)]}, world="1.9")
    assert read_mask(edited(path, naming(tmp_path / "ct" / "IM97")), grid).sum() == 42


def test_a_contour_that_names_the_other_copy_of_a_resent_slice_is_kept(tmp_path, grid):
    resent = write_series(tmp_path / "again", ramp(SHAPE)) / "IM96"
    path = write_structure_set(tmp_path / "rs", {"a": [square(grid, level, 0.5, 6.5) for level in (2, 3)]})
    assert read_mask(edited(path, naming(tmp_path / "ct" / "IM97", resent)), grid).sum() == 2 * 42


def test_contours_on_slices_with_uneven_gaps_fill_the_resampled_slices_nearest_to_them(tmp_path):
    grid = read_grid(write_series(tmp_path / "ct", ramp(SHAPE), heights=[0, 1, 2, 3, 6, 9, 12, 15]))
    loops = [ORIGIN + np.array([(1, 1, z), (5, 1, z), (5, 3, z)]) for z in (12, 18)]
    mask = read_mask(write_structure_set(tmp_path / "rs", {"a": loops}), grid)
    heights = np.arange(grid.shape[0]) * grid.spacing[0]
    np.testing.assert_array_equal(mask.any(axis=(1, 2)), (heights > 9) & (heights < 21))


def test_each_phase_takes_only_its_own_contours_and_frames(tmp_path):
    pytest.importorskip("highdicom")
    folders = [write_series(tmp_path / "cine" / str(n), ramp(SHAPE) + n, TriggerTime=n) for n in (1, 2)]
    grids = [read_grid(tmp_path / "cine", series=f"1_{n}") for n in (1, 2)]
    path = write_structure_set(
        tmp_path / "rs", {"a": [square(grids[0], 2, 0.5, high) for high in (6.5, 2.5)]}
    )
    edited(path, naming(*(folder / "IM97" for folder in folders)))
    assert [read_mask(path, grid).sum() for grid in grids] == [42, 6]

    masks = [ramp(SHAPE) % n == 0 for n in (2, 3)]
    for n, mask in enumerate(masks, 1):
        write_dicom_seg(tmp_path / f"{n}.dcm", {"a": mask}, tmp_path / "cine", f"1_{n}")
    with pytest.raises(InputError, match="another phase or echo"):
        read_mask(tmp_path / "1.dcm", grids[1])

    def joined(first):
        second = pydicom.dcmread(tmp_path / "2.dcm")
        first.PixelData = pydicom.pixels.pack_bits(np.concatenate([first.pixel_array, second.pixel_array]))
        first.PerFrameFunctionalGroupsSequence += second.PerFrameFunctionalGroupsSequence
        first.NumberOfFrames += second.NumberOfFrames

    both = edited(tmp_path / "1.dcm", joined)
    np.testing.assert_equal([read_mask(both, grid) for grid in grids], masks)


def test_a_radiographs_seg_is_refused_for_another_radiograph(tmp_path):
    pytest.importorskip("highdicom")
    own, other = (write_radiograph(tmp_path / name, ramp(SHAPE[1:])) for name in ("own", "other"))
    write_dicom_seg(tmp_path / "seg.dcm", {"a": ramp(SHAPE[1:]) > 9}, own)
    with pytest.raises(InputError, match="refers to other images"):
        read_mask(tmp_path / "seg.dcm", read_grid(other))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "tags",
    [
        {"PatientBirthDate": "00000000"},
        {"PatientSex": "U"},
        {"SOPClassUID": "1.2.3.4.5.6"},
        {"FrameOfReferenceUID": None},
        {"SliceThickness": None},
        {"heights": [0, 1, 2, 3, 6, 9, 12, 15]},
    ],
)
def test_a_series_as_archives_export_it_gives_a_seg(tmp_path, tags):
    pytest.importorskip("highdicom")
    folder = write_series(
        tmp_path / "ct", ramp(SHAPE), **{name: value for name, value in tags.items() if value}
    )
    for path in folder.iterdir():
        edited(path, lambda dataset: [delattr(dataset, name) for name, value in tags.items() if not value])
    grid = read_grid(folder)
    mask = np.broadcast_to(ramp(SHAPE[1:]) % 5 == 0, grid.shape)
    write_dicom_seg(tmp_path / "seg.dcm", {"a": mask}, folder)
    np.testing.assert_array_equal(read_mask(tmp_path / "seg.dcm", grid), mask)
    seg, source = pydicom.dcmread(tmp_path / "seg.dcm"), pydicom.dcmread(folder / "IM99")
    assert (seg.PatientName, seg.StudyInstanceUID) == (source.PatientName, source.StudyInstanceUID)


def test_a_removed_uid_is_named(tmp_path):
    pytest.importorskip("highdicom")
    path = write_radiograph(tmp_path / "dx", ramp(SHAPE[1:]), StudyInstanceUID="")
    with pytest.raises(InputError, match="StudyInstanceUID"):
        write_dicom_seg(tmp_path / "seg.dcm", {"a": ramp(SHAPE[1:]) > 9}, path)


def frames_named(path):
    groups = pydicom.dcmread(path).PerFrameFunctionalGroupsSequence
    return {
        each.DerivationImageSequence[0].SourceImageSequence[0].get("ReferencedFrameNumber") for each in groups
    }


@pytest.mark.parametrize(
    ("frames", "tags", "series", "named"), [(1, {}, None, None), (3, {"FrameTime": 30}, "1_2", 2)]
)
def test_ultrasound_gives_a_seg_that_names_its_frame(tmp_path, frames, tags, series, named):
    pytest.importorskip("highdicom")
    region = item(
        PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.02, PhysicalDeltaY=0.02
    )
    kind = {"SOPClassUID": pydicom.uid.UltrasoundMultiFrameImageStorage, "Modality": "US"}
    path = write_dataset(
        tmp_path / "us", ramp(SHAPE)[:frames].squeeze(), SequenceOfUltrasoundRegions=[region], **kind, **tags
    )
    masks = overlapping_masks(SHAPE[1:])
    write_dicom_seg(tmp_path / "seg.dcm", masks, path, series)
    np.testing.assert_equal(
        read_structures(tmp_path / "seg.dcm", read_grid(path, series=series)).masks, masks
    )
    assert frames_named(tmp_path / "seg.dcm") == {named}


def test_one_volume_of_an_enhanced_4d_file_gives_a_seg(tmp_path):
    pytest.importorskip("highdicom")
    own = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 2 * height])],
            FrameContentSequence=[item(TemporalPositionIndex=time)],
        )
        for time in (1, 2)
        for height in range(4)
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=list(AXIAL))],
        PixelMeasuresSequence=[item(PixelSpacing=[1, 1], SliceThickness=2)],
    )
    groups = {"PerFrameFunctionalGroupsSequence": own, "SharedFunctionalGroupsSequence": [shared]}
    kind = {"SOPClassUID": pydicom.uid.EnhancedMRImageStorage, "Modality": "MR", "FrameOfReferenceUID": "1.2"}
    path = write_dataset(tmp_path / "mr", ramp(SHAPE), **kind, **groups)
    mask = ramp((4, *SHAPE[1:])) % 7 == 0
    write_dicom_seg(tmp_path / "seg.dcm", {"a": mask}, path, "1_2")
    assert frames_named(tmp_path / "seg.dcm") == {5, 6, 7, 8}
    np.testing.assert_array_equal(read_mask(tmp_path / "seg.dcm", read_grid(path, series="1_2")), mask)
    with pytest.raises(InputError, match="another phase"):
        read_mask(tmp_path / "seg.dcm", read_grid(path, series="1_1"))
