import json
import pickle

import numpy as np
import PIL.Image
import pytest

from medmrf.files.annotations.points import (
    read_landmarks,
    read_pins,
    read_point_columns,
    read_points,
    write_landmarks,
    write_points,
)
from medmrf.files.images.image_files import read_grid, read_image
from medmrf.files.spreadsheets import read_table, write_table
from medmrf.imaging.image import Grid
from medmrf.runtime.errors import InputError
from tests.files.scans import CORONAL, oblique_grid, ramp, write_radiograph, write_series

PICTURE = Grid.upright((20, 30))
SCAN = Grid.upright((20, 30), (2, 0.5), (100, 0))


def saved(tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    return tmp_path / "p.csv"


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n4,3\n",
        "x_mm,y_mm\n102,6\n",
        "x,y,x_mm,y_mm\n4,3,102,6\n",
        "x,y,z\n4,3,0\n",
        " ,X,Y,Slice\n1,4,3,2\n",
    ],
)
def test_x_is_the_column_and_either_set_is_enough(tmp_path, text):
    assert read_points(saved(tmp_path, text), SCAN).tolist() == [[3, 4]]


def test_imagej_counts_slices_from_one(tmp_path):
    assert read_points(saved(tmp_path, " ,X,Y,Slice\n1,4,3,2\n"), Grid.upright((5, 5, 5))).tolist() == [
        [1, 3, 4]
    ]


@pytest.mark.parametrize(
    ("text", "grid", "cause"),
    [
        ("x,y,x_mm,y_mm\n4,3,102,8\n", SCAN, "line 2: x, y and x_mm, y_mm disagree by 1 voxels"),
        ("x_mm,y_mm\n1,2\n", PICTURE, "no spacing"),
        ("x,y\n1,2\n", oblique_grid((3, 3, 3)), "no z"),
        ("x,y,z\n1,2,3\n", SCAN, "3D, but the image is 2D"),
        ("x_mm,y_mm,z_mm\n1,2,3\n", SCAN, "3 mm off its plane"),
        ("1,2\n3,4\n", SCAN, "header"),
        ("x,y\n", SCAN, "no points"),
        ("structure,index,x,y\na,0,1,1\na,0,2,2\n", SCAN, "line 3: a has landmark 0 twice"),
        ("structure,index,x,y\na,0,1,1\na,2,2,2\n", SCAN, "a lacks landmark 1"),
        ("structure,index,x,y\na,0.5,1,1\n", SCAN, "whole number"),
    ],
)
def test_bad_points_are_named(tmp_path, text, grid, cause):
    with pytest.raises(InputError, match=cause):
        read_landmarks(saved(tmp_path, text), grid)


def test_landmarks_are_put_in_index_order(tmp_path):
    path = saved(tmp_path, "structure,index,x,y\nheart,2,5,6\nlung,1,0,0\nHeart,1,3,4\n")
    np.testing.assert_equal(read_landmarks(path, SCAN), {"heart": [[4, 3], [6, 5]], "lung": [[0, 0]]})


@pytest.mark.parametrize("kind", ["picture", "scan", "slice", "volume"])
@pytest.mark.parametrize("name", ["p.csv", "p.mrk.json"])
def test_written_landmarks_come_back(tmp_path, kind, name):
    grids = {"picture": PICTURE, "scan": SCAN, "volume": oblique_grid((9, 9, 9))}
    grid = grids.get(kind) or read_grid(write_series(tmp_path / "ct", ramp((1, 6, 8)), cosines=CORONAL))
    points = np.random.default_rng(0).uniform(-1, 9, (4, grid.ndim))
    write_landmarks(tmp_path / name, {"=a": points}, grid, {"=a": np.ones(4)})
    np.testing.assert_allclose(read_landmarks(tmp_path / name, grid)["=a"], points, atol=1e-4)
    if name == "p.csv":
        rows = read_table(tmp_path / name)
        assert (rows[0]["x_mm"] == "") == (kind == "picture")
        assert ("z_mm" in rows[0]) == (kind in ("slice", "volume"))
        if grid.has_spacing:
            write_table(tmp_path / name, [{key: row[key] for key in row if "_mm" in key} for row in rows])
            np.testing.assert_allclose(read_points(tmp_path / name, grid), points, atol=1e-3)


def test_other_columns_are_carried_along(tmp_path):
    path = saved(tmp_path, "name,x,y\napex,4,3\n")
    write_points(path, read_points(path, SCAN) + 1, SCAN, read_point_columns(path))
    assert path.read_text() == "name,x,y,x_mm,y_mm\napex,5.0,4.0,102.5,8.0\n"


def test_pins_belong_to_their_case_and_lie_inside_it(tmp_path):
    pins = read_pins(saved(tmp_path, "id,structure,index,x,y\na,heart,3,4,5\nb,heart,3,30,5\n"))
    np.testing.assert_equal(pickle.loads(pickle.dumps(pins)).for_case("a", SCAN), {("heart", 3): [5, 4]})
    assert list(pins.rows) == ["a", "b"] and pins.for_case("c", SCAN) == {}
    with pytest.raises(InputError, match="line 3: heart 3 is pinned outside the image of 30 × 20"):
        pins.for_case("b", SCAN)
    moved_down = read_pins(saved(tmp_path, "id,structure,index,x,y\n\na,heart,3,4,5\n"))
    assert repr(moved_down.rows["a"]) == repr(pins.rows["a"])
    assert len(read_pins(saved(tmp_path, "structure,index,x,y\nheart,3,4,5\n")).for_case("any", SCAN)) == 1


def test_an_ants_table_is_in_millimetres_and_is_written_back_as_one(tmp_path):
    grid = Grid.upright((10, 20, 30), (3, 2, 2), (-10, -10, 0))
    path = saved(tmp_path, "x,y,z,t,label\n-6,20,18,0,a\n40,-4,12,0,b\n")
    indices = read_points(path, grid)
    assert indices.tolist() == [[6, 15, 2], [4, 3, 25]]
    write_points(path, indices + 1, grid, read_point_columns(path))
    assert path.read_text().splitlines()[:2] == [
        "x,y,z,t,label,x_mm,y_mm,z_mm",
        "-4.0,22.0,21.0,0,a,-4.0,22.0,21.0",
    ]
    assert read_points(path, grid).tolist() == (indices + 1).tolist()
    assert read_points(saved(tmp_path, "x,y,z,t\n1,2,3,4\n"), grid).tolist() == [[3, 2, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("x,y,z,t\n4,3,0,0\n", "remove the column t"), ("x,y\n102,6\n", "name the columns x_mm")],
)
def test_points_that_fit_only_in_the_other_unit_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_points(saved(tmp_path, text), SCAN)


def test_a_row_with_only_an_id_is_a_case_without_pins(tmp_path):
    pins = read_pins(saved(tmp_path, "id,structure,index,x,y\na,,,,\nb,lung,0,1,2\n"))
    assert list(pins.rows) == ["a", "b"] and pins.for_case("a", PICTURE) == {}


@pytest.mark.parametrize(
    ("name", "spacing_mm", "slicer_mm"),
    [("a.jpg", None, 25.4 / 72), ("a.png", None, 1), ("a.dcm", None, 0.2), ("a.jpg", 0.1, 0.1)],
)
def test_slicers_points_are_in_the_spacing_that_slicer_gave_the_picture(
    tmp_path, name, spacing_mm, slicer_mm
):
    pixels = np.zeros((40, 40), np.uint8)
    if name == "a.dcm":
        write_radiograph(
            tmp_path / name, ramp((40, 40)), PixelSpacing=[0.18] * 2, ImagerPixelSpacing=[0.2] * 2
        )
    else:
        PIL.Image.fromarray(pixels).save(tmp_path / name, **{"dpi": (72, 72)} if name == "a.jpg" else {})
    grid, path = read_image(tmp_path / name, spacing_mm=spacing_mm).grid, tmp_path / "a.mrk.json"
    path.write_text(
        json.dumps({"markups": [{"controlPoints": [{"position": [30 * slicer_mm, 10 * slicer_mm, 0]}]}]})
    )
    np.testing.assert_allclose(read_points(path, grid), [[10, 30]])
    write_points(path, np.array([[10, 30]]), grid)
    written = json.loads(path.read_text())["markups"][0]["controlPoints"][0]["position"]
    assert written[0] == pytest.approx(30 * (spacing_mm or slicer_mm))


def test_wide_letters_and_digits_are_the_plain_ones(tmp_path):
    path = saved(tmp_path, "")
    path.write_text("structure,x,y\nrib,1,2\nｒｉｂ,３．５,4\n", encoding="utf-8")
    np.testing.assert_equal(read_landmarks(path, PICTURE), {"rib": [[2, 1], [4, 3.5]]})


@pytest.mark.parametrize("spacing_mm", [0.3, 0.0003])
def test_imagejs_results_in_a_calibrated_images_units_are_refused(tmp_path, spacing_mm):
    grid = Grid.upright((20, 30), spacing_mm)
    with pytest.raises(InputError, match="in the image's units"):
        read_points(saved(tmp_path, " ,X,Y\n1,6.15,3.45\n"), grid)
    assert read_points(saved(tmp_path, " ,X,Y\n1,20.3,11.5\n"), grid).tolist() == [[11.5, 20.3]]
    assert read_points(saved(tmp_path, " ,x,y\n1,6.15,3.45\n"), grid).tolist() == [[3.45, 6.15]]
