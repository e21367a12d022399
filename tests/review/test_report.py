import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from medmrf.batch.scoring import evaluate_files
from medmrf.batch.segmenting import segment_files
from medmrf.files.annotations.points import read_pins
from medmrf.files.stored.outlines import read_result
from medmrf.imaging.image import Grid
from medmrf.review import page as report
from tests.batch.fakes import BrightestBox, write_box, write_pairs, write_study
from tests.cli.running import run

AWKWARD_ID = "=<img src=x onerror=alert(1)>, \"#é?%20'"


@pytest.fixture
def open_report(viewer):
    def opened(out):
        assert run("report", out).status == 0
        return viewer.open((out / "report.html").as_uri())

    return opened


def save_pins(page, path):
    with page.expect_download() as download:
        page.click("#save-pins")
    download.value.save_as(path)
    return read_pins(path)


def test_cases_come_worst_first_and_the_picture_follows_the_list(viewer, open_report, model, tmp_path):
    table, out = write_study(tmp_path, ["c1", "c2", "c10", "blank", "broken"]), tmp_path / "out"
    write_box(tmp_path / "3.png", 0)
    (tmp_path / "4.png").write_text("no picture")
    segment_files([table], model, out)
    page = open_report(out)
    assert viewer.names() == ["broken", "blank", "c1", "c2", "c10"]
    expect(page.locator("#notices")).to_contain_text("4.png")
    evaluate_files(out, table)
    page = open_report(out)
    assert viewer.names() == ["broken", "blank", "c10", "c2", "c1"]
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    viewer.expect_case("c10")
    expect(page.locator("#facts")).to_contain_text("83.3")
    expect(page.locator("#stage path.truth")).to_have_count(1)
    expect(page.locator(".curves polyline")).to_have_count(2)
    assert viewer.hidden_controls() == []
    page.select_option("[aria-label=Order]", "By name")
    assert viewer.names() == ["blank", "broken", "c1", "c2", "c10"]
    page.select_option("[aria-label=Order]", "Greatest Dice %")
    assert viewer.names() == ["c1", "c2", "c10", "blank", "broken"]
    viewer.expect_case("c10")
    page.fill("#search", "C2")
    viewer.expect_case("c2")
    page.fill("#search", "no such case")
    expect(page.locator(".plane")).to_have_count(0)
    page.fill("#search", "")
    page.select_option("[aria-label='Which cases to list']", "Flagged · 1")
    viewer.expect_case("blank")
    page.click("text=Gallery")
    page.wait_for_function("document.querySelector('#gallery img')?.naturalWidth > 0")


def test_dragged_landmarks_become_pins_that_can_all_be_removed_again(viewer, open_report, model, tmp_path):
    table, out, saved = write_study(tmp_path, [AWKWARD_ID, "plain"]), tmp_path / "out", tmp_path / "pins.csv"
    segment_files([table], model, out)
    evaluate_files(out, table)
    page = open_report(out)
    page.keyboard.press("ArrowDown")
    viewer.expect_case(AWKWARD_ID)
    assert page.locator("img").count() == 0
    viewer.drag(viewer.at(27, 14), viewer.at(45, 30))
    pins = save_pins(page, saved).for_case(AWKWARD_ID, Grid.upright((40, 60)))
    assert pins == {("organ", 2): pytest.approx([30, 45], abs=0.1)}
    assert f"\n\"'{AWKWARD_ID[:5]}" in saved.read_text()
    assert [case.status for case in segment_files([table], model, out, pins=saved)] == ["done", "reused"]

    page = open_report(out)
    page.keyboard.press("ArrowDown")
    expect(page.locator(".landmark.pin")).to_have_count(1)
    # The case was redone after `evaluate`, and still has its scores.
    expect(page.locator("#list .value")).to_have_text(["95.2", "100"])
    expect(page.locator("#stage path.truth")).to_have_count(1)
    page.mouse.dblclick(*viewer.at(45, 30))
    expect(page.locator(".landmark.pin")).to_have_count(0)
    save_pins(page, saved)
    assert [case.status for case in segment_files([table], model, out, pins=saved)] == ["done", "reused"]
    assert [read_result(folder)["pins"] for folder in out.glob("*/") if "img" in folder.name] == [[]]


def test_a_press_takes_the_nearest_landmark_even_of_those_on_no_contour(
    viewer, open_report, model, tmp_path, monkeypatch
):
    crowd = np.column_stack([np.full(5, 30.0), 40 + 0.25 * np.arange(5)])

    def segment(self, image, segment=BrightestBox.segment, **options):
        return replace(
            segment(self, image), landmarks={"tips": crowd}, landmark_confidence={"tips": np.ones(5)}
        )

    monkeypatch.setattr(BrightestBox, "segment", segment)
    segment_files([write_box(tmp_path / "scan.png")], model, tmp_path / "out")
    page = open_report(tmp_path / "out")
    expect(page.locator("#stage .landmark")).to_have_count(5)
    for index in 2, 0, 3:
        viewer.drag(viewer.at(*crowd[index, ::-1]), viewer.at(5 * index + 5, 35))
    pins = save_pins(page, tmp_path / "pins.csv").for_case("scan", Grid.upright((40, 60)))
    assert {index: round(at[1]) for (_, index), at in pins.items()} == {2: 15, 0: 5, 3: 20}


def test_the_page_travels_alone_and_further_cases_lie_beside_it(viewer, model, tmp_path, monkeypatch):
    scans = [write_box(tmp_path / f"{n}.nii.gz", 10 + n, (6, 40, 60), (5, 1, 1)) for n in range(2)]
    segment_files(scans, model, out := tmp_path / "out")
    monkeypatch.setattr(report, "MOST_EMBEDDED_BYTES", 0)
    report.write_report(out)
    monkeypatch.setattr(
        report, "MOST_EMBEDDED_BYTES", 1.5 * next(out.glob("report_cases/*.js")).stat().st_size
    )
    page = viewer.open(report.write_report(out).as_uri())
    page.keyboard.press("ArrowDown")
    viewer.expect_case("1")
    page = viewer.open(shutil.copy(out / "report.html", tmp_path / "sent.html").as_uri())
    viewer.expect_case("0")
    expect(page.locator("#stage figcaption")).to_have_text(["axial", "coronal", "sagittal"])
    assert all(path.bounding_box()["width"] > 20 for path in page.locator("#stage .outline").all())
    page.keyboard.press("ArrowDown")
    expect(page.locator("#notices")).to_contain_text("report_cases")


@pytest.mark.parametrize("alone", [True, False])
def test_a_registrations_slider_runs_from_before_to_after(viewer, open_report, tmp_path, alone):
    table = write_pairs(tmp_path, {"pair": "moving.png"})
    inputs = [tmp_path / "fixed.png", tmp_path / "moving.png"] if alone else [table]
    assert run("register", *inputs, "-o", tmp_path / "out").status == 0
    page = open_report(tmp_path / "out")
    viewer.at(0, 0)
    misfits = []
    for share in "0", "100":
        page.fill("[aria-label='From before to after']", share)
        misfits.append(np.abs(np.diff(viewer.pixels()[..., :2])).mean())
    assert misfits[1] < misfits[0] / 2
    page.click("#toolbar >> text=Jacobian")
    expect(page.locator(".scale span")).to_have_text(["0.50", "1.00", "2.00"])
    expect(page.locator("#facts")).to_contain_text("folded share")
    assert viewer.hidden_controls() == []
