import numpy as np
import pytest

import medmrf
from medmrf import Image, InputError, template_files
from medmrf.cohort import groupwise
from medmrf.files.spreadsheets import read_table
from tests.batch.processes import loopback_cluster
from tests.cli.running import run
from tests.cohort.scenes import scaled_cohort

CASES = scaled_cohort([0.9, 1.0, 1.1], (40, 44))


def write_table(folder, ids=("c0", "c1", "c2"), suffix=".nii.gz"):
    for case in CASES:
        voxels = case.image.voxels.clip(0, 255).astype(np.uint8)
        medmrf.write_image(folder / f"{case.id}{suffix}", case.image.with_voxels(voxels))
        medmrf.write_image(folder / f"{case.id}_core{suffix}", Image(case.masks["core"], case.image.grid))
    rows = [f"{name},{name}{suffix},{f'{name}_core{suffix}' if name != 'c2' else ''}" for name in ids]
    (folder / "cases.csv").write_text("\n".join(["id,image,mask:core", *rows]))
    return folder / "cases.csv"


def contents(out):
    return {
        path.relative_to(out): path.read_bytes()
        for path in out.rglob("*.*")
        if path.suffix in (".gz", ".nrrd")
    }


@pytest.fixture
def registrations(monkeypatch):
    """Lists the registrations that are done, and stops the run at the one numbered `limit`."""

    class Done(list):
        limit = None

    def register(*arguments, **options):
        if len(done) == done.limit:
            raise KeyboardInterrupt
        done.append(arguments)
        return medmrf.register(*arguments, **options)

    done = Done()
    monkeypatch.setattr(groupwise, "register", register)
    return done


def test_the_command_writes_a_template_and_one_bad_case_fails_alone(tmp_path, out):
    (tmp_path / "bad.png").write_text("no picture")
    table = write_table(tmp_path, ("c0", "bad", "c1", "c2"), ".png")
    finished = run("template", table, "-o", out)
    assert finished.status == 1 and "bad failed" in finished.err
    assert [(row["status"], row.get("in_mean")) for row in read_table(out / "summary.csv")][:2] == [
        ("done", "true"),
        ("failed", ""),
    ]
    template = medmrf.read_image(out / "template.png")
    assert np.corrcoef(template.voxels.ravel(), CASES[1].image.voxels.ravel())[0, 1] > 0.99
    core = medmrf.read_image(out / "probabilities" / "core.nii.gz").voxels
    assert core.max() == 1 and core.sum() == pytest.approx(CASES[1].masks["core"].sum(), rel=0.1)
    growth = medmrf.read_image(out / "c2" / "log_jacobian.nii.gz").voxels
    assert np.median(growth[core == 1]) == pytest.approx(2 * np.log(1.1), abs=0.04)
    assert (
        run(
            "warp",
            tmp_path / "c0_core.png",
            "--transform",
            out / "c0",
            "--to",
            "fixed",
            "-o",
            tmp_path / "w.png",
        ).status
        == 0
    )
    assert np.mean((medmrf.read_image(tmp_path / "w.png").voxels > 0) == (core > 0.6)) > 0.98
    assert medmrf.write_report(out).exists() and not (out / ".rounds").exists()


def test_a_stopped_run_resumes_to_the_same_bytes_as_a_cluster_gives(tmp_path, out, registrations):
    table, registrations.limit = write_table(tmp_path), 7
    with medmrf.limit_threads(1):
        with pytest.raises(KeyboardInterrupt):
            template_files(table, out)
        registrations.limit = None
        template_files(table, out)
    assert len(registrations) == 12
    assert [record.status for record in template_files(table, out)] == ["reused"] * 3 and len(
        registrations
    ) == 12
    with loopback_cluster(tmp_path) as (address, _):
        template_files(table, tmp_path / "shared", scheduler=address)
    assert contents(out) == contents(tmp_path / "shared") and len(registrations) == 12


def test_a_smaller_cohort_leaves_no_transform_to_the_old_template_and_no_edit_is_lost(
    tmp_path, out, registrations
):
    template_files(write_table(tmp_path), out)
    (out / "c2" / "notes.txt").write_text("mine")
    table, edited = write_table(tmp_path, ("c0", "c1")), out / "template.nii.gz"
    edited.write_bytes(b"edited")
    with pytest.raises(InputError, match="edited"):
        template_files(table, out)
    assert edited.read_bytes() == b"edited" and len(registrations) == 12
    template_files(table, out, overwrite=True)
    assert [path.name for path in (out / "c2").iterdir()] == ["notes.txt"]
    assert [row["id"] for row in read_table(out / "summary.csv")] == ["c0", "c1"]


def test_an_input_in_the_way_and_mixed_dimensions_are_refused_before_any_work(tmp_path, registrations):
    table = write_table(tmp_path, ("c0", "c1", "template"))
    medmrf.write_image(tmp_path / "template.nii.gz", CASES[2].image)
    table.write_text(table.read_text().replace("template_core.nii.gz", ""))
    with pytest.raises(InputError, match="would replace this input"):
        template_files(table, tmp_path, overwrite=True)
    medmrf.write_image(tmp_path / "template.nii.gz", scaled_cohort([1], (8, 9, 10))[0].image)
    with pytest.raises(InputError, match="case template is 3D"):
        template_files(table, tmp_path / "out")
    assert not registrations


def test_other_commands_leave_a_template_whole(tmp_path, out):
    template_files(write_table(tmp_path), out, medmrf.RegistrationOptions("rigid"))
    before, image = contents(out), tmp_path / "c0.nii.gz"
    for options in [], ["--overwrite"]:
        assert "results of `medmrf template`" in run("register", image, image, "-o", out, *options).err
    with pytest.raises(InputError, match="would replace this input"):
        medmrf.warp_file(image, out / "c0", "fixed", out / "template.nii.gz", overwrite=True)
    assert contents(out) == before


def test_a_table_that_cannot_work_is_refused_in_the_commands_own_words(tmp_path, out):
    table = write_table(tmp_path)
    table.write_text(table.read_text().replace("c1,", "Probabilities,"))
    assert "the ID Probabilities" in run("template", table, "-o", out).err
    for case in CASES:
        medmrf.write_frames(tmp_path / f"{case.id}.nii.gz", [case.image] * 2, 2, times_s=[0, 1])
    table.write_text("image,series\nc0.nii.gz,3\nc1.nii.gz,3")
    assert "choose one with a series column" in run("template", table, "-o", out).err
