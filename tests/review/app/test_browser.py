import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

import medmrf
from medmrf.files.spreadsheets import write_table
from tests.batch.fakes import summary, write_box, write_pairs
from tests.review.browser import Viewer
from tests.review.client import command, serving


def expect_saved(page):
    expect(page.locator("#saved")).to_have_text("Saved", timeout=60_000)


def mask(out, case_id="a", suffix=".png"):
    return medmrf.read_image(out / case_id / "masks" / f"organ{suffix}").voxels > 0


def test_each_tool_changes_the_mask_on_disk_and_a_kill_loses_nothing(viewer, out):
    with command(out) as client:
        page = viewer.open(client.address)
        viewer.expect_case("a")
        viewer.drag(viewer.at(27.5, 10), viewer.at(33.5, 10))
        expect_saved(page)
        assert np.flatnonzero(mask(out)[10]).max() == 33
        for key, (x, y), is_inside in ("i", (15, 17), True), ("o", (9, 9), False), ("b", (50, 30), True):
            page.keyboard.press(key)
            page.mouse.click(*viewer.at(x, y))
            expect_saved(page)
            assert mask(out)[y, x] == is_inside
        page.keyboard.press("Control+z")
        expect_saved(page)
        assert not mask(out)[30, 50]
        page.keyboard.press("Control+y")
        page.keyboard.press("n")
        page.keyboard.type("<b>a</b> r")
        page.keyboard.press("Enter")
        page.keyboard.press("a")
        expect(page.locator("#progress")).to_contain_text("1 of 3 judged")
    with serving(out) as client:
        page = viewer.open(client.address)
        viewer.expect_case("b")
        expect(page.locator("#list .why").first).to_have_text("corrected · <b>a</b> r")
    assert mask(out)[30, 50] and summary(out)["a"]["verdict"] == "accepted"


def test_two_tabs_add_to_each_others_work(viewer, browser, out):
    second = Viewer(browser)
    with serving(out) as client:
        for tab in viewer, second:
            tab.open(client.address).keyboard.press("b")
        second.page.route("**/changes*", lambda route: route.abort())
        viewer.page.mouse.click(*viewer.at(40, 30))
        viewer.page.fill("#note", "mine")
        viewer.page.keyboard.press("Enter")
        expect_saved(viewer.page)
        second.page.keyboard.press("r")
        expect(second.page.locator("#toast")).to_contain_text("changed elsewhere")
        second.expect_case("a")
        second.page.mouse.click(*second.at(50, 30))
        second.page.keyboard.press("r")
        expect(viewer.page.locator("#list .status.rejected")).to_have_count(1)
        second.page.context.close()
    assert mask(out)[30, [40, 50]].all()
    assert (summary(out)["a"]["verdict"], summary(out)["a"]["verdict_note"]) == ("rejected", "mine")


def test_a_cohort_is_judged_by_key_filtered_and_plotted(viewer, model, tmp_path):
    heights = [10, 11, 12, 11, 10, 12, 11, 30]
    rows = [
        {"id": f"c{n}", "image": write_box(tmp_path / f"{n}.png", rows).name, "age": 40 + 5 * n}
        for n, rows in enumerate(heights)
    ]
    write_table(tmp_path / "cases.csv", rows)
    medmrf.segment_files([tmp_path / "cases.csv"], model, tmp_path / "out")
    with serving(tmp_path / "out") as client:
        page = viewer.open(client.address)
        for name, key in ("c0", "a"), ("c4", "r"), ("c1", "a"), ("c3", "Control+z"):
            viewer.expect_case(name)
            page.keyboard.press(key)
        viewer.expect_case("c1")
        expect(page.locator("#progress")).to_contain_text("2 of 8 judged")
        page.select_option("[aria-label='Column of your table']", "age")
        page.fill("[aria-label='Value in that column']", "> 55")
        page.select_option("[aria-label='Which cases to list']", "Not judged · 6")
        assert viewer.names() == ["c6", "c5", "c7"]
        page.select_option("[aria-label='Column of your table']", "Any column")
        page.click("text=Cohort")
        dot = page.locator(".dots.outlier").first.bounding_box()
        page.mouse.click(dot["x"] + dot["width"] / 2, dot["y"] + dot["height"] / 2)
        viewer.expect_case("c7")
        expect(page.locator("#notices")).to_contain_text("organ is unusually large")
        assert viewer.hidden_controls() == []
        page.click("text=Learn…")
        page.click("text=Write the training table")
        expect(page.locator(".command")).to_contain_text("--from")
    assert [row["verdict"] for row in summary(tmp_path / "out").values()][:5] == [
        "accepted",
        "",
        "",
        "",
        "rejected",
    ]


def test_a_volume_shows_its_real_voxels_and_is_corrected_by_key(viewer, model, tmp_path):
    voxels = np.random.default_rng(0).integers(0, 90, (6, 40, 60)).astype(np.int16)
    voxels[:, 5:15, 8:28] = 200
    medmrf.write_image(tmp_path / "a.nii.gz", medmrf.Image.from_array(voxels, (5, 1, 1)))
    medmrf.segment_files([tmp_path / "a.nii.gz"], model, out := tmp_path / "out")
    with serving(out) as client:
        page = viewer.open(client.address)
        expect(page.locator(".letter")).to_have_text(list("RLAPRLSIAPSI"))
        box = page.locator(".plane canvas").nth(1).bounding_box()
        assert box["width"] / box["height"] == pytest.approx(60 / 30, rel=0.01)
        page.fill("[aria-label='Slice of the axial plane']", "1")
        page.mouse.click(*viewer.at(45, 30))
        page.keyboard.press("ArrowRight")
        expect(page.locator(".plane figcaption")).to_have_text(
            ["axial3 / 6", "coronal31 / 40", "sagittal46 / 60", "3D"]
        )
        for label, value in ("Level", "127.5"), ("Window", "255"):
            page.fill(f"[aria-label={label}]", value)
            page.keyboard.press("Escape")
        assert np.array_equal(viewer.pixels(0)[..., 0], voxels[2])
        assert np.array_equal(viewer.pixels(2)[..., 0], voxels[::-1, :, 45])
        expect(page.locator(".surfaces")).to_have_attribute("data-shows", re.compile("."), timeout=60_000)
        red, _, blue = viewer.pixels(3).transpose(2, 0, 1)
        assert (blue > red + 50).mean() > 0.05
        page.keyboard.press("b")
        page.keyboard.press("Enter")
        expect_saved(page)
        assert np.flatnonzero(mask(out, suffix=".nii.gz")[:, 30, 45]).tolist() == [2]
        for caption in "coronal1[01] / 40", "coronal31 / 40":
            page.keyboard.press("j")
            expect(page.locator(".plane figcaption").nth(1)).to_have_text(re.compile(caption))
        assert viewer.hidden_controls() == []


def test_a_registration_is_compared_in_every_way(viewer, tmp_path):
    medmrf.register_table(write_pairs(tmp_path, {"pair": "moving.png"}), out := tmp_path / "out")
    with serving(out) as client:
        page = viewer.open(client.address)
        viewer.expect_case("pair")
        pictures = {}
        for label in "Blend", "Checkerboard", "Jacobian", "Uncertainty", "Grid", "Before and after":
            page.click(f"#toolbar >> text={label}")
            expect(page.locator(".plane")).to_have_attribute(
                "data-comparison", label.replace("Before and after", "overlay").lower()
            )
            pictures[label] = viewer.pixels().tobytes()
            assert page.locator("path.grid").count() == (label == "Grid")
        assert len(set(pictures.values())) == 6 and viewer.hidden_controls() == []
        warped = client.get("pair", "voxels", layer="warped")
        stored = medmrf.read_image(out / "pair" / "warped.png").voxels
        assert np.nanmax(np.abs(warped - stored)) <= 1


def test_a_template_and_a_series_open_too(viewer, tmp_path):
    voxels = medmrf.chest_phantom(0, 64).image.voxels
    frames = [medmrf.Image.from_array(np.roll(voxels, by, 1), 2.0) for by in (0, 0, 3)]
    medmrf.write_frames(tmp_path / "film.nii.gz", frames, 3)
    medmrf.motion_files(tmp_path / "film.nii.gz", tmp_path / "motion")
    with serving(tmp_path / "motion") as client:
        page = viewer.open(client.address)
        expect(page.locator("#timeline output")).to_contain_text("frame 3 of 3")
        page.keyboard.press(".")
        expect(page.locator("#timeline output")).to_contain_text("frame 1 of 3")
        assert np.array_equal(client.get("", "voxels", layer="moving", channel=2), frames[2].voxels)
        resting = [client.get("", "voxels", layer="warped", channel=n)[8:-8, 8:-8] for n in (0, 2)]
        assert np.corrcoef(*map(np.ravel, resting))[0, 1] > 0.97 and viewer.hidden_controls() == []
    page = viewer.open(medmrf.write_report(tmp_path / "motion").as_uri())
    expect(page.locator("#stage img")).to_have_count(2)

    for number, frame in enumerate(frames[1:]):
        medmrf.write_image(tmp_path / f"{number}.nii.gz", frame)
    write_table(tmp_path / "cases.csv", [{"image": f"{number}.nii.gz"} for number in range(2)])
    medmrf.template_files(
        tmp_path / "cases.csv", tmp_path / "cohort", medmrf.RegistrationOptions(kind="rigid")
    )
    with serving(tmp_path / "cohort") as client:
        template = medmrf.read_image(tmp_path / "cohort" / "template.nii.gz").voxels
        assert (
            np.array_equal(client.get("1", "voxels", layer="fixed"), template)
            and not client.get("1")["takesGuides"]
        )


def test_clicked_pairs_of_points_guide_a_new_registration(viewer, tmp_path):
    table, options = write_pairs(tmp_path, {"pair": "moving.png"}), medmrf.RegistrationOptions()
    medmrf.register_table(table, out := tmp_path / "out", options)
    first = medmrf.load_transform(out / "pair")
    wanted = first.to_moving([45.0, 40.0])
    with serving(out) as client:
        page = viewer.open(client.address)
        page.keyboard.press("g")
        for comparison, x in ("fixed", 40), ("warped", 45):
            expect(page.locator(".plane")).to_have_attribute("data-comparison", comparison)
            page.mouse.click(*viewer.at(x, 40, (96, 96)))
        page.click("text=Register with 1 pair")
        expect(page.locator(".history .primary")).to_have_count(0, timeout=120_000)
        expect_saved(page)
        misses = [
            np.linalg.norm(each.to_moving([40.0, 40.0]) - wanted)
            for each in (first, medmrf.load_transform(out / "pair"))
        ]
        assert misses[1] < misses[0] / 2 and viewer.hidden_controls() == []
        assert [
            record.status for record in medmrf.register_table(table, out, replace(options, kind="rigid"))
        ] == ["kept"]
        page.click("text=Restore")
        expect_saved(page)
    assert np.array_equal(medmrf.load_transform(out / "pair").field, first.field)
