"""No command loses a user's work, mixes up cases, or keeps a name that the user did not type."""

import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from pydicom import Dataset, dcmread
from pydicom.data import get_testdata_file

from medmrf.batch.results.recipes import read_recipe
from medmrf.batch.segmenting import segment_files
from medmrf.cli.app import main
from medmrf.files.tables.cases import CaseFiles
from medmrf.runtime.errors import InputError
from tests.batch.fakes import summary, write_box, write_study
from tests.cli.running import run


def statuses(*arguments, **options):
    return [record.status for record in segment_files(*arguments, **options)]


def write_slice(path, study="1.2.3"):
    source = dcmread(get_testdata_file("CT_small.dcm", download=False))
    source.StudyInstanceUID = study
    path.parent.mkdir(exist_ok=True)
    source.save_as(path)
    return path


@pytest.mark.parametrize("column", ["mask:organ", "second_reader"])
def test_overwrite_never_reaches_a_tables_truth(model, tmp_path, column):
    write_box(tmp_path / "a/scan.png")
    write_box(tmp_path / "b/scan.png")
    truth = write_box(tmp_path / "a/masks/organ.png", 3).read_bytes()
    (tmp_path / "cases.csv").write_text(f"id,image,{column}\na,a/scan.png,\nb,b/scan.png,a/masks/organ.png\n")
    finished = run("segment", tmp_path / "cases.csv", "-m", model.path, "-o", tmp_path, "--overwrite")
    assert finished.status == 1 and "would replace this input" in finished.err
    assert (tmp_path / "a/masks/organ.png").read_bytes() == truth
    assert (tmp_path / "b/scan.png").exists() and (tmp_path / "b/masks/organ.png").exists()


@pytest.mark.parametrize(("name", "command"), [("summary.csv", "segment"), ("scores.csv", "evaluate")])
def test_a_table_with_the_name_of_an_output_stays(model, table, name, command):
    table = table.rename(table.with_name(name))
    text = table.read_text()
    arguments = (
        [table, "-m", model.path, "-o", table.parent] if command == "segment" else [table.parent, table]
    )
    finished = run(command, *arguments)
    assert finished.status == 2 and "would replace this input" in finished.err and table.read_text() == text


def test_train_replaces_neither_a_scan_nor_a_file_of_the_users(tmp_path):
    scan = write_slice(tmp_path / "scan.dcm")
    (tmp_path / "cases.csv").write_text("image,labels\nscan.dcm,labels.png\n")
    (tmp_path / "thesis").write_text("mine")
    for options, cause in ([scan, "--overwrite"], "this input"), ([tmp_path / "thesis"], "--overwrite"):
        finished = run("train", tmp_path / "cases.csv", "-o", *options)
        assert finished.status == 2 and cause in finished.err


def test_report_and_evaluate_leave_the_users_files(model, table, out):
    segment_files([table], model.path, out)
    (out / "report_cases").mkdir()
    for name in "report.html", "report_cases/notes.txt", "scores.json":
        (out / name).write_text("mine")
    assert run("evaluate", out, table).status == 0 and (out / "scores.edited-1.json").read_text() == "mine"
    assert run("report", out).status == 2 and (out / "report.html").read_text() == "mine"
    assert [run("report", out, *options).status for options in (["--overwrite"], [])] == [0, 0]
    assert (out / "report_cases/notes.txt").read_text() == "mine"
    with (out / "report.html").open("a") as page:
        page.write("my remarks")
    assert "edited" in run("report", out).err


def test_another_scan_does_not_take_an_ids_result(model, tmp_path, out):
    first, second = (write_study(tmp_path / site, ["a"]) for site in ("north", "south"))
    write_box(tmp_path / "south/0.png", 20)
    segment_files([first], model.path, out)
    with pytest.raises(InputError, match="holds the result of another scan"):
        segment_files([second], model.path, out)
    assert summary(out)["a"]["organ_px"] == "200.0"
    moved = first.parent.rename(tmp_path / "moved") / first.name
    assert statuses([moved], model.path, out) == ["reused"]
    assert statuses([second], model.path, out, overwrite=True) == ["done"]


def test_an_image_that_changes_in_its_place_is_redone_aloud_unless_it_is_another_study(
    model, tmp_path, out, caplog
):
    for height in 10, 20:
        assert statuses([write_box(tmp_path / "a.png", height)], model.path, out) == ["done"]
    assert caplog.text.count("its image has changed") == 1
    segment_files([write_slice(tmp_path / "incoming/1").parent], model.path, out)
    with pytest.raises(InputError, match="another scan"):
        segment_files([write_slice(tmp_path / "incoming/1", "1.2.4").parent], model.path, out)


def test_results_inside_a_dicom_folder_are_no_part_of_the_scan(model, tmp_path):
    folder = write_slice(tmp_path / "scan/1").parent
    assert [statuses([folder], model.path, folder / "out") for _ in range(2)] == [["done"], ["reused"]]


@pytest.mark.parametrize("command", ["segment", "evaluate", "report"])
def test_the_summary_follows_corrections(model, table, out, command):
    model.label_values = {"organ": 2}
    table.write_text("id,image,mask:organ,spacing_mm\na,0.png,truth.png,0.5\nb,1.png,truth.png,0.5\n")
    segment_files([table], model.path, out)
    write_box(out / "a/masks/organ.png", 3, value=255)
    write_box(out / "b/labels.png", 4, value=2)
    arguments = {"segment": [table.parent / "2.png", "-m", model.path, "-o", out], "evaluate": [out, table]}
    assert run(command, *arguments.get(command, [out])).status == 0
    rows = summary(out)
    assert [(rows[n]["organ_mm2"], rows[n]["edited"]) for n in "ab"] == [
        ("15.0", "masks/organ.png"),
        ("20.0", "labels.png"),
    ]


def test_the_summary_says_which_model_made_each_row(model, table, out):
    segment_files([table], model.path, out)
    write_box(out / "a/masks/organ.png", 3, value=255)
    model.path.write_text("second")
    segment_files([table], model.path, out)
    a, b, c = summary(out).values()
    assert a["model_digest"] != b["model_digest"] == c["model_digest"]
    assert (a["status"], a["organ_px"], a["model_file"]) == ("kept", "60.0", "fake.medmrf")


def test_pins_files_add_up_and_other_options_come_once(model, table, out):
    files = []
    for number, line in enumerate(["a,organ,2,30,20", "a,organ,1,31,21", "a,organ,1,5,5"]):
        files += ["--pin", table.with_name(f"pins{number}.csv")]
        files[-1].write_text(f"id,structure,index,x,y\n{line}\n")
    command = ["segment", table, "-m", model.path, "-o", out]
    assert run(*command, *files[:4]).status == 0
    assert len(json.loads((out / "a/result.json").read_text())["pins"]) == 2
    assert "another file pins organ 1 of a elsewhere" in run(*command, *files).err
    finished = run(*command, "--output", out / "other")
    assert finished.status == 2 and "--output / -o is given 2 times" in finished.err


def test_results_hold_only_the_names_that_were_typed(model, tmp_path, monkeypatch):
    study = tmp_path / "SECRET_STUDY"
    write_box(study / "SECRET_DOE/scan.png")
    write_box(study / "s02/scan.png")
    write_slice(study / "SECRET_ROE/1")
    (study / "SECRET_OUT").mkdir()
    (study / "cases.csv").write_text("id,image\nt,s01/scan.png\nlost,absent.png\n")
    monkeypatch.chdir(study)
    for link, target in ("s01", "SECRET_DOE"), ("s03", "SECRET_ROE"), ("out", "SECRET_OUT"):
        Path(link).symlink_to(target)
    run("segment", "s01", "s02/scan.png", "s03", "cases.csv", "-m", "../fake.medmrf", "-o", "out")
    monkeypatch.chdir("s03")
    monkeypatch.setenv("PWD", str(study / "s03"))
    assert statuses(["."], "../../fake.medmrf", "../out") == ["reused"]
    assert run("report", "../out").status == 0
    assert set(summary(study / "out")) == {"t", "lost", "s01_scan", "s02_scan", "s03"}
    files = [path for path in (study / "SECRET_OUT").rglob("*") if path.is_file()]
    assert [path.name for path in files if b"SECRET" in path.read_bytes()] == []


def test_a_case_can_be_found_again_from_another_folder(model, table, monkeypatch):
    monkeypatch.chdir(table.parent)
    segment_files(["cases.csv"], "fake.medmrf", "runs/out")
    monkeypatch.chdir("/")
    recipe = read_recipe(table.parent / "runs/out/b")
    assert CaseFiles(**recipe["case"]).load().masks["organ"].sum() == 200
    assert recipe["settings"]["model"] == model.path
    write_box(table.parent / "1.png", 20)
    with pytest.raises(InputError, match=r"1\.png: the image has changed"):
        read_recipe(table.parent / "runs/out/b")


def test_ids_that_windows_cannot_hold_get_folders_that_it_can(model, tmp_path, out):
    table = write_study(tmp_path, ["CON", "10:30", "aux.1"])
    assert [statuses([table], model.path, out) for _ in range(2)] == [["done"] * 3, ["reused"] * 3]
    assert {path.name for path in out.glob("[!.]*")} == {"_CON", "10_30", "_aux.1", "summary.csv"}
    assert list(summary(out)) == ["CON", "10:30", "aux.1"] and run("evaluate", out, table).status == 0
    with pytest.raises(InputError, match="differs only in signs"):
        segment_files([write_study(tmp_path, ["a?", "a*"])], model.path, out)


def test_output_survives_a_cp1252_console(model, tmp_path, out, monkeypatch):
    table = write_study(tmp_path, ["患者"])
    segment_files([table], model.path, out)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit) as stop:
        main(["evaluate", str(out), str(table)])
    assert stop.value.code == 0 and rb"\u60a3\u8005" in sys.stdout.buffer.getvalue()


def test_a_folder_of_the_first_release_resumes(model, table, tmp_path, monkeypatch):
    out = shutil.copytree(Path(__file__).parent / "first_release", tmp_path / "out")
    monkeypatch.setattr("medmrf.__version__", "0.1.0")
    for name, text in json.loads((out / "inputs.json").read_text()).items():
        (tmp_path / name).write_bytes(bytes.fromhex(text))
    table.write_text("id,image\na,0.png\n")
    assert statuses([table], model.path, out) == ["reused"] and not summary(out)["a"]["edited"]
    write_box(out / "a/masks/organ.png", 3, value=255)
    assert statuses([table], model.path, out, exact=True) == ["kept"]
    assert summary(out)["a"]["organ_px"] == "60.0" and not list(out.glob("*edited*"))
    assert "/study/" not in (out / "a/.record.json").read_text()


@pytest.mark.parametrize("has_regions", [True, False])
def test_pictures_leave_out_burnt_in_text(model, tmp_path, out, has_regions):
    source = dcmread(write_slice(tmp_path / "scan.dcm"))
    pixels = np.zeros((128, 128), np.int16)
    pixels[50:80, 50:80], pixels[2:12, 10:118] = 1200, 1100  # The model takes only the first for the organ.
    source.PixelData = pixels.tobytes()
    if has_regions:
        region = Dataset()
        region.RegionLocationMinX0 = region.RegionLocationMinY0 = 20
        region.RegionLocationMaxX1 = region.RegionLocationMaxY1 = 110
        source.SequenceOfUltrasoundRegions = [region]
    else:
        source.BurnedInAnnotation = "YES"
    source.save_as(tmp_path / "scan.dcm")
    assert statuses([tmp_path / "scan.dcm"], model.path, out) == ["done"]
    for path in out / "scan/overlay.png", *out.glob("scan/pictures/*.jpg"):
        drawn = np.asarray(PIL.Image.open(path).convert("L"))
        assert drawn[: len(drawn) // 8].max() < 10 < drawn.max()


def test_a_report_leaves_out_the_paths_that_the_first_release_recorded(model, table, out):
    first = segment_files([table], model.path, out)[0]
    record = json.loads((path := out / first.id / ".record.json").read_text())
    del record["origin"]
    path.write_text(json.dumps(record | {"source": "/scans/DOE_JANE/0.png"}))
    (out / ".ledger.json").unlink()
    assert run("report", out).status == 0 and b"DOE_JANE" not in (out / "report.html").read_bytes()
