import numpy as np
import PIL.Image
import pytest

from medmrf.files.images.image_files import read_image, write_image
from medmrf.files.stored.transforms import save_transform
from medmrf.imaging.image import Grid, Image, apply_affine
from medmrf.registration.transform import Transform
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


def test_a_ct_is_filled_with_air(tmp_path):
    shifted(tmp_path / "a", (8, 0, 0))
    voxels = np.random.default_rng(0).normal(-1000, 10, GRID.shape).astype(np.int16)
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
