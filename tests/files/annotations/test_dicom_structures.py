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
    ramp,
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
