from xml.etree import ElementTree

import meshio
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter

from medmrf.batch.warping.warp import warp_file
from medmrf.files.annotations.meshes import write_mesh
from medmrf.files.annotations.points import read_points, write_points
from medmrf.files.images.image_files import read_image, write_image
from medmrf.files.images.time_series import read_frames, write_frames
from medmrf.files.stored.transforms import save_transform
from medmrf.imaging.image import Grid, Image, LabelMap, apply_affine
from medmrf.registration.transform import Transform
from medmrf.runtime.errors import InputError
from medmrf.shapes.mesh import Mesh
from tests.cli.running import run
from tests.registration.scenes import pair

GRID = Grid.upright((12, 20, 24), (2, 1, 1))


def shifted(folder, shift, fixed=GRID, moving=GRID, bend=0.0):
    """Store a transform that finds each fixed point at this shift in the moving world."""
    affine = np.eye(fixed.ndim + 1)
    affine[:-1, -1] = shift
    world = fixed.to_world(np.moveaxis(np.indices(fixed.shape), 0, -1))
    field = apply_affine(affine, world) - world + bend * np.sin(world[..., ::-1] / 5)
    save_transform(transform := Transform(fixed, moving, affine, fixed, field.astype(np.float32)), folder)
    return transform


def warped(tmp_path, image, *options, ending=".nii.gz", to="fixed"):
    write_image(tmp_path / f"input{ending}", image)
    finished = run(
        "warp", tmp_path / f"input{ending}", *options, "--to", to, "-o", tmp_path / f"output{ending}"
    )
    assert finished.status == 0, finished.err
    return read_image(tmp_path / f"output{ending}", channels=True)


@pytest.mark.parametrize("values", [(0, 1, 40), (-1, 1, 40), (0, 0.3921, 100.5)])
def test_thin_labels_are_not_blended_whatever_their_values(tmp_path, values):
    shifted(tmp_path / "a", (0.4, 0.3, 0))
    voxels = np.zeros(GRID.shape, np.float32)
    voxels[..., 3:20:2], voxels[..., 4:20:2], voxels[5, 5, 1] = *values[1:], values[0]
    result = warped(tmp_path, Image(voxels, GRID), "--transform", tmp_path / "a")
    assert np.array_equal(np.unique(result.voxels), np.unique(voxels))


@pytest.mark.parametrize(("ground", "drawn", "fill"), [(255, 0, 255), (1, 2, 1), (0, 3, 0), (1, 1, 0)])
def test_labels_are_filled_with_their_own_ground(tmp_path, ground, drawn, fill):
    shifted(tmp_path / "a", (8, 0, 0))
    voxels = np.full(GRID.shape, ground, np.uint8)
    voxels[4:8, 5:15, 10:15] = drawn
    result = warped(tmp_path, Image(voxels, GRID), "--transform", tmp_path / "a")
    assert (result.voxels[..., -6:] == fill).all()


def test_a_series_that_starts_blank_is_no_label_map(tmp_path):
    shifted(tmp_path / "a", (0.5, 0, 0))
    voxels = np.random.default_rng(0).random(GRID.shape, np.float32)
    write_frames(tmp_path / "pet.nii", [Image(0 * voxels, GRID), Image(voxels, GRID)], 2)
    last = read_frames(warp_file(tmp_path / "pet.nii", tmp_path / "a", "fixed", tmp_path / "b.nii"))[1]
    np.testing.assert_allclose(last.voxels[..., 3], voxels[..., 3:5].mean(axis=-1), atol=1e-5)


@pytest.mark.parametrize("noise", [0, 10])
def test_a_ct_is_filled_with_air(tmp_path, noise):
    shifted(tmp_path / "a", (8, 0, 0))
    voxels = np.random.default_rng(0).normal(-1000, noise, GRID.shape).astype(np.int16)
    voxels[:, 5:15] += 1050
    for options, fill in ([], -1000), (["--fill", 7], 7):
        result = warped(tmp_path, Image(voxels, GRID), "--transform", tmp_path / "a", *options)
        assert (result.voxels[..., -6:] == fill).all()


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photographs")
    for side in "fixed", "moving":
        grey = getattr(pair(2), side).voxels.clip(0, 255).astype(np.uint8)
        PIL.Image.fromarray(np.dstack([grey, grey // 2, grey // 4])).save(folder / f"{side}.png")
    assert run("register", folder / "fixed.png", folder / "moving.png", "-o", folder / "out").status == 0
    return folder


def test_colour_stays(photographs):
    options = "--transform", photographs / "out", "--to", "fixed", "-o", photographs / "carried.png"
    assert run("warp", photographs / "moving.png", *options).status == 0
    fixed = np.asarray(PIL.Image.open(photographs / "fixed.png"), float)
    for name in "carried.png", "out/warped.png":
        assert np.abs(np.asarray(PIL.Image.open(photographs / name)) - fixed).mean() < 4


@pytest.mark.parametrize("name", ["fixed.png", "out/field.nrrd"])
def test_not_even_overwrite_replaces_what_the_transform_rests_on(photographs, name):
    before = (photographs / name).read_bytes()
    options = "--transform", photographs / "out", "--to", "fixed", "-o", photographs / name, "--overwrite"
    finished = run("warp", photographs / "moving.png", *options)
    assert finished.status == 2 and "would replace this input" in finished.err
    assert (photographs / name).read_bytes() == before


def noise(grid=GRID, smooth=1.5):
    return Image(gaussian_filter(np.random.default_rng(0).normal(size=grid.shape), smooth).astype("f4"), grid)


def refusal(tmp_path, *options, to="fixed"):
    write_image(tmp_path / "input.nii.gz", noise())
    finished = run("warp", tmp_path / "input.nii.gz", *options, "--to", to, "-o", tmp_path / "refused.nii.gz")
    assert finished.status == 2 and finished.err.count("\n") == 1 and not list(tmp_path.glob("*refused*"))
    return finished.err


def test_a_chain_resamples_once(tmp_path):
    shifted(tmp_path / "a", (0.5, 0, 0))
    image, a = noise(smooth=0), tmp_path / "a"
    twice = warped(tmp_path, image, "--transform", a, "--transform", a)
    np.testing.assert_allclose(twice.voxels[..., :-1], image.voxels[..., 1:], atol=1e-4)
    undone = warped(tmp_path, image, "--transform", a, "--transform", f"inverse:{a}")
    np.testing.assert_allclose(undone.voxels, image.voxels, atol=1e-3)


def test_a_chain_goes_both_ways_and_its_spaces_must_meet(tmp_path):
    middle, last = Grid.upright((10, 18, 20), (2, 1, 1), 3), Grid.upright((8, 9, 10), 2, (101, 2, 2))
    a, b = (
        shifted(tmp_path / "a", (-2, -1, 0), middle, bend=1),
        shifted(tmp_path / "b", (-98, 1, 1), last, middle, 1),
    )
    ab, ba = (["--transform", tmp_path / one, "--transform", tmp_path / other] for one, other in ("ab", "ba"))
    ramp = Image(GRID.to_world(np.moveaxis(np.indices(GRID.shape), 0, -1))[..., 0].astype("f4"), GRID)
    result = warped(tmp_path, ramp, *ab, "--no-labels")
    point = last.to_world([[3, 4, 5]])
    assert result.grid.matches(last)
    assert result.voxels[3, 4, 5] == pytest.approx(a.to_moving(b.to_moving(point))[0, 0], abs=1e-3)
    write_points(tmp_path / "last.csv", np.array([[3, 4, 5]]), last)
    for order in ab, ba:
        assert (
            run("warp", tmp_path / "last.csv", *order, "--to", "moving", "-o", tmp_path / "p.csv").status == 0
        )
        found = GRID.to_world(read_points(tmp_path / "p.csv", GRID))
        np.testing.assert_allclose(found, a.to_moving(b.to_moving(point)), atol=1e-3)
    assert "list them in the other order" in refusal(tmp_path, *ba)
    assert "round" in refusal(tmp_path, *ab[:3], f"inverse:{tmp_path / 'b'}")
    assert "check --to" in refusal(tmp_path, *ab[2:], to="moving")
    flat, far = Grid.upright((5, 5), 1), Grid.upright((5, 5, 5), 1, 500)
    for grid, cause in (flat, "the other 2D"), (far, "around (502, 502, 502) mm"):
        shifted(tmp_path / "b", 0, grid, grid)
        assert cause in refusal(tmp_path, *ab)


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("nearest", sitk.sitkNearestNeighbor), ("linear", sitk.sitkLinear), ("cubic", sitk.sitkBSpline)],
)
def test_each_interpolation_onto_a_reference_agrees_with_itk(tmp_path, name, theirs):
    shifted(tmp_path / "a", (0.4, 1.3, -0.7), bend=0.5)
    write_image(tmp_path / "reference.nii.gz", noise(Grid.upright((9, 11, 25), (1.7, 1.3, 0.6), 3)))
    options = "--transform", tmp_path / "a", "--reference", tmp_path / "reference.nii.gz"
    result = warped(tmp_path, noise(), *options, "--interpolation", name)
    field = sitk.DisplacementFieldTransform(sitk.ReadImage(tmp_path / "a/field.nrrd", sitk.sitkVectorFloat64))
    images = (sitk.ReadImage(tmp_path / f"{side}.nii.gz") for side in ("input", "reference"))
    np.testing.assert_allclose(
        result.voxels, sitk.GetArrayFromImage(sitk.Resample(*images, field, theirs)), atol=1e-4
    )


def test_labels_can_be_voted_on_but_not_blended(tmp_path):
    shifted(tmp_path / "a", (0.4, 0.4, 0.8))
    labels = Image(np.digitize(noise().voxels, [-0.05, 0.05]).astype(np.uint8) * 20, GRID)
    voted, plain = (
        warped(tmp_path, labels, "--transform", tmp_path / "a", *more).voxels
        for more in (["--interpolation", "label"], [])
    )
    assert np.unique(voted).tolist() == [0, 20, 40] and 0.6 < (voted == plain).mean() < 0.99
    assert "would blend" in refusal(
        tmp_path, "--transform", tmp_path / "a", "--labels", "--interpolation", "cubic"
    )


@pytest.mark.parametrize("is_labels", [False, True])
def test_a_time_series_keeps_its_frames_and_timing(tmp_path, monkeypatch, is_labels):
    monkeypatch.setattr("medmrf.batch.warping.images.GROUP_VOXELS", 2 * np.prod(GRID.shape))
    transform = shifted(tmp_path / "a", (0.4, 0.3, 0), bend=1)
    frames = [np.roll(noise().voxels, n) for n in range(3)]
    frames = [LabelMap(40 * (f > 0).astype("u1"), GRID) if is_labels else Image(f, GRID) for f in frames]
    write_frames(tmp_path / "film.nii.gz", frames, 3, [0, 2, 4], frames[0].voxels.dtype)
    result = read_frames(
        warp_file(tmp_path / "film.nii.gz", tmp_path / "a", "fixed", tmp_path / "w.nii", fill=0)
    )
    assert result.times_s == (0, 2, 4)
    for found, frame in zip(result, frames, strict=True):
        np.testing.assert_allclose(found.voxels, transform.to_fixed(frame, fill=0).voxels, atol=1e-6)


@pytest.mark.parametrize(("ending", "written"), [(".stl", ".ply"), (".vtp", ".vtp")])
def test_our_own_meshes_move(tmp_path, ending, written):
    transform = shifted(tmp_path / "a", (1, 2, 3), bend=1)
    corners = np.array([[2, 2, 2], [8, 2, 2], [2, 9, 2], [2, 2, 10]], float)
    write_mesh(
        tmp_path / f"m{ending}", Mesh(corners, np.array([[0, 1, 2], [0, 2, 3], [0, 3, 1], [1, 3, 2]])), GRID
    )
    out = warp_file(tmp_path / f"m{ending}", tmp_path / "a", "moving", tmp_path / f"w{written}")
    if written == ".vtp":
        found = np.array(ElementTree.parse(out).find(".//Points/DataArray").text.split(), float).reshape(
            -1, 3
        )
    else:
        found = meshio.read(out).points
    expected = transform.to_moving(GRID.to_world(corners))
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), atol=1e-4)


def test_not_even_overwrite_replaces_the_series_that_motion_corrected(tmp_path):
    still = pair(2).fixed
    write_image(tmp_path / "still.nii", still)
    frames = [still.with_voxels(np.roll(still.voxels, by, axis=1)) for by in range(3)]
    write_frames(tmp_path / "film.nii", frames, 3)
    assert run("motion", tmp_path / "film.nii", "-o", tmp_path / "out").status == 0
    for name in "film.nii", "out/mean.nii.gz":
        words = "--transform", tmp_path / "out/transforms/1", "--to", "fixed", "--overwrite"
        assert "replace this input" in run("warp", tmp_path / "still.nii", *words, "-o", tmp_path / name).err


def test_drawings_keep_their_palette_their_opacity_and_large_numbers(tmp_path):
    grid, labels = Grid.upright((20, 24)), np.zeros((20, 24), np.uint8)
    labels[5:9, 8:14] = 1
    shifted(tmp_path / "a", (2, 0), grid, grid)
    moved, indexed = np.roll(labels, -2, axis=1), PIL.Image.fromarray(labels)
    indexed.putpalette([0, 0, 0, 200, 0, 0])
    indexed.save(tmp_path / "palette.png")
    PIL.Image.fromarray(labels[..., None] * np.uint8([0, 0, 0, 255])).save(tmp_path / "ink.png")
    write_image(tmp_path / "atlas.tif", Image(labels * np.int32(614454277), grid))
    palette, ink, atlas = (
        PIL.Image.open(warp_file(tmp_path / name, tmp_path / "a", "fixed", tmp_path / f"moved_{name}")).copy()
        for name in ("palette.png", "ink.png", "atlas.tif")
    )
    assert np.array_equal(palette, moved) and palette.convert("RGB").getpixel((7, 6)) == (200, 0, 0)
    assert np.array_equal(ink.convert("L"), 255 * moved) and np.array_equal(
        atlas, moved * np.int32(614454277)
    )


def test_even_a_small_result_is_refused_where_its_memory_is_not_free(tmp_path, monkeypatch):
    shifted(tmp_path / "a", (1, 0, 0))
    write_image(tmp_path / "input.nii", Image(np.ones(GRID.shape, np.float32), GRID))
    monkeypatch.setattr("medmrf.batch.warping.images.free_bytes", lambda: 1000)
    with pytest.raises(InputError, match="memory, which is not free"):
        warp_file(tmp_path / "input.nii", tmp_path / "a", "fixed", tmp_path / "output.nii")
    assert not (tmp_path / "output.nii").exists()
