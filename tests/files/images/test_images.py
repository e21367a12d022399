import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from medmrf.files.annotations.coordinates import to_lps
from medmrf.files.annotations.truth import read_labels
from medmrf.files.images.folders import input_files
from medmrf.files.images.image_files import read_grid, read_image, stem_of, write_image
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.errors import InputError
from tests.files.scans import oblique_grid, ramp

ENDINGS = [".nii.gz", ".nii", ".nrrd", ".mha"]


def noise(shape):
    return np.random.default_rng(0).integers(0, 255, shape, np.uint8)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("seed", range(2))
def test_indices_run_z_y_x_and_the_world_is_lps_as_in_itk(tmp_path, ending, seed):
    image, path = Image(ramp((3, 4, 5)), oblique_grid((3, 4, 5), seed)), tmp_path / f"a{ending}"
    write_image(path, image)
    theirs, ours = sitk.ReadImage(path), read_image(path)
    assert theirs[4, 1, 2] == ours.voxels[2, 1, 4] == image.voxels[2, 1, 4]
    np.testing.assert_allclose(
        theirs.TransformIndexToPhysicalPoint((4, 1, 2)), image.grid.to_world((2, 1, 4)), atol=1e-4
    )
    assert ours.voxels.dtype == np.uint16
    assert ours.grid.matches(image.grid) and read_grid(path).matches(image.grid)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("shape", [(1, 4, 5), (4, 1, 5), (4, 5, 1)])
def test_one_slice_is_2d_and_keeps_its_place(tmp_path, ending, shape):
    grid = oblique_grid(shape)
    write_image(tmp_path / f"a{ending}", Image(ramp(shape), grid))
    flat = read_image(tmp_path / f"a{ending}")
    np.testing.assert_array_equal(flat.voxels, ramp((4, 5)))
    last = grid.to_world(np.array(shape) - 1)
    np.testing.assert_allclose(to_lps(np.array([3, 4]), flat.grid), last, atol=1e-4)
    write_image(tmp_path / "mask.nii.gz", Image(flat.voxels > 3, flat.grid))
    assert sitk.ReadImage(tmp_path / "mask.nii.gz").IsSameImageGeometryAs(
        sitk.ReadImage(tmp_path / f"a{ending}"), 1e-4, 1e-4
    )
    write_image(
        tmp_path / "plain.nii", Image(flat.voxels, Grid((4, 5), flat.grid.affine, plane=flat.grid.plane))
    )
    np.testing.assert_allclose(to_lps(np.array([3, 4]), read_grid(tmp_path / "plain.nii")), last, atol=1e-4)


@pytest.mark.parametrize(
    "direction",
    [np.eye(2), np.eye(3), [[1, 0, 0], [0, 0, 1], [0, -1, 0]], [[0, 0, -1], [1, 0, 0], [0, -1, 0]]],
)
@pytest.mark.parametrize("ending", [".nii", ".mha"])
def test_a_picture_is_upright_however_it_is_stored(tmp_path, direction, ending):
    ndim = len(direction)
    upright = sitk.GetImageFromArray(ramp((1, 4, 5)[-ndim:]))
    upright.SetDirection(np.ravel(direction).astype(float).tolist())
    for stored in (
        upright,
        sitk.Flip(upright, [False, True, False]),
        sitk.PermuteAxes(upright, [1, 0, 2][:ndim]),
    ):
        sitk.WriteImage(stored, tmp_path / f"a{ending}")
        image = read_image(tmp_path / f"a{ending}")
        x, y = image.grid.to_world(np.indices(image.grid.shape).reshape(2, -1).T).T
        np.testing.assert_allclose(image.voxels.ravel(), 5 * (y - y.min()) + x - x.min(), atol=1e-5)


@pytest.mark.parametrize(
    "name", ["a.nii.gz", "a.nii", "a.nrrd", "z.nrrd", "a.mha", "z.mha", "a.png", "a.tif", "a.jpg"]
)
@pytest.mark.parametrize("share", [0, 0.02, 0.7])
def test_a_truncated_file_gets_one_line_and_nothing_else(tmp_path, capfd, name, share):
    path = tmp_path / name
    sitk.WriteImage(sitk.GetImageFromArray(noise((60, 70))), path, useCompression=name[0] == "z")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}: is cut short") as refusal:
        read_image(path)
    assert "\n" not in str(refusal.value)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", "a.png"])
def test_damage_inside_compressed_data_is_noticed(tmp_path, name):
    sitk.WriteImage(sitk.GetImageFromArray(noise((60, 70))), tmp_path / name, useCompression=True)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[:2000] + b"damage" + data[2006:])
    with pytest.raises(InputError, match="corrupt"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.mha", "NDims = 3\nDimSize = 4000 4000 4000\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"),
        ("a.nrrd", "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4000 4000 4000\nencoding: gzip\n\n"),
    ],
)
def test_too_many_voxels_are_refused_from_the_header(tmp_path, name, header):
    (tmp_path / name).write_text(header)
    with pytest.raises(InputError, match="4000 × 4000 × 4000, is past the limit"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
def test_a_4d_file_asks_which_volume(tmp_path, ending):
    sitk.WriteImage(sitk.GetImageFromArray(ramp((2, 3, 4, 5)), isVector=False), tmp_path / f"a{ending}")
    with pytest.raises(InputError, match="4D, with 2 time points"):
        read_image(tmp_path / f"a{ending}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a{ending}", series=2).voxels, ramp((2, 3, 4, 5))[1])


@pytest.mark.parametrize(
    ("value", "cause"), [(1.5, "whole numbers"), (np.nan, "whole numbers"), (-1, "negative")]
)
def test_labels_are_whole_and_not_negative(tmp_path, value, cause):
    write_image(tmp_path / "a.nii", Image.from_array([[0.0, 2.0], [1.0, 300.0]]))
    assert read_labels(tmp_path / "a.nii").voxels.dtype == np.uint16
    write_image(tmp_path / "a.nii", Image.from_array([[0.0, 2.0], [1.0, value]]))
    with pytest.raises(InputError, match=cause):
        read_labels(tmp_path / "a.nii")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone.png: there is no such file"):
        read_image(tmp_path / "gone.png")


def test_stems_lose_only_a_known_ending():
    assert [stem_of(name) for name in ("a.b.NII.GZ", "1.2.840.7", "c.dcm")] == ["a.b", "1.2.840.7", "c"]


@pytest.mark.parametrize("ending", [".mhd", ".nhdr"])
def test_a_detached_header_brings_its_data(tmp_path, ending):
    sitk.WriteImage(sitk.GetImageFromArray(ramp((4, 5))), tmp_path / f"a{ending}")
    assert set(input_files(tmp_path / f"a{ending}")) == set(tmp_path.iterdir())


def test_a_png_loads_no_heavy_library(tmp_path):
    script = """
import sys
from medmrf import Image, read_image, write_image
write_image("a.png", Image.from_array([[1, 2], [3, 4]]))
read_image("a.png")
print({"SimpleITK", "pydicom", "nibabel", "scipy", "numba"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 5)])
def test_an_unknown_spacing_stays_unknown(tmp_path, ending, shape):
    write_image(tmp_path / f"a{ending}", Image.from_array(ramp(shape)))
    grid = read_grid(tmp_path / f"a{ending}")
    assert not grid.has_spacing and grid.matches(Grid.upright(shape))
