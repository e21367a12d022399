import numpy as np

import medmrf
from medmrf import LabelMap
from tests.cli.running import run
from tests.cohort.scenes import scaled_cohort


def write_cases(folder, name, cases, value=4):
    for case in cases:
        medmrf.write_image(folder / f"{case.id}.nii.gz", case.image)
        labels = LabelMap(np.uint8(value * case.masks["core"]), case.image.grid)
        medmrf.write_image(folder / f"{case.id}_labels.nii.gz", labels)
    (folder / name).write_text(
        "\n".join(["image,labels", *(f"{c.id}.nii.gz,{c.id}_labels.nii.gz" for c in cases)])
    )
    return folder / name


def test_atlases_give_the_results_of_segment_and_a_changed_atlas_redoes_them(tmp_path, out):
    *labelled, new = scaled_cohort([0.9, 1.1, 1.0], (20, 24, 28))
    atlases, cases = write_cases(tmp_path, "atlases.csv", labelled), write_cases(tmp_path, "new.csv", [new])
    command = "segment", cases, "--atlases", atlases, "-o", out, "--names", "4=core"
    assert run(*command).status == 0
    assert np.unique(medmrf.read_labels(out / "c2" / "labels.nii.gz").voxels).tolist() == [0, 4]
    assert medmrf.evaluate_files(out, cases).mean("dice", "core") > 0.93
    assert medmrf.write_report(out).exists()
    assert "1 already up to date" in run(*command).out
    write_cases(tmp_path, "atlases.csv", scaled_cohort([0.95, 1.1], (20, 24, 28)))
    assert "1 done" in run(*command).out


def test_a_model_or_atlases_must_be_given_and_not_both(tmp_path, out):
    table = write_cases(tmp_path, "atlases.csv", scaled_cohort([1]))
    for options in [], ["--atlases", table, "--model", table], ["--atlases", table, "--exact"]:
        finished = run("segment", table, "-o", out, *options)
        assert finished.status == 2 and "--model or --atlases" in finished.err


def test_the_option_that_a_lost_header_calls_for_is_there(tmp_path, out):
    table = write_cases(tmp_path, "cases.csv", scaled_cohort([0.9, 1.1], (40, 44)))
    labels = medmrf.read_labels(tmp_path / "c1_labels.nii.gz").voxels
    medmrf.write_image(tmp_path / "c1_labels.nii.gz", medmrf.Image.from_array(labels, spacing_mm=7))
    commands = ("template", table, "--kind", "rigid"), ("segment", tmp_path / "c0.nii.gz", "--atlases", table)
    for command in commands:
        assert "--use-image-geometry" in run(*command, "-o", out / command[0]).err
        assert run(*command, "-o", out / command[0], "--use-image-geometry").status == 0
