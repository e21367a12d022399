import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from medmrf.files.images.folders import input_files
from medmrf.files.images.formats import nifti
from medmrf.files.images.image_files import read_image, write_image
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import limit_threads
from tests.files.scans import oblique_grid, ramp, write_dataset

SHAPE = (3, 4, 5)


def as_nibabel(grid):
    return np.diag([-1, -1, 1, 1]) @ grid.affine[:, [2, 1, 0, 3]]


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("sform_code", "seed"), [(0, 0), (0, 1), (1, 2)])
def test_reading_agrees_with_nibabel(tmp_path, kind, order, sform_code, seed):
    affine = as_nibabel(oblique_grid(SHAPE, seed))
    written = kind(ramp(SHAPE, float).T / 7 - 3, None, kind.header_class(endianness=order), dtype=np.int16)
    written.set_qform(affine, 1)
    written.set_sform(affine, sform_code)
    written.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note"))
    written.to_filename(tmp_path / "a.nii.gz")
    ours, theirs = read_image(tmp_path / "a.nii.gz"), nibabel.load(tmp_path / "a.nii.gz")
    np.testing.assert_allclose(ours.voxels.T, theirs.get_fdata(), atol=1e-5)
    np.testing.assert_allclose(as_nibabel(ours.grid), theirs.affine, atol=1e-5)


@given(st.integers(0, 23), st.booleans(), st.booleans())
def test_both_written_forms_agree_with_nibabel(tmp_path, turn, flipped, oblique):
    square = np.eye(4)
    square[:3, :3] = Rotation.create_group("O")[turn].as_matrix() * (-2 if flipped else 2, 1, 3)
    grid = oblique_grid(SHAPE, turn) if oblique else Grid(SHAPE, square)
    write_image(tmp_path / "a.nii.gz", Image(ramp(SHAPE, np.float32), grid))
    theirs = nibabel.load(tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(theirs.dataobj, ramp(SHAPE).T)
    np.testing.assert_allclose(theirs.get_sform(), as_nibabel(grid), atol=1e-5)
    np.testing.assert_allclose(theirs.get_qform(), as_nibabel(grid), atol=1e-4)


@pytest.mark.parametrize("code", [2, 4])
def test_the_sform_wins_and_the_output_overlays_in_both_libraries(tmp_path, code):
    grid = oblique_grid(SHAPE)
    written = nibabel.Nifti1Image(ramp(SHAPE).T, None)
    written.set_qform(as_nibabel(oblique_grid(SHAPE, 2)), 1)
    written.set_sform(as_nibabel(grid), code)
    paths = tmp_path / "a.nii", tmp_path / "mask.nii.gz"
    written.to_filename(paths[0])
    image = read_image(paths[0])
    assert image.grid.matches(grid)
    write_image(paths[1], Image(image.voxels > 9, image.grid))
    np.testing.assert_array_equal(*(nibabel.load(path).affine for path in paths))
    assert sitk.ReadImage(paths[0]).IsSameImageGeometryAs(sitk.ReadImage(paths[1]))


@pytest.mark.parametrize("shear", [1e-4, 0.3])
def test_a_sheared_file_opens_and_ours_opens_in_itk(tmp_path, shear):
    affine = Grid.upright(SHAPE, 1.0).affine
    affine[1, 0] = shear
    nibabel.Nifti1Image(ramp(SHAPE).T, as_nibabel(Grid(SHAPE, affine))).to_filename(tmp_path / "a.nii")
    np.testing.assert_allclose(read_image(tmp_path / "a.nii").grid.affine, affine, atol=1e-7)
    write_image(tmp_path / "b.nii", Image(ramp(SHAPE), Grid(SHAPE, affine)))
    assert sitk.ReadImage(tmp_path / "b.nii").GetSize() == SHAPE[::-1]


def test_microns_become_millimetres_and_a_fourth_axis_of_one_is_dropped(tmp_path):
    written = nibabel.Nifti1Image(ramp((1, *SHAPE)).T, np.diag([100, 200, 300, 1]))
    written.header.set_xyzt_units("micron", "sec")
    written.to_filename(tmp_path / "a.nii")
    np.testing.assert_allclose(read_image(tmp_path / "a.nii").grid.spacing, [0.3, 0.2, 0.1])


def test_too_many_voxels_are_refused_from_the_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((4000, 4000, 4000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock)
    with pytest.raises(InputError, match="past the limit"):
        read_image(tmp_path / "a.nii")


def test_written_bytes_hold_no_name_or_time(tmp_path):
    for name in "a.nii.gz", "b.nii.gz":
        write_image(tmp_path / name, Image.from_array(ramp(SHAPE)))
    assert (tmp_path / "a.nii.gz").read_bytes() == (tmp_path / "b.nii.gz").read_bytes()
    assert (tmp_path / "a.nii.gz").read_bytes()[4:8] == bytes(4)


def write_with(path, **fields):
    nibabel.Nifti1Image(ramp(SHAPE).T, None).to_filename(path)
    header = nibabel.Nifti1Header(path.read_bytes()[:348])
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + path.read_bytes()[348:])
    return path


@pytest.mark.parametrize(
    ("slope", "intercept", "factor"),
    [(np.inf, 5, 1), (-np.inf, 5, 1), (np.nan, 5, 1), (0, 5, 1), (2, np.nan, 2)],
)
def test_a_scale_that_is_not_finite_is_no_scale(tmp_path, slope, intercept, factor):
    path = write_with(tmp_path / "a.nii", scl_slope=slope, scl_inter=intercept)
    np.testing.assert_array_equal(read_image(path).voxels, factor * ramp(SHAPE))


@pytest.mark.parametrize(
    ("fields", "has_spacing"),
    [({}, False), ({"pixdim": 0, "xyzt_units": 2}, False), ({"xyzt_units": 2}, True), ({"pixdim": 2}, True)],
)
def test_a_blank_header_has_no_spacing(tmp_path, fields, has_spacing):
    path = write_with(tmp_path / "a.nii", **fields)
    assert read_image(path).grid.has_spacing == has_spacing
    given = read_image(path, spacing_mm=7)
    write_image(tmp_path / "b.nii", given)
    assert read_image(tmp_path / "b.nii").grid.matches(given.grid)
    assert (given.grid.spacing[0] == 7) != has_spacing


@pytest.mark.parametrize(
    "kind", [nibabel.AnalyzeImage, nibabel.Spm2AnalyzeImage, nibabel.Nifti1Pair, nibabel.Nifti2Pair]
)
@pytest.mark.parametrize("zipped", ["", ".gz"])
def test_a_pair_of_files_opens_by_either_name_as_in_nibabel(tmp_path, kind, zipped):
    names = [tmp_path / f"a{ending}{zipped}" for ending in (".hdr", ".img")]
    kind(ramp(SHAPE, np.int16).T, as_nibabel(oblique_grid(SHAPE))).to_filename(names[0])
    for name in names:
        image = read_image(name)
        np.testing.assert_array_equal(image.voxels, ramp(SHAPE))
        np.testing.assert_allclose(as_nibabel(image.grid), nibabel.load(name).affine, atol=1e-4)
        assert set(input_files(name)) == set(tmp_path.iterdir())


def test_analyze_states_its_unit_and_orientation(tmp_path):
    written = nibabel.AnalyzeImage(ramp(SHAPE, np.int16).T, np.diag([-1, 2, 3, 1]))
    written.header["vox_units"], written.header["orient"] = b"um", b"\1"
    written.to_filename(tmp_path / "a.hdr")
    steps = np.diag([-1, -1, 1]) @ as_nibabel(read_image(tmp_path / "a.hdr").grid)[:3, :3]
    np.testing.assert_allclose(1000 * steps, [[1, 0, 0], [0, 0, -3], [0, 2, 0]])


def test_an_img_file_with_no_header_is_dicom(tmp_path):
    assert read_image(write_dataset(tmp_path / "a.img", ramp((4, 5)))).ndim == 2


def test_a_large_file_is_packed_alike_on_any_number_of_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(nifti, "THREADED_BYTES", 2**20)
    voxels = np.random.default_rng(0).integers(0, 9, (40, 200, 200), np.int16)
    paths = [tmp_path / f"{threads}.nii.gz" for threads in (1, 3)]
    for threads, path in zip((1, 3), paths, strict=True):
        with limit_threads(threads):
            write_image(path, Image.from_array(voxels))
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(paths[0])), voxels)
    assert np.array_equal(read_image(paths[0]).voxels, voxels)
