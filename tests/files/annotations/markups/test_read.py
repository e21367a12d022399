import json

import numpy as np
import pytest
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from medmrf.files.annotations.points import read_landmarks, read_points
from medmrf.imaging.image import Grid
from medmrf.runtime.errors import InputError

PICTURE = Grid.upright((20, 30))
VOLUME = Grid.upright((9, 9, 9), 2.0)
TRIANGLE = np.array([[1, 2], [8, 3], [4, 9]])
TPS = (
    "LM=1\n4. 3.\nIMAGE=C:\\wings\\a.jpg\nID=0\nlm=1\n5,5 0\nCURVES=1\nPOINTS=2\n1 1\n2 2\nID=b\nSCALE=0,01\n"
)


def saved(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def selection(kind, points=TRIANGLE, name="", **fields):
    roi = ImagejRoi.frompoints(points, name=name, **fields)
    roi.roitype = kind
    return roi


def test_pts_counts_from_one(tmp_path):
    path = saved(tmp_path, "a.PTS", "version: 1\r\nn_points:  2\r\n{\r\n1 1\r\n5.5 3\r\n}")
    assert read_points(path, PICTURE).tolist() == [[0, 0], [2, 4.5]]


def test_tps_runs_up_and_the_image_picks_the_specimen(tmp_path):
    path = saved(tmp_path, "a.tps", TPS)
    np.testing.assert_equal(read_landmarks(path, PICTURE, "images/A.png"), {"outline": [[16, 4]]})
    expected = {"outline": [[19, 5.5]], "curve_1": [[18, 1], [17, 2]]}
    np.testing.assert_equal(read_landmarks(path, PICTURE, "b.png"), expected)
    with pytest.raises(InputError, match="0 of its 2 specimens have c"):
        read_landmarks(path, PICTURE, "c.png")


@pytest.mark.parametrize(
    ("kind", "shift"), [(ROI_TYPE.POLYGON, 0.5), (ROI_TYPE.POINT, 0), (ROI_TYPE.POLYLINE, 0)]
)
def test_imagej_areas_lie_on_pixel_corners(tmp_path, kind, shift):
    selection(kind, z=2).tofile(tmp_path / "a.roi")
    np.testing.assert_array_equal(read_points(tmp_path / "a.roi", PICTURE), TRIANGLE[:, ::-1] - shift)
    assert read_points(tmp_path / "a.roi", VOLUME)[:, 0].tolist() == [2, 2, 2]


def test_a_roi_set_gives_named_structures_or_single_landmarks(tmp_path):
    roiwrite(tmp_path / "a.zip", [selection(ROI_TYPE.POLYGON, name=name) for name in ("heart", "0005-0004")])
    assert list(read_landmarks(tmp_path / "a.zip", PICTURE)) == ["heart", "outline"]
    roiwrite(tmp_path / "b.zip", [selection(ROI_TYPE.POINT, [point], f"p{point[0]}") for point in TRIANGLE])
    np.testing.assert_equal(read_landmarks(tmp_path / "b.zip", PICTURE), {"outline": TRIANGLE[:, ::-1]})


@pytest.mark.parametrize(("system", "sign"), [("RAS", -1), ("0", -1), ("LPS", 1), ("1", 1)])
def test_slicer_points_are_in_ras_or_lps(tmp_path, system, sign):
    fcsv = f"# CoordinateSystem = {system}\nnode,{2 * sign},{4 * sign},6,0,0,0,1,1,1,0,F-1,,\r,2,0\n"
    markup = {"coordinateSystem": system, "controlPoints": [{"position": [2 * sign, 4 * sign, 6]}]}
    for name, text in ("a.fcsv", fcsv), ("a.mrk.json", json.dumps({"markups": [markup]})):
        np.testing.assert_equal(read_landmarks(saved(tmp_path, name, text), VOLUME), {"outline": [[3, 2, 1]]})


def test_runs_of_slicer_labels_name_structures(tmp_path):
    rows = "".join(
        f"n,1,2,{z},0,0,0,1,1,1,0,{name}-{z}\n" for name in ("heart", "left_lung") for z in range(3)
    )
    assert list(read_landmarks(saved(tmp_path, "a.fcsv", rows), VOLUME)) == ["heart", "left_lung"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.pts", "n_points: 2\n{\n1 1\n}", "announces 2 points, but 1 follow"),
        ("a.pts", "n_points: 1\n{\n1 1", "braces"),
        ("a.pts", "n_points: 1\n{\n1 nan\n}", "NaN"),
        ("a.tps", TPS, "2 specimens"),
        ("a.tps", "LM=1\n-1 -1\n", "missing"),
        ("a.fcsv", "# CoordinateSystem = 2\nn,1,2,0\n", "RAS or LPS"),
        (
            "a.mrk.json",
            '{"markups": [{"controlPoints": [{"positionStatus": "missing"}]}]}',
            "not been placed",
        ),
        ("a.mrk.json", '{"markups": [', "cut short"),
        ("a.roi", "Iout", "cut short"),
    ],
)
def test_bad_files_are_named(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_landmarks(saved(tmp_path, name, text), PICTURE)


def test_the_public_gorilla_is_the_same_in_ras_and_lps(shared_data):
    stem = shared_data / "formats-landmarks" / "Gorilla_template_LM1"
    np.testing.assert_allclose(read_points(f"{stem}.fcsv", VOLUME), read_points(f"{stem}.mrk.json", VOLUME))
