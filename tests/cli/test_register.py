"""`register` and `warp` from files to files, with SimpleITK as the judge of what they write."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

from medmrf.files.annotations.points import read_points, write_points
from medmrf.files.images.image_files import read_image, write_image
from medmrf.files.spreadsheets import write_table
from medmrf.files.stored.transforms import load_transform
from medmrf.imaging.background import background
from medmrf.imaging.image import Image, apply_affine
from tests.cli.running import run
from tests.registration.scenes import mean_distance, motion, moved, pair, restored, scene

WRITTEN = {
    "affine.tfm",
    "before_after.png",
    "field.nrrd",
    "inverse_field.nrrd",
    "jacobian.nii.gz",
    "pictures",
    "result.json",
    "uncertainty.nii.gz",
}


@pytest.fixture(scope="module", params=[2, 3])
def folder(request, tmp_path_factory):
    """An oblique, flipped and permuted pair with its points, registered into `out`."""
    ndim, folder = request.param, tmp_path_factory.mktemp("pair")
    stored = {
        "fixed": (motion(ndim, 25, 50), range(ndim), (0,)),
        "moving": (motion(ndim, 15, -80), range(ndim)[::-1], (1,)),
    }
    for side, (matrix, order, flipped) in stored.items():
        image = moved(restored(getattr(pair(ndim), side), order, flipped), matrix)
        write_image(folder / f"{side}.nii.gz", image)
        points = apply_affine(matrix, getattr(pair(ndim), f"{side}_points"))
        write_points(folder / f"{side}.csv", image.grid.to_index(points), image.grid)
        labels = (50 * np.digitize(image.voxels, [30, 90, 150])).astype(np.uint8)
        write_image(folder / f"{side}_labels.nii.gz", Image(labels, image.grid))
    assert register(folder, folder / "out").status == 0
    return folder


@pytest.fixture
def pictures(tmp_path):
    for side in "fixed", "moving":
        voxels = getattr(pair(2), side).voxels.clip(0, 255).astype(np.uint8)
        PIL.Image.fromarray(voxels).save(tmp_path / f"{side}.png")
    return tmp_path / "fixed.png", tmp_path / "moving.png"


def register(folder, out, *options):
    return run("register", folder / "fixed.nii.gz", folder / "moving.nii.gz", "-o", out, *options)


def warp(source, folder, to, target, *options):
    return run("warp", source, "--transform", folder, "--to", to, "-o", target, *options)


def assert_refused(finished, cause):
    assert finished.status == 2
    assert cause in finished.err


def test_the_results_are_complete(folder):
    assert {path.name for path in (folder / "out").glob("[!.]*")} == WRITTEN | {"warped.nii.gz"}
    assert not list(folder.rglob(".partial*"))
    result = json.loads((folder / "out" / "result.json").read_text())
    assert result["format_version"] == 1
    assert result["similarity"]["after"] > result["similarity"]["before"]
    assert result["levels"][0]["lower_bound"] <= result["levels"][0]["energy"]
    jacobian = read_image(folder / "out" / "jacobian.nii.gz").voxels
    expected = {
        "min": jacobian.min(),
        "max": jacobian.max(),
        "folded_share": 0,
        "log_sd": np.log(jacobian).std(),
    }
    assert result["jacobian"] == pytest.approx(expected, rel=1e-3)
    fixed = sitk.ReadImage(folder / "fixed.nii.gz")
    for name in "size", "spacing", "origin", "direction":
        np.testing.assert_allclose(
            result["fixed_grid"][name], getattr(fixed, f"Get{name.title()}")(), atol=1e-4
        )


def test_simpleitk_reproduces_the_warped_image_and_the_affine(folder):
    fixed, moving = (sitk.ReadImage(folder / f"{side}.nii.gz") for side in ("fixed", "moving"))
    field = sitk.DisplacementFieldTransform(
        sitk.ReadImage(folder / "out" / "field.nrrd", sitk.sitkVectorFloat64)
    )
    (fill,) = background(read_image(folder / "moving.nii.gz"))
    expected = sitk.GetArrayFromImage(sitk.Resample(moving, fixed, field, sitk.sitkLinear, fill))
    warped = sitk.GetArrayFromImage(sitk.ReadImage(folder / "out" / "warped.nii.gz"))
    assert np.quantile(np.abs(warped - expected), 0.9999) < 0.01
    point = [10.0, -20.0, 30.0][: warped.ndim]
    carried = sitk.ReadTransform(folder / "out" / "affine.tfm").TransformPoint(point)
    np.testing.assert_allclose(carried, apply_affine(load_transform(folder / "out").affine, point))


@pytest.mark.parametrize(("source", "to"), [("moving", "fixed"), ("fixed", "moving")])
def test_warp_carries_points_labels_and_images(folder, tmp_path, source, to):
    target = read_image(folder / f"{to}.nii.gz")
    for ending in ".csv", "_labels.nii.gz", ".nii.gz":
        assert warp(folder / f"{source}{ending}", folder / "out", to, tmp_path / f"{to}{ending}").status == 0
    assert (
        mean_distance(*(read_points(place / f"{to}.csv", target.grid) for place in (tmp_path, folder))) < 0.4
    )
    labels, truth = (read_image(place / f"{to}_labels.nii.gz") for place in (tmp_path, folder))
    assert labels.grid.matches(target.grid)
    assert np.unique(labels.voxels).tolist() == [0, 50, 100, 150]
    assert (labels.voxels == truth.voxels).mean() > 0.9
    assert np.abs(read_image(tmp_path / f"{to}.nii.gz").voxels - target.voxels).mean() < 4


def test_a_table_is_registered_and_scored(folder, tmp_path):
    endings = {"": ".nii.gz", "_points": ".csv", "_labels": "_labels.nii.gz"}
    row = {
        side + kind: str(folder / f"{side}{end}")
        for side in ("fixed", "moving")
        for kind, end in endings.items()
    }
    write_table(tmp_path / "pairs.csv", [{"id": "one", **row}])
    assert run("register", tmp_path / "pairs.csv", "-o", tmp_path / "out", "--threads", 1).status == 0
    for name in WRITTEN - {"pictures"} | {"warped.nii.gz"}:
        assert (tmp_path / "out" / "one" / name).read_bytes() == (folder / "out" / name).read_bytes()
    scored = run("evaluate", tmp_path / "out", tmp_path / "pairs.csv")
    assert scored.status == 0
    assert all(words in scored.out for words in ("landmark error", "Dice", "folded"))


@pytest.mark.parametrize("start", ["out", "out/affine.tfm"])
def test_a_stored_start_is_used(folder, tmp_path, start):
    assert register(folder, tmp_path, "--kind", "affine", "--no-align", "--start", folder / start).status == 0
    np.testing.assert_allclose(
        load_transform(tmp_path).affine, load_transform(folder / "out").affine, atol=1e-9
    )


def test_pictures_give_pictures_and_palettes_keep_their_indices(pictures, tmp_path):
    assert run("register", *pictures, "-o", tmp_path / "out", "--metric", "NCC").status == 0
    fixed, warped = (
        np.asarray(PIL.Image.open(path), float) for path in (pictures[0], tmp_path / "out" / "warped.png")
    )
    assert np.abs(warped - fixed).mean() < 4
    labels = PIL.Image.fromarray(np.digitize(scene(2).voxels, [30, 90]).astype(np.uint8))
    labels.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    labels.save(tmp_path / "labels.png")
    assert warp(tmp_path / "labels.png", tmp_path / "out", "fixed", tmp_path / "carried.png").status == 0
    assert np.unique(PIL.Image.open(tmp_path / "carried.png")).tolist() == [0, 1, 2]
    labels.resize((50, 50)).save(tmp_path / "labels.png")
    assert_refused(warp(tmp_path / "labels.png", tmp_path / "out", "fixed", tmp_path / "x.png"), "50 × 50")


def test_no_file_of_the_users_is_lost(pictures, tmp_path):
    (tmp_path / "warped.png").write_text("mine")
    assert_refused(run("register", *pictures, "-o", tmp_path), "not known as an earlier output")
    assert (tmp_path / "warped.png").read_text() == "mine"
    for options in ["--overwrite"], []:
        assert run("register", *pictures, "-o", tmp_path, *options).status == 0
    assert {path.name for path in tmp_path.glob("[!.]*")} == WRITTEN | {
        "warped.png",
        "fixed.png",
        "moving.png",
    }
    assert_refused(
        run("register", pictures[0], tmp_path / "warped.png", "-o", tmp_path), "replace this input"
    )
    (tmp_path / "warped.png").write_text("mine")
    copy = shutil.copytree(tmp_path, tmp_path / "copy", copy_function=shutil.copy)
    assert_refused(run("register", *pictures, "-o", copy), "edited")
    assert_refused(warp(pictures[1], tmp_path, "fixed", pictures[1]), "replace this input")


def test_bad_input_is_named_and_leaves_nothing(pictures, tmp_path):
    fixed, moving = pictures
    PIL.Image.new("L", scene(2).grid.shape[::-1]).save(tmp_path / "black.png")
    write_image(tmp_path / "volume.nii.gz", scene(3))
    sitk.WriteImage(sitk.Image([8, 8, 8, 3], sitk.sitkUInt8), tmp_path / "series.nii.gz")
    before = set(tmp_path.iterdir())
    attempts = {
        "2D and the moving image is 3D": [fixed, tmp_path / "volume.nii.gz"],
        "4D file with --fixed-series": [tmp_path / "series.nii.gz", tmp_path / "volume.nii.gz"],
        "black.png to": [fixed, tmp_path / "black.png"],
        "mask is empty": [fixed, moving, "--fixed-mask", tmp_path / "black.png"],
        "no such file": [fixed, tmp_path / "absent.png"],
        "give a moving image": [fixed],
        "GB of memory": [fixed, moving, "--memory-gb", 0.01],
        "ITK transform": [fixed, moving, "--start", fixed],
    }
    for cause, arguments in attempts.items():
        assert_refused(run("register", *arguments, "-o", tmp_path / "out"), cause)
    assert_refused(run("register", fixed, moving, "-o", fixed / "out"), "cannot be written")
    assert set(tmp_path.iterdir()) == before


def test_a_damaged_or_newer_transform_is_refused(folder, tmp_path):
    out = shutil.copytree(folder / "out", tmp_path / "out")

    def attempt(place=out):
        return warp(folder / "fixed.csv", place, "moving", tmp_path / "points.csv")

    (out / "field.nrrd").write_bytes((out / "field.nrrd").read_bytes()[:5000])
    assert_refused(attempt(), "field.nrrd")
    (out / "result.json").write_text(json.dumps({"format": "medmrf-transform", "format_version": 3}))
    assert_refused(attempt(), "newer medmrf")
    assert_refused(attempt(tmp_path), "give the results of one pair")


def test_simpleitk_takes_points_back_by_the_inverse_field(folder):
    inverse = sitk.ReadImage(folder / "out" / "inverse_field.nrrd", sitk.sitkVectorFloat64)
    transform = load_transform(folder / "out")
    points = transform.moving_grid.to_world(read_points(folder / "moving.csv", transform.moving_grid))
    carried = list(map(sitk.DisplacementFieldTransform(inverse).TransformPoint, points.tolist()))
    assert mean_distance(np.array(carried), transform.to_fixed(points)) < 0.05
