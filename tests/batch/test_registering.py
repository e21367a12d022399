import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import medmrf
from medmrf.batch.registering import register_files, register_table
from medmrf.batch.results.recipes import read_recipe
from medmrf.files.images.image_files import read_image, write_image
from medmrf.files.writing.locks import locked
from medmrf.registration.options import RegistrationOptions
from medmrf.runtime.errors import InputError
from tests.batch.fakes import write_box, write_pairs
from tests.batch.processes import wait_until
from tests.cli.running import run


def test_pairs_fail_alone_resume_and_are_scored(tmp_path, out):
    table = write_pairs(tmp_path, {"good": "moving.png", "bad": "absent.png"})
    finished = run("register", table, "-o", out)
    assert finished.status == 1 and "absent.png" in finished.err
    assert (out / "good/field.nrrd").exists() and not (out / "bad").exists()

    evaluated = run("evaluate", out, table, "--json")
    scores = json.loads(evaluated.out)
    assert (evaluated.status, scores["failed"], scores["unit"]) == (1, ["bad"], "px")
    assert scores["cases"][0]["landmark_error"] < scores["cases"][0]["landmark_error_before"] / 3
    assert scores["summary"]["landmark_error"]["mean"] is None

    def statuses(*options):
        return [record.status for record in register_table(table, out, *options)]

    assert statuses() == ["reused", "failed"]
    assert statuses(RegistrationOptions(kind="rigid")) == ["done", "failed"]
    write_box(tmp_path / "moving.png", 30, shape=(96, 96))
    assert statuses(RegistrationOptions(kind="rigid")) == ["done", "failed"]


def test_guides_steer_only_when_asked_and_are_checked_first(tmp_path, out):
    table = write_pairs(tmp_path, {"a": "moving.png"})
    errors = []
    for options, guides in ([], []), (["--guide", "Points"], ["points"]):
        assert run("register", table, "-o", out, *options).status == 0
        assert json.loads((out / "a/result.json").read_text())["guides"] == guides
        scores = json.loads(run("evaluate", out, table, "--json").out)
        assert bool(scores["not_independent"]) == bool(guides)
        errors.append(scores["means"]["landmark_error"])
    assert errors[1] < errors[0]
    points = tmp_path / "moving.csv"
    points.write_text("\n".join(points.read_text().splitlines()[:-1]))
    for guide, cause in ("points", "moving points"), ("labels", "a has no fixed_labels"), ("luck", "luck"):
        finished = run("register", table, "-o", tmp_path / "other", "--guide", guide)
        assert finished.status == 2 and cause in finished.err and not (tmp_path / "other").exists()


def test_channels_are_matched_by_name_and_each_is_tracked(tmp_path, out):
    write_pairs(tmp_path, {})
    for side in "fixed", "moving":
        image = read_image(tmp_path / f"{side}.png")
        write_image(tmp_path / f"{side}_b.png", image.with_voxels(image.voxels // 2))
    (table := tmp_path / "pairs.csv").write_text(
        "id,fixed:a,fixed:b,moving:b,moving:a\np,fixed.png,fixed_b.png,moving_b.png,moving.png\n"
    )
    assert [register_table(table, out)[0].status for _ in range(2)] == ["done", "reused"]
    assert read_image(out / "p/warped.nii.gz", channels=True).channel_count == 2
    assert read_recipe(out / "p")["pair"]["moving_channels"]["b"].name == "moving_b.png"
    write_image(tmp_path / "moving_b.png", image.with_voxels(image.voxels // 3))
    assert register_table(table, out)[0].status == "done"


def test_a_lone_pair_waits_its_turn_cleans_up_and_knows_its_inputs(tmp_path, out, caplog):
    write_pairs(tmp_path, {})
    pair, rigid = (tmp_path / "fixed.png", tmp_path / "moving.png"), RegistrationOptions(kind="rigid")
    with ThreadPoolExecutor() as pool, locked(out):
        (left := out / ".partial-0123abcd-results").mkdir()
        waiting = pool.submit(register_files, *pair, out, rigid)
        wait_until(lambda: "Waiting for another run" in caplog.text)
    assert waiting.result().status == "done" and not left.exists()
    assert register_files(*pair, out, rigid).status == "reused"
    with pytest.raises(InputError, match="another scan"):
        register_files(pair[0], write_box(tmp_path / "other.png"), out, rigid)


def test_maps_written_in_slabs_hold_what_the_transform_gives(tmp_path, monkeypatch):
    pair, large = (tmp_path / "fixed.nii.gz", tmp_path / "moving.nii.gz"), tmp_path / "large"
    for path, image in zip(pair, medmrf.deformed_pair(medmrf.heart_phantom(0).image), strict=False):
        write_image(path, image)
    fixed, moving = map(read_image, pair)
    transform = medmrf.register(fixed, moving)
    monkeypatch.setattr("medmrf.registration.fields.jacobian.SLAB_VOXELS", 3 * fixed.voxels[0].size)
    monkeypatch.setattr("medmrf.files.stored.maps.PICTURED_VOXELS", fixed.voxels.size // 7)
    register_files(*pair, large)
    maps = transform.to_fixed(moving), transform.jacobian(), transform.uncertainty()
    for name, whole in zip(("warped", "jacobian", "uncertainty"), maps, strict=True):
        written = read_image(large / f"{name}.nii.gz")
        assert written.grid.matches(fixed.grid)
        np.testing.assert_allclose(written.voxels, whole.voxels, rtol=0.005, atol=1e-4 * whole.voxels.max())
    result = json.loads((large / "result.json").read_text())
    assert result["jacobian"]["log_sd"] == pytest.approx(np.log(maps[1].voxels).std(), rel=1e-3)
    assert result["uncertainty"]["mean"] == pytest.approx(maps[2].voxels.mean(), rel=0.005)
    assert (large / "before_after.png").exists()
