"""ITK must apply a stored field and affine to the same place as we do, however it reads the two images."""

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from pydicom import dcmread
from pydicom.data import get_testdata_file

from medmrf.files.images.image_files import read_grid
from medmrf.files.stored.transforms import load_transform, read_start, save_transform
from medmrf.imaging.image import apply_affine
from medmrf.registration.transform import Transform

ORIENTATIONS = {
    "axial": [1, 0, 0, 0, 1, 0],
    "sagittal": [0, 1, 0, 0, 0, -1],
    "oblique": [0.6, 0.8, 0, 0, 0, 1],
}


def write_one(folder, kind, number):
    if kind in ("png", "jpg", "tif", "bmp"):
        PIL.Image.new("L", (40, 30)).save(path := folder / f"{number}.{kind}", dpi=(300 / number, 150))
    elif kind in ("nii.gz", "mha"):
        volume = sitk.Image([40, 1, 30], sitk.sitkUInt8)
        volume.SetOrigin([3, 20 * number, 5])
        sitk.WriteImage(volume, path := folder / f"{number}.{kind}")
    else:
        source = dcmread(get_testdata_file("CT_small.dcm", download=False))
        if kind == "radiograph":
            del source.ImagePositionPatient, source.ImageOrientationPatient
        else:
            source.ImageOrientationPatient, source.ImagePositionPatient = (
                ORIENTATIONS[kind],
                [9 * number, 4, -7],
            )
        source.save_as(path := folder / f"{number}.dcm")
    return path


def in_itk(path, indices):
    image = sitk.ReadImage(path)
    flat = [image.GetSize().index(1)] if image.GetDimension() == 3 else []
    return [
        image.TransformContinuousIndexToPhysicalPoint(np.insert(i[::-1], flat, 0).tolist()) for i in indices
    ]


@pytest.mark.parametrize("kind", ["png", "jpg", "tif", "bmp", "nii.gz", "mha", "radiograph", *ORIENTATIONS])
def test_itk_agrees(tmp_path, kind):
    paths = [write_one(tmp_path, kind, number) for number in (1, 2)]
    fixed, moving = map(read_grid, paths)
    affine = moving.affine @ [[0.9, 0.1, 2], [-0.1, 1, -1], [0, 0, 1]] @ np.linalg.inv(fixed.affine)
    world = fixed.to_world(np.moveaxis(np.indices(fixed.shape), 0, -1))
    field = (apply_affine(affine, world) - world + np.sin(world / 9)).astype(np.float32)
    transform = Transform(fixed, moving, affine, fixed, field)
    save_transform(transform, tmp_path / "first")
    save_transform(loaded := load_transform(tmp_path / "first"), tmp_path / "out")
    np.testing.assert_allclose(loaded.field, field, atol=1e-4)

    indices = np.array([[3.0, 7], [20.5, 31.25]])
    points = fixed.to_world(indices)
    by_field = sitk.DisplacementFieldTransform(
        sitk.ReadImage(tmp_path / "out/field.nrrd", sitk.sitkVectorFloat64)
    )
    by_affine = sitk.ReadTransform(tmp_path / "out/affine.tfm")
    for theirs, ours in (by_field, transform.to_moving(points)), (by_affine, apply_affine(affine, points)):
        carried = list(map(theirs.TransformPoint, in_itk(paths[0], indices)))
        np.testing.assert_allclose(carried, in_itk(paths[1], moving.to_index(ours)), atol=1e-3)
    np.testing.assert_allclose(read_start(tmp_path / "out/affine.tfm", (fixed, moving)), affine, atol=1e-6)
