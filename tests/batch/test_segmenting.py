import csv
import errno
import gzip
import json
import os

import numpy as np
import pytest
from pydicom import dcmread
from pydicom.data import get_testdata_file

from medmrf.batch import segmenting
from medmrf.batch.segmenting import segment_files
from medmrf.files.annotations.truth import read_labels
from medmrf.files.images.image_files import read_image, write_image
from medmrf.files.stored.outlines import EXPORTS
from medmrf.imaging.image import Image
from medmrf.runtime.errors import InputError
from tests.batch.fakes import write_box, write_study
from tests.cli.running import run


def summary(out):
    with (out / "summary.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def statuses(*arguments, **options):
    return [record.status for record in segment_files(*arguments, **options)]


def test_a_picture_gets_the_promised_files(model, table, out):
    assert run("segment", table, "--model", model.path, "-o", out).status == 0
    assert np.count_nonzero(read_image(out / "b/masks/organ.png").voxels) == 220
    assert (out / "b/landmarks.csv").read_text().splitlines()[:2] == [
        "structure,index,x,y,x_mm,y_mm,confidence",
        "organ,0,8.0,5.0,,,0.9",
    ]
    result = json.loads((out / "b/result.json").read_text())
    assert (result["needs_review"], result["energy"], result["lower_bound"]) == (False, 4, 4)
    assert result["stages"][0]["energy_curve"] == [None, 6, 4]
    assert result["stages"][0]["covers"] == "all positions"
    assert (out / "b/overlay.png").exists()
    rows = summary(out)
    assert [(next(iter(row.values())), row["organ_px"], row["site"]) for row in rows] == [
        ("a", "200.0", "north"),
        ("b", "220.0", "north"),
        ("c", "240.0", "north"),
    ]


def test_a_volume_gets_a_label_map_meshes_and_millilitres(model, tmp_path, out):
    model.label_values = {"organ": 7}
    scan = write_box(tmp_path / "scan.nii.gz", shape=(3, 40, 60), spacing=(5, 2, 1))
    segment_files([scan], model.path, out, exports=["slicer"])
    labels = read_labels(out / "scan/labels.nii.gz")
    assert labels.grid.matches(read_image(scan).grid) and labels.voxels.sum() == 7 * 600
    for name in ("masks/organ.nii.gz", "meshes/organ.vtp", "meshes/organ.stl", "landmarks.mrk.json"):
        assert (out / "scan" / name).stat().st_size
    assert summary(out)[0]["organ_ml"] == "6.0"


def test_a_bad_case_is_recorded_and_the_rest_go_on(model, table, out):
    whole = (table.parent / "0.png").read_bytes()
    (table.parent / "0.png").write_bytes(whole[:60])
    (table.parent / "2.png").unlink()
    finished = run("segment", table, "--model", model.path, "-o", out)
    assert finished.status == 1 and "a failed" in finished.err
    assert [row["status"] for row in summary(out)] == ["failed", "done", "failed"]
    assert "0.png" in summary(out)[0]["error"] and not (out / "a").exists()
    (table.parent / "0.png").write_bytes(whole)
    assert statuses([table], model.path, out) == ["done", "reused", "failed"]


def test_a_flagged_case_is_no_failure(model, tmp_path, out):
    finished = run("segment", write_box(tmp_path / "blank.png", 0), "--model", model.path, "-o", out)
    assert finished.status == 0 and "no organ was seen" in finished.err
    assert summary(out)[0]["needs_review"] == "true"


def test_only_what_changed_is_redone(model, table, out):
    segment_files([table], model.path, out)
    os.utime(table.parent / "0.png", (0, 0))
    assert statuses([table], model.path, out) == ["reused"] * 3 and model.calls == 3
    write_box(table.parent / "1.png", 20)
    (out / "c/masks/organ.png").unlink()
    assert statuses([table], model.path, out) == ["reused", "done", "done"]
    pins = table.parent / "pins.csv"
    pins.write_text("id,structure,index,x,y\na,Organ,2,30,20\n")
    assert statuses([table], model.path, out, pins=pins) == ["done", "reused", "reused"]
    assert "organ,2,30.0,20.0" in (out / "a/landmarks.csv").read_text()
    assert statuses([table], model.path, out, pins=pins, exact=True) == ["done"] * 3
    model.path.write_text("second")
    assert statuses([table], model.path, out, pins=pins, exact=True) == ["done"] * 3


def test_a_run_without_the_pins_file_keeps_the_pinned_result(model, table, out):
    pins = table.parent / "pins.csv"

    def is_pinned():
        return "organ,2,30.0,20.0" in (out / "a/landmarks.csv").read_text()

    pins.write_text("id,structure,index,x,y\na,organ,2,30,20\n")
    segment_files([table], model.path, out, pins=pins)
    finished = run("segment", table, "--model", model.path, "-o", out)
    assert is_pinned() and "a was not redone, because you edited the pins" in finished.err
    assert statuses([table], model.path, out, pins=pins) == ["reused"] * 3

    pins.write_text("id,structure,index,x,y\nb,organ,2,30,20\n")
    assert statuses([table], model.path, out, pins=pins) == ["kept", "done", "reused"] and is_pinned()
    assert statuses([table], model.path, out, unpin=["a"]) == ["done", "kept", "reused"] and not is_pinned()
    assert statuses([table], model.path, out, overwrite=True) == ["done"] * 3


def test_a_new_spacing_in_the_table_redoes_the_case(model, table, out):
    for spacing, area in [(1, "200.0"), (0.5, "50.0")]:
        table.write_text(f"image,spacing_mm\n0.png,{spacing}\n")
        segment_files([table], model.path, out)
        assert summary(out)[0]["organ_mm2"] == area


def test_corrections_survive_until_told_otherwise(model, table, out):
    segment_files([table], model.path, out)
    corrected = write_box(out / "a/masks/organ.png", 3).read_bytes()
    (out / "b/masks/notes.txt").write_text("mine")
    (out / "summary.csv").write_text("my own columns")
    model.path.write_text("second")
    finished = run("segment", table, "--model", model.path, "-o", out)
    assert finished.status == 0 and "you edited masks/organ.png" in finished.err
    assert [row["status"] for row in summary(out)] == ["kept", "done", "done"]
    assert (out / "a/masks/organ.png").read_bytes() == corrected
    assert (out / "summary.edited-1.csv").read_text() == "my own columns"
    assert statuses([table], model.path, out, overwrite=True) == ["done"] * 3
    assert (out / "a/masks/organ.png").read_bytes() != corrected
    assert (out / "b/masks/notes.txt").read_text() == "mine"


def test_a_correction_saved_during_the_rerun_survives(model, tmp_path, out):
    image = write_box(tmp_path / "a.png")
    segment_files([image], model.path, out)
    segment = model.segment
    model.segment = lambda *a, **k: (out / "a/landmarks.csv").write_text("mine") and segment(*a, **k)
    assert statuses([image], model.path, out, exact=True) == ["kept"]
    assert (out / "a/landmarks.csv").read_text() == "mine"


def test_a_folder_of_the_users_is_left_alone(model, table, out):
    write_box(out / "a/masks/organ.png", 3)
    assert statuses([table], model.path, out) == ["failed", "done", "done"]
    assert [path.name for path in (out / "a").iterdir()] == ["masks"]


def test_equal_stems_never_share_a_folder(model, tmp_path, out):
    names = ["x/scan.png", "y/scan.png", "y/SCAN.tif", "z/scan.png"]
    images = [write_box(tmp_path / name, 10 + number) for number, name in enumerate(names)]
    ids = [record.id for record in segment_files([*images[:3], images[0]], model.path, out)]
    ids += [record.id for record in segment_files(images[3:], model.path, out)]
    assert len({name.lower() for name in ids}) == 4
    assert [np.count_nonzero(read_image(out / name / "masks/organ.png").voxels) for name in ids] == [
        200,
        220,
        240,
        260,
    ]
    again = segment_files(images[::-1], model.path, out)
    assert [(record.id, record.status) for record in again] == [(name, "reused") for name in ids[::-1]]


def test_a_second_image_of_one_name_adds_to_the_summary(model, tmp_path, out):
    for name in ("x/scan.png", "y/scan.png"):
        segment_files([write_box(tmp_path / name)], model.path, out)
    assert [row["id"] for row in summary(out)] == ["scan", "y_scan"]


def test_a_folder_of_pictures_is_a_batch(model, tmp_path, out):
    for name in ("p.png", "q.png"):
        write_box(tmp_path / "export" / name)
    (tmp_path / "export/readme.txt").write_text("notes")
    assert [record.id for record in segment_files([tmp_path / "export"], model.path, out)] == ["p", "q"]


def test_an_id_like_a_formula_stays_text(model, tmp_path, out):
    segment_files([write_study(tmp_path, ["=1+1"])], model.path, out)
    assert summary(out)[0]["id"] == "'=1+1" and (out / "=1+1").is_dir()


def test_a_full_disk_stops_the_run_and_leaves_earlier_results(model, table, out, monkeypatch):
    segment_files([table], model.path, out)
    before = {path: path.read_bytes() for path in out.glob("*/**/*.*")}

    def fill_up(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(segmenting, "write_outline_pictures", fill_up)
    finished = run("segment", table, "--model", model.path, "-o", out, "--exact")
    assert finished.status == 2 and finished.err.count("\n") == 1 and "No space left" in finished.err
    assert {path: path.read_bytes() for path in out.glob("*/**/*.*")} == before


@pytest.mark.parametrize(
    ("pins", "cause"),
    [
        ("id,structure,index,x,y\nzz,organ,0,1,1\n", "zz, but there is no such case"),
        ("structure,index,x,y\norgan,0,1,1\n", "need an id column"),
    ],
)
def test_pins_must_say_whose_they_are(model, table, out, pins, cause):
    (table.parent / "pins.csv").write_text(pins)
    with pytest.raises(InputError, match=cause):
        segment_files([table], model.path, out, pins=table.parent / "pins.csv")
    assert model.calls == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.png"], "absent.png: there is no such file"),
        (["broken.png"], "broken.png"),
        (["0.png", "--model", "absent.medmrf"], "absent.medmrf"),
        (["0.png", "-o", "truth.png/out"], "cannot be written"),
        (["0.png", "--method", "magic"], "magic"),
        (["0.png", "--export", "pdf"], "no export pdf"),
        (["reserved.csv"], "summary.csv is the name of a file"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(model, table, monkeypatch, arguments, cause):
    monkeypatch.chdir(table.parent)
    (table.parent / "broken.png").write_text("no picture")
    (table.parent / "reserved.csv").write_text("id,image\nsummary.csv,0.png\n")
    usual = {"--model": model.path, "-o": "out"}
    finished = run(
        "segment", *(word for item in usual.items() if item[0] not in arguments for word in item), *arguments
    )
    assert (finished.status, finished.err.count("\n"), model.calls) == (2, 1, 0)
    assert cause in finished.err


def test_only_a_dicom_seg_names_the_patient(model, tmp_path, out):
    source = dcmread(get_testdata_file("CT_small.dcm", download=False))
    source.PatientName, source.PatientID = "Secret^Person", "Secret4711"
    source.save_as(tmp_path / "slice")
    assert statuses([tmp_path / "slice"], model.path, out, exports=EXPORTS) == ["done"]
    assert run("report", out).status == 0
    contents = {path.name: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    contents["organ.nii"] = gzip.decompress(contents["organ.nii.gz"])
    assert [name for name, content in contents.items() if b"Secret" in content] == ["segmentation.dcm"]


def test_a_voxel_that_is_no_number_is_filled_and_flagged(model, tmp_path, out):
    image = read_image(write_box(tmp_path / "scan.nii.gz"))
    voxels = image.voxels.astype(np.float32)
    voxels[10, 15], voxels[30:, 40:] = np.nan, np.inf
    write_image(tmp_path / "scan.nii.gz", Image(voxels, image.grid))
    (record,) = segment_files([tmp_path / "scan.nii.gz"], model.path, out)
    assert record.values["review_reasons"] == "201 NaN or infinite voxels were filled in"
    assert np.array_equal(read_image(out / "scan/masks/organ.nii.gz").voxels > 0, image.voxels > 0)
