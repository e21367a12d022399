import nibabel
import numpy as np
import pytest

import medmrf
from medmrf import Image, LabelMap
from medmrf.files.spreadsheets import read_table
from tests.cli.running import run
from tests.cohort.scenes import moved, scaled_cohort, texture


def column(out, name):
    return [float(row[name] or "nan") for row in read_table(out / "motion.csv")]


def write_series(path, frames):
    medmrf.write_frames(path, frames, len(frames), [1.5 * number for number in range(len(frames))])
    return path


def test_a_series_comes_to_rest_with_its_timing_and_a_blank_frame_fails_alone(tmp_path, out):
    voxels = texture((16, 22, 24))
    frames = [Image.from_array(moved(voxels, shift=np.array([0, 0, by])), 3.0) for by in (-1, 0.25, 0.75)]
    frames.insert(2, frames[0].with_voxels(np.zeros_like(voxels)))
    series = write_series(tmp_path / "bold.nii.gz", frames)
    finished = run("motion", series, "-o", out)
    assert finished.status == 1 and "frames 3" in finished.err
    assert column(out, "x") == pytest.approx([-3, 0.75, np.nan, 2.25], abs=0.1, nan_ok=True)
    assert column(out, "time_s") == [0, 1.5, 3, 4.5]
    given, corrected = nibabel.load(series), nibabel.load(out / "corrected.nii.gz")
    assert corrected.header.get_zooms() == given.header.get_zooms() and np.allclose(
        corrected.affine, given.affine
    )
    assert np.abs(corrected.get_fdata().T[[0, 1, 3]] - voxels).mean() < 0.5
    centre = frames[0].grid.to_world([8, 11, 12])
    assert medmrf.load_transform(out / "transforms" / "1").to_moving(centre) - centre == pytest.approx(
        [-3, 0, 0], abs=0.1
    )
    assert "up to date" in run("motion", series, "-o", out).err
    assert (out / "motion.png").exists()


def test_one_frames_labels_give_a_size_curve_with_the_same_bits_on_any_threads(tmp_path):
    cases = scaled_cohort([0.85, 1, 1.15])
    series = write_series(tmp_path / "cine.nii.gz", [case.image for case in cases])
    medmrf.write_image(
        tmp_path / "drawn.nii.gz", LabelMap(np.uint8(3 * cases[1].masks["core"]), cases[1].image.grid)
    )
    for threads in 1, 3:
        labels = "--labels", tmp_path / "drawn.nii.gz", "--labels-frame", 2, "--names", "3=cavity"
        assert (
            run(
                "motion",
                series,
                "-o",
                tmp_path / str(threads),
                "--kind",
                "deformable",
                *labels,
                "--threads",
                threads,
            ).status
            == 0
        )
    out = tmp_path / "1"
    assert column(out, "cavity_mm2") == pytest.approx(
        [4 * case.masks["core"].sum() for case in cases], rel=0.07
    )
    assert [frame.voxels.max() for frame in medmrf.read_frames(out / "labels.nii.gz")] == [3, 3, 3]
    for name in "corrected.nii.gz", "motion.csv":
        assert (out / name).read_bytes() == (tmp_path / "3" / name).read_bytes()


def test_bad_input_is_refused_before_any_work(tmp_path, out):
    image = Image.from_array(texture((20, 22)), 1.0)
    medmrf.write_image(tmp_path / "one.nii.gz", image)
    series = write_series(tmp_path / "corrected.nii.gz", [image, image])
    for arguments, message in [
        ((tmp_path / "one.nii.gz", "-o", out), "two frames or more"),
        ((series, "-o", out, "--labels", series, "--labels-frame", 3), "frames 1 to 2"),
        ((series, "-o", out, "--labels-frame", 2), "no labels"),
        ((series, "-o", tmp_path, "--overwrite"), "would replace this input"),
    ]:
        finished = run("motion", *arguments)
        assert finished.status == 2 and message in finished.err
    assert not out.exists() and not (tmp_path / ".rounds").exists()
