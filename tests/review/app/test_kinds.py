"""Images and structures of other kinds than one grey picture of one shape."""

from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from pydicom import dcmread

import medmrf
from medmrf.files.spreadsheets import write_table
from tests.batch.fakes import BrightestBox, summary, write_box
from tests.batch.test_safety import write_slice
from tests.review.client import serving


def test_lesions_and_points_in_a_volume_of_two_channels(model, tmp_path, monkeypatch):
    def segment(self, image, segment=BrightestBox.segment, **options):
        found, tips = segment(self, image.channel(0)), {"tip": np.array([[3.0, 30, 50]])}
        kinds = {"organ": "free", "tip": "points"}
        return replace(found, landmarks=tips, landmark_confidence={"tip": np.ones(1)}, meshes={}, kinds=kinds)

    monkeypatch.setattr(BrightestBox, "segment", segment)
    monkeypatch.setattr(
        BrightestBox, "normalisation", replace(BrightestBox.normalisation, channels=("T1", "T2"))
    )
    write_box(tmp_path / "t1.nii.gz", shape=(6, 40, 60), spacing=(1, 1, 1))
    second = np.zeros((6, 40, 60), np.int16)
    second[2:5, 28:33, 28:33] = -300
    medmrf.write_image(tmp_path / "t2.nii.gz", medmrf.Image.from_array(second, 1))
    write_table(tmp_path / "cases.csv", [{"id": "a", "image:T1": "t1.nii.gz", "image:T2": "t2.nii.gz"}])
    medmrf.segment_files([tmp_path / "cases.csv"], model, out := tmp_path / "out")
    with serving(out) as client:
        assert client.get("a")["channels"] == ["T1", "T2"]
        assert np.array_equal(client.get("a", "voxels", index=3, layer="image", channel=1), second[3])
        assert [len(client.get("a", "marks", index=index)["landmarks"]) for index in (2, 3)] == [0, 1]
        client.correct("a", "inside", (3, 30, 30))
        client.correct("a", "pin", (1, 20, 55.5), structure="tip")
        assert client.get("a", "places", structure="organ")[1] == [3, 30, 30]
        table = client.ask("/training-table", {})["table"]
    (case,) = (row.load() for row in medmrf.read_case_table(table))
    assert case.image.channels == ("T1", "T2") and case.landmarks["tip"].tolist() == [[1, 20, 55.5]]
    assert case.masks["organ"][:, 20:].sum() == pytest.approx(75, abs=15)
    assert summary(out)["a"]["organ_pieces"] == "2"


def test_colour_is_shown_as_colour(model, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / "eye.png")
    medmrf.segment_files([tmp_path / "eye.png"], model, tmp_path / "out")
    with serving(tmp_path / "out") as client:
        assert np.array_equal(client.get("eye", "voxels", layer="image"), pixels)


def test_a_corrected_results_pictures_leave_out_burnt_in_text(model, tmp_path):
    source, pixels = dcmread(write_slice(tmp_path / "scan.dcm")), np.zeros((128, 128), np.int16)
    pixels[50:80, 50:80], pixels[2:12, 10:118] = 1200, 1100
    source.PixelData, source.BurnedInAnnotation = pixels.tobytes(), "YES"
    source.save_as(tmp_path / "scan.dcm")
    medmrf.segment_files([tmp_path / "scan.dcm"], model, out := tmp_path / "out")
    with serving(out) as client:
        client.correct("scan", "brush", (80, 60))
    drawn = np.asarray(PIL.Image.open(out / "scan" / "overlay.png").convert("L"))
    assert summary(out)["scan"]["corrected"] == "true" and drawn[:64].max() < 10 < drawn.max()
