import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import medmrf
from medmrf.batch import training
from medmrf.files.spreadsheets import write_table
from medmrf.files.stored.outlines import read_result
from medmrf.files.writing.locks import locked
from medmrf.files.writing.provenance import digest_of, files_in
from medmrf.review.app.serving import serve_review
from medmrf.review.listing import key_of
from tests.batch.fakes import summary, write_box
from tests.review.client import Client, Refused, command, serving

VOLUME_MODEL = Path(__file__).parents[2] / "files" / "stored" / "volume-format-1.medmrf"


def mask(out, case_id="a"):
    return medmrf.read_image(out / case_id / "masks" / "organ.png").voxels > 0


def digests(folder):
    return {name: digest_of(folder / name) for name in files_in(folder)}


def test_sizes_and_scores_follow_a_correction_and_the_models_result_comes_back(out, tmp_path):
    medmrf.evaluate_files(out, tmp_path / "cases.csv")
    first = digests(out / "b")
    with serving(out) as client:
        answer = client.correct("b", "erase", (15, 8), (15, 27), cursor=[0, 0])
        assert answer["details"]["structures"][0]["size"] == 200
        client.settle()
        assert client.get("b")["entry"]["values"]["dice"] == 1
    assert (summary(out)["b"]["organ_px"], summary(out)["b"]["corrected"]) == ("200.0", "true")
    assert json.loads((out / "scores.json").read_text())["cases"][1]["structures"]["organ"]["dice"] == 1
    assert digests(out / "review" / "cases" / "b" / "original") == first
    with serving(out) as client:
        client.correct("b", "restore")
        client.settle()
        assert digests(out / "b") == first and summary(out)["b"]["corrected"] == "false"
        client.correct("b", "undo")
    assert mask(out, "b").sum() == 200


def test_a_later_run_keeps_corrections_and_says_which_verdicts_are_out_of_date(out, model, tmp_path, caplog):
    with serving(out) as client:
        client.correct("a", "brush", (30, 30))
        for name in "abc":
            client.post(name, "verdict", verdict="accepted", note="=1+1")
    model.write_text("another model")
    write_box(tmp_path / "1.png", 20)
    records = medmrf.segment_files([tmp_path / "cases.csv"], model, out)
    assert [record.status for record in records] == ["kept", "done", "done"] and mask(out)[30, 30]
    assert [row["verdict"] for row in summary(out).values()] == ["accepted", "out of date", "accepted"]
    assert "The verdict on b is now out of date." in caplog.messages
    assert "'=1+1" in (out / "summary.csv").read_text()
    with serving(out) as client:
        stale = client.get("a")["entry"]["revision"]
        medmrf.segment_files([tmp_path / "cases.csv"], model, out, overwrite=True)
        with pytest.raises(Refused, match="409"):
            client.ask(f"/cases/{key_of('a')}/verdict", {"verdict": "accepted", "revision": stale})
        details = client.get("a")
        assert details["entry"]["isOutdated"] and not details["canUndo"] and not mask(out)[30, 30]
        client.correct("a", "brush", (31, 31))
    assert np.argwhere(mask(out)[20:]).tolist() == [[11, 31]]


def test_a_kill_before_the_masks_are_written_loses_nothing(out, caplog):
    # While another run holds the folder, only the steps themselves reach the disk.
    with locked(out), command(out) as client:
        for column in 30, 40, 50:
            client.correct("a", "brush", (30, column))
        client.correct("a", "undo")
        client.post("a", "verdict", verdict="rejected", note="see the base")
    medmrf.write_report(out)
    assert not mask(out)[30].any() and "corrections of a are not yet in its files" in caplog.text
    with serving(out):
        pass
    assert np.flatnonzero(mask(out)[30]).tolist() == [30, 40]
    assert (summary(out)["a"]["verdict"], summary(out)["a"]["verdict_note"]) == ("rejected", "see the base")
    with serving(out) as client:
        client.correct("a", "redo")
    assert (
        np.flatnonzero(mask(out)[30]).tolist() == [30, 40, 50]
        and summary(out)["a"]["verdict"] == "out of date"
    )


@pytest.mark.parametrize("is_corrected", [False, True])
def test_a_mask_edited_in_another_program_is_built_on(out, is_corrected):
    path = out / "a" / "masks" / "organ.png"
    with serving(out) as client:
        client.get("a")
        if is_corrected:
            client.correct("a", "brush", (30, 30))
            client.settle()
        edited = mask(out)
        edited[35, 35] = True
        medmrf.write_image(path, medmrf.Image.from_array(edited))
        theirs = path.read_bytes()
        client.get("a")
        client.settle()
        assert path.read_bytes() == theirs
        client.correct("a", "brush", (30, 50))
        client.post("a", "verdict", verdict="accepted")
    assert mask(out)[[30, 35, 30], [30, 35, 50]].tolist() == [is_corrected, True, True]
    assert [copy.read_bytes() for copy in out.glob("review/cases/a/edited/*/masks/*")] == [theirs]
    assert summary(out)["a"]["verdict"] == "accepted"


def test_a_moved_or_changed_image_is_named_and_a_missing_model_costs_one_line(out, model, tmp_path, caplog):
    (tmp_path / "0.png").rename(tmp_path / "elsewhere.png")
    write_box(tmp_path / "1.png", 30)
    model.unlink()
    with serving(out) as client:
        for name, words in ("a", "0.png: the image is not there"), ("b", "1.png: the image has changed"):
            details = client.get(name)
            assert words in details["notices"][-1][1] and details["isStored"]
        client.post("a", "verdict", verdict="accepted")
        client.correct("c", "brush", (30, 30))
        client.correct("c", "pin", (20, 32), index=2)
    assert mask(out, "c")[30, 30] and mask(out, "c")[19, 31] and summary(out)["a"]["verdict"] == "accepted"
    assert sum("the model is missing" in line for line in caplog.messages) == 1


def test_a_volumes_masks_labels_meshes_and_landmarks_follow_a_pin(tmp_path):
    image, name = medmrf.heart_phantom(9).image, "right_ventricle"
    medmrf.write_image(tmp_path / "heart.nii.gz", image)
    medmrf.segment_files([tmp_path / "heart.nii.gz"], VOLUME_MODEL, out := tmp_path / "out")
    folder = out / "heart"
    first, points = digests(folder), medmrf.read_landmarks(folder / "landmarks.csv", image.grid)[name]
    index = int(points[:, 2].argmin())
    pin = points[index] - [0, 0, 3]
    with serving(out) as client:
        assert np.array_equal(
            client.get("heart", "voxels", view=1, index=20, layer="image"), image.voxels[::-1, 20]
        )
        assert len(client.get("heart", "surfaces")) == 3
        client.correct("heart", "pin", pin.tolist(), structure=name, index=index)
    expected = medmrf.load_model(VOLUME_MODEL).segment(image, pins={(name, index): pin})
    assert np.array_equal(medmrf.read_image(folder / "labels.nii.gz").voxels, expected.label_map())
    assert np.array_equal(
        medmrf.read_mask(folder / "masks" / f"{name}.nii.gz", image.grid), expected.masks[name]
    )
    assert medmrf.read_landmarks(folder / "landmarks.csv", image.grid)[name] == pytest.approx(
        expected.landmarks[name], abs=0.1
    )
    assert (
        digests(folder).keys() == first.keys()
        and digests(folder)[f"meshes/{name}.stl"] != first[f"meshes/{name}.stl"]
    )
    assert [pinned["index"] for pinned in read_result(folder)["pins"]] == [index]


def test_accepted_and_corrected_cases_become_a_training_table(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scans = [write_box(Path(f"scan {name}.png"), 10 + rows) for rows, name in enumerate("abcde")]
    medmrf.segment_files(scans, model.name, "out")
    with serving(Path("out")) as client:
        client.post("scan a", "verdict", verdict="accepted")
        for name in "scan b", "scan c":
            client.correct(name, "brush", (30, 30))
        client.post("scan c", "verdict", verdict="rejected")
        suggested = [suggestion["key"] for suggestion in client.ask("/suggestions")]
        answer = client.ask("/training-table", {})
        client.correct("scan b", "restore")
    assert suggested == [key_of(f"scan {name}") for name in "cde"]
    assert shlex.split(answer["arguments"]) == [
        answer["table"],
        "--from",
        "fake.medmrf",
        "-o",
        "fake-2.medmrf",
    ]
    cases = [row.load() for row in medmrf.read_case_table(answer["table"])]
    assert {case.id: case.masks["organ"].sum() for case in cases} == {"scan a": 200, "scan b": 221}
    write_table("earlier.csv", [{"image": scan, "mask:organ": scan} for scan in scans[1:3]])
    monkeypatch.setattr(training, "train_with_unlabelled", lambda cases, *_, **__: sys.exit(list(cases)))
    with pytest.raises(SystemExit) as given:
        medmrf.train_files(["earlier.csv", answer["table"]], "next.medmrf")
    sizes = {case.id: case.masks["organ"].sum() for case in given.value.code}
    assert sizes == {"scan c": 240, "scan a": 200, "scan b": 221}


def test_a_corrected_case_opens_while_its_folder_is_being_replaced(out):
    with serve_review(out, browser=False) as server:
        client = Client(server.address)
        client.correct("a", "brush", (30, 30))
        client.settle()
        with server._session.case(key_of("a")).writing:
            aside = (out / "a").rename(out / ".aside")
            assert client.get("a")["structures"][0]["size"] == 201
            aside.rename(out / "a")
