"""Other programs' transforms, with SimpleITK as the judge. `benchmarks/warping.py` asks ANTs and elastix."""

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

from medmrf.batch.warping.warp import warp_file
from medmrf.files.images.image_files import read_image
from medmrf.files.stored.chains import read_chain
from medmrf.runtime.errors import InputError

POINTS = np.random.default_rng(0).uniform(8, 22, (20, 3))
TURN = sitk.Euler3DTransform((10, 20, 15), 0.05, -0.1, 0.15, (1, -2, 0.5))
TILT = (0.96, -0.28, 0, 0.28, 0.96, 0, 0, 0, 1)


def spline():
    bend = sitk.BSplineTransform(3)
    bend.SetFixedParameters([6, 5, 7, -22, -42, -25, 18, 26, 14, *TILT])
    bend.SetParameters(np.random.default_rng(1).normal(0, 1.5, 3 * 6 * 5 * 7).tolist())
    return bend


def field():
    return sitk.TransformToDisplacementField(
        spline(), sitk.sitkVectorFloat64, (22, 24, 20), (0, -10, 0), (2, 2, 2), TILT
    )


def assert_agrees(paths, theirs, tolerance=1e-4):
    step = read_chain(paths, True).between(None, None)
    expected = np.array(list(map(theirs.TransformPoint, POINTS.tolist())))
    np.testing.assert_allclose(step.backwards(POINTS), expected, atol=tolerance)
    np.testing.assert_allclose(step.forwards(expected), POINTS, atol=max(tolerance, 1e-3))


@pytest.mark.parametrize("ending", [".tfm", ".txt", ".mat", ".h5"])
def test_linear_transforms(tmp_path, ending):
    sitk.WriteTransform(TURN, tmp_path / f"turn{ending}")
    assert_agrees([tmp_path / f"turn{ending}"], TURN)
    assert_agrees([f"inverse:{tmp_path}/turn{ending}"], TURN.GetInverse())


def test_ants_stages_in_either_order_and_as_one_composite(tmp_path):
    sitk.WriteTransform(TURN, affine := tmp_path / "x0GenericAffine.mat")
    sitk.WriteImage(field(), warp := tmp_path / "x1Warp.nii.gz")
    both = sitk.CompositeTransform([TURN, sitk.DisplacementFieldTransform(field())])
    sitk.WriteTransform(both, tmp_path / "Composite.h5")
    for paths in [affine, warp], [warp, affine], [tmp_path / "Composite.h5"]:
        assert_agrees(paths, both)
        assert read_chain(paths, True).target_grid.shape == (20, 24, 22)


def test_elastix_stages(tmp_path):
    def write(number, kind, transform, **entries):
        entries |= {"FixedImageDimension": [3], "TransformParameters": transform.GetParameters()}
        entries |= {"Size": [4, 5, 6], "Origin": [1, 2, 3], "Spacing": [1, 1, 2], "Transform": [f'"{kind}"']}
        lines = [f"({name} {' '.join(map(str, values))}) // remark" for name, values in entries.items()]
        (path := tmp_path / f"TransformParameters.{number}.txt").write_text("\n".join(lines))
        return path

    write(0, "EulerTransform", TURN, CenterOfRotationPoint=TURN.GetCenter())
    size, origin, spacing, *direction = np.reshape(spline().GetFixedParameters(), (6, 3))
    grid = {"GridSize": size, "GridOrigin": origin, "GridSpacing": spacing}
    earlier = {"InitialTransformParametersFileName": ['"C:\\old (2)\\TransformParameters.0.txt"']}
    last = write(1, "BSplineTransform", spline(), **grid, **earlier, GridDirection=np.ravel(direction, "F"))
    assert_agrees([last], sitk.CompositeTransform([spline(), TURN]), 0.01)
    assert len(read_chain([last], True).files) == 2 and read_chain([last], True).target_grid.shape == (
        6,
        5,
        4,
    )
    with pytest.raises(InputError, match="cannot apply elastix's SplineKernelTransform"):
        read_chain([write(2, "SplineKernelTransform", TURN)], True)


def test_a_picture_with_a_dpi_moves_as_in_itk(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (30, 40), np.uint8)
    PIL.Image.fromarray(pixels).save(picture := tmp_path / "a.tif", dpi=(254, 127))
    sitk.WriteTransform(shift := sitk.TranslationTransform(2, (2.3, 1.4)), tmp_path / "shift.tfm")
    with pytest.raises(InputError, match="--reference"):
        warp_file(picture, tmp_path / "shift.tfm", "fixed", tmp_path / "b.png")
    out = warp_file(picture, tmp_path / "shift.tfm", "fixed", tmp_path / "b.png", reference=picture, fill=0)
    expected = sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(picture), shift))
    np.testing.assert_allclose(read_image(out).voxels, expected, atol=1)


def test_points_need_their_image_only_if_they_count_voxels(tmp_path):
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), shift := tmp_path / "shift.tfm")
    (points := tmp_path / "p.csv").write_text("name,x_mm,y_mm,z_mm\napex,-10,20,30\n")
    assert (
        warp_file(points, shift, "moving", tmp_path / "q.csv").read_text()
        == "name,x_mm,y_mm,z_mm\napex,-9.0,22.0,33.0\n"
    )
    points.write_text("x,y,z\n1,1,1\n")
    with pytest.raises(InputError, match="--drawn-on"):
        warp_file(points, shift, "moving", tmp_path / "q.csv")
    (image := sitk.Image([4, 4, 4], sitk.sitkUInt8)).SetSpacing([2, 2, 2])
    sitk.WriteImage(image, tmp_path / "a.mha")
    out = warp_file(points, shift, "moving", tmp_path / "q.csv", drawn_on=tmp_path / "a.mha")
    assert out.read_text().split()[1] == "3.0,4.0,5.0"
    with pytest.raises(InputError, match="no displacement field"):
        read_chain([tmp_path / "a.mha"], True)
