import json

import numpy as np
import pytest
import SimpleITK as sitk

from medmrf.files.images.image_files import write_image
from medmrf.files.spreadsheets import read_table
from medmrf.imaging.image import Image
from tests.cli.running import run
from tests.files.scans import oblique_grid, ramp


def info(path):
    done = run("info", path, "--json")
    assert (done.status, done.err) == (0, "")
    return json.loads(done.out)


def numbers(cell):
    return [float(part) for part in cell.split()]


def test_geometry_is_in_itks_convention(tmp_path):
    voxels = ramp((3, 4, 5), float)
    voxels[0, 0, 0] = np.nan
    write_image(tmp_path / "a.nrrd", Image(voxels, oblique_grid((3, 4, 5), 1)))
    ours, theirs = info(tmp_path / "a.nrrd"), sitk.ReadImage(tmp_path / "a.nrrd")
    for name in "size", "spacing", "origin", "direction":
        np.testing.assert_allclose(ours[name], getattr(theirs, f"Get{name.title()}")(), atol=1e-9)
    assert [ours[name] for name in ("min", "max", "mean", "not_finite")] == [1, 59, 30, 1]
    assert "5 4 3" in run("info", tmp_path / "a.nrrd").out


def test_a_bad_file_gets_one_line(tmp_path):
    (tmp_path / "a.dcm").write_text("text")
    done = run("info", tmp_path / "a.dcm")
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)


def test_the_public_images_are_read_as_expected(shared_data):
    folder = shared_data / "formats-images"
    for row in read_table(folder / "expected.csv"):
        facts = info(folder / row["path"])
        assert facts["size"] == numbers(row["size"]), row["path"]
        assert facts["spacing"] == (
            pytest.approx(numbers(row["spacing"]), rel=1e-5) if row["spacing"] else None
        )
        if row["origin"]:
            assert facts["origin"] == pytest.approx(numbers(row["origin"]), abs=1e-3), row["path"]
        values = [float(row[name]) for name in ("min", "max", "mean")]
        if "MONOCHROME1" in row["note"]:
            # The table's own values are not inverted, but those in its note are.
            values = numbers(row["note"].rpartition("min/max/mean")[2])
        if row["path"] == "raster/palette-colour.png":
            # Brightness is a weighted mean of the RGB values that the table measures.
            assert values[0] <= facts["min"] < facts["max"] <= values[1]
        else:
            assert [facts["min"], facts["max"], facts["mean"]] == pytest.approx(values, rel=1e-5), row["path"]


def test_the_public_landmarks_are_read_as_expected(shared_data):
    folder = shared_data / "formats-landmarks"
    for row in read_table(folder / "expected.csv"):
        facts = info(folder / row["file"])
        assert (facts["points"], facts["records"]) == (int(row["points"]), int(row["records"])), row["file"]
        assert facts["first"] == numbers(" ".join(row[f"first_{axis}"] for axis in "xyz"))
        assert row["coordinate_system"] in ("", facts["coordinate_system"])


def test_channels_are_counted_and_chosen_with_the_commands_own_option(tmp_path):
    grid = oblique_grid((3, 4, 5))
    write_image(tmp_path / "a.nrrd", Image(ramp((2, 3, 4, 5)), grid, ("T1", "T2")))
    facts = info(tmp_path / "a.nrrd")
    assert [facts[key] for key in ("size", "channels", "channel_names")] == [[5, 4, 3], 2, ["T1", "T2"]]
    chosen = json.loads(run("info", tmp_path / "a.nrrd", "--series", "t2", "--json").out)
    assert (chosen["channels"], chosen["min"]) == (1, 60)
    assert "choose one with --series, from 1 to 2" in run("info", tmp_path / "a.nrrd", "--series", "3").err
