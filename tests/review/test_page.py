import shutil

import pytest
from playwright.sync_api import expect

from medmrf.batch.scoring import evaluate_files
from medmrf.batch.segmenting import segment_files
from medmrf.files.annotations.points import read_pins
from medmrf.imaging.image import Grid
from tests.batch.fakes import install_model, write_box, write_pairs, write_study
from tests.cli.running import run
from tests.review.browser import chromium

pytestmark = pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on the PATH")

AWKWARD_ID = "=<img src=x onerror=alert(1)>, \"#é?%20'"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def review(browser):
    """Write a folder's report and open it. Any error, failed load or request to a network fails the test."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    faults = []
    for event in ("pageerror", "requestfailed"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or faults.append(request))

    def open_report(out):
        assert run("report", out).status == 0
        page.goto((out / "report.html").as_uri())
        expect(page.locator("#case-name")).not_to_be_empty()
        return page

    yield open_report
    page.close()
    assert faults == []


@pytest.fixture
def model(monkeypatch, tmp_path):
    return install_model(monkeypatch, tmp_path)[1]


def names(page):
    return page.locator("#list .name").all_text_contents()


def drag(page, index, x, y):
    """Drag a landmark to a pixel of the 60 × 40 image."""
    picture = page.locator("#stage image").bounding_box()
    page.locator(f".landmark[data-index='{index}']").hover()
    page.mouse.down()
    page.mouse.move(
        picture["x"] + picture["width"] * (x + 0.5) / 60, picture["y"] + picture["height"] * (y + 0.5) / 40
    )
    page.mouse.up()


def save_pins(page, path):
    with page.expect_download() as download:
        page.click("#save-pins")
    download.value.save_as(path)
    return read_pins(path)


def test_cases_come_worst_first_and_can_be_sorted_and_filtered(review, model, tmp_path):
    table, out = write_study(tmp_path, ["c1", "c2", "c10", "blank", "broken"]), tmp_path / "out"
    write_box(tmp_path / "3.png", 0)
    (tmp_path / "4.png").write_text("no picture")
    segment_files([table], model, out)
    page = review(out)
    assert names(page) == ["broken", "blank", "c1", "c2", "c10"]
    expect(page.locator("#notices")).to_contain_text("4.png")
    evaluate_files(out, table)
    page = review(out)
    assert names(page) == ["broken", "blank", "c10", "c2", "c1"]
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#case-name")).to_have_text("c10")
    expect(page.locator("#cards")).to_contain_text("83.3")
    expect(page.locator("#stage path.truth")).to_have_count(1)
    expect(page.locator(".curves polyline")).to_have_count(2)
    page.click("th:has-text('case')")
    assert names(page) == ["blank", "broken", "c1", "c2", "c10"]
    page.click("th:has-text('Dice')", click_count=2)
    assert names(page) == ["c1", "c2", "c10", "blank", "broken"]
    page.fill("#search", "C1")
    assert names(page) == ["c1", "c10"]
    page.fill("#search", "")
    page.click("text=Needs review 1")
    assert names(page) == ["blank"]
    page.click("text=Gallery")
    page.wait_for_function("document.querySelector('#gallery img').naturalWidth > 0")


def test_dragged_landmarks_become_pins_that_add_up_over_runs(review, model, tmp_path):
    table, out, saved = write_study(tmp_path, [AWKWARD_ID, "plain"]), tmp_path / "out", tmp_path / "pins.csv"
    grid = Grid.upright((40, 60))
    segment_files([table], model, out)
    page = review(out)
    assert names(page) == [AWKWARD_ID, "plain"] and page.locator("img").count() == 0
    drag(page, 2, 45, 30)
    drag(page, 0, 2, 2)
    page.locator(".landmark[data-index='0']").dblclick()
    assert save_pins(page, saved).for_case(AWKWARD_ID, grid) == {
        ("organ", 2): pytest.approx([30, 45], abs=0.1)
    }
    assert f"\n\"'{AWKWARD_ID[:5]}" in saved.read_text()
    assert [case.status for case in segment_files([table], model, out, pins=saved)] == ["done", "reused"]

    page = review(out)
    expect(page.locator(".landmark.pin")).to_have_count(1)
    page.click("#list >> text=plain")
    expect(page.locator("#case-name")).to_have_text("plain")
    drag(page, 1, 70, 3)
    pins = save_pins(page, saved)
    assert pins.for_case("plain", grid) == {("organ", 1): pytest.approx([3, 59.5], abs=0.1)}
    assert [case.status for case in segment_files([table], model, out, pins=saved)] == ["reused", "done"]


def test_a_volume_is_shown_in_three_planes(review, model, tmp_path):
    segment_files(
        [write_box(tmp_path / "scan.nii.gz", shape=(6, 40, 60), spacing=(5, 1, 1))], model, tmp_path / "out"
    )
    page = review(tmp_path / "out")
    expect(page.locator("#stage figcaption")).to_have_text(["axial", "coronal", "sagittal"])
    assert all(path.bounding_box()["width"] > 20 for path in page.locator("#stage path").all())


@pytest.mark.parametrize("alone", [True, False])
def test_a_registration_has_a_slider_and_maps(review, tmp_path, alone):
    table = write_pairs(tmp_path, {"pair": "moving.png"})
    inputs = [tmp_path / "fixed.png", tmp_path / "moving.png"] if alone else [table]
    assert run("register", *inputs, "-o", tmp_path / "out").status == 0
    page = review(tmp_path / "out")

    def picture():
        page.wait_for_timeout(200)
        return page.locator("#stage").screenshot()

    pictures = [picture()]
    page.fill("input[type=range]", "90")
    pictures.append(picture())
    for view in ("Fixed and warped", "Jacobian", "Uncertainty"):
        page.click(f"#tools >> text={view}")
        pictures.append(picture())
    assert len(set(pictures)) == 5
    expect(page.locator("#cards")).to_contain_text("folded share")
