"""elastix, ANTs and greedy, each at its defaults, on files.

`python -m benchmarks.registration_peers register PEER FIXED MOVING FIELD [MASK]` writes the composed
field, and prints the wall and CPU seconds of the registration alone, without imports or files.
`python -m benchmarks.registration_peers apply elastix|ants FIXED MOVING FIELD WARPED` warps by a field.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def register_with_elastix(fixed, moving, field, mask=None):
    import itk

    images = [itk.imread(path, itk.F) for path in (fixed, moving)]
    parameters = itk.ParameterObject.New()
    for name in "affine", "bspline":
        parameters.AddParameterMap(parameters.GetDefaultParameterMap(name))
    parameters.SetParameter("ErodeMask", "false")
    method = itk.ElastixRegistrationMethod.New(*images, parameter_object=parameters, log_to_console=False)
    if mask:
        method.SetFixedMask(itk.imread(mask, itk.UC))
    began = clocks()
    method.UpdateLargestPossibleRegion()
    seconds = clocks() - began
    with tempfile.TemporaryDirectory() as folder:
        found = method.GetTransformParameterObject()
        itk.imwrite(itk.transformix_deformation_field(images[1], found, output_directory=folder), field)
    return seconds


def register_with_ants(fixed, moving, field):
    import ants

    images = [ants.image_read(path) for path in (fixed, moving)]
    with tempfile.TemporaryDirectory() as folder:
        began = clocks()
        found = ants.registration(*images, type_of_transform="SyN", outprefix=f"{folder}/")
        seconds = clocks() - began
        composed = ants.apply_transforms(*images, found["fwdtransforms"], compose=f"{folder}/whole")
        import SimpleITK as sitk

        sitk.WriteImage(sitk.ReadImage(composed), field)
    return seconds


def register_with_greedy(fixed, moving, field):
    """Its quick-start recipe. The seconds include its reading of the files."""
    import SimpleITK as sitk
    from picsl_greedy import Greedy2D, Greedy3D

    greedy = (Greedy3D if sitk.ReadImage(fixed).GetDimension() == 3 else Greedy2D)()
    radius = "x".join("2" * sitk.ReadImage(fixed).GetDimension())
    with tempfile.TemporaryDirectory() as folder:
        shared = f"-V 0 -i {fixed} {moving} -m NCC {radius} -n 100x50x10"
        began = clocks()
        greedy.execute(f"{shared} -a -dof 12 -ia-image-centers -o {folder}/affine.mat")
        greedy.execute(f"{shared} -it {folder}/affine.mat -o {folder}/warp.nii")
        seconds = clocks() - began
        greedy.execute(f"-V 0 -rf {fixed} -r {folder}/warp.nii {folder}/affine.mat -rc {folder}/whole.nii")
        sitk.WriteImage(sitk.ReadImage(f"{folder}/whole.nii"), field)
    return seconds


def apply_with_elastix(fixed, moving, field, warped):
    import itk

    reference = itk.imread(fixed, itk.F)
    ndim = reference.GetImageDimension()
    settings = {
        "Transform": ["DeformationFieldTransform"],
        "DeformationFieldFileName": [field],
        "DeformationFieldInterpolationOrder": [1],
        "NumberOfParameters": [0],
        "FixedImageDimension": [ndim],
        "MovingImageDimension": [ndim],
        "Size": itk.size(reference),
        "Index": [0] * ndim,
        "Spacing": reference.GetSpacing(),
        "Origin": reference.GetOrigin(),
        "Direction": itk.array_from_matrix(reference.GetDirection()).T.ravel(),
        "UseDirectionCosines": ["true"],
        "ResampleInterpolator": ["FinalLinearInterpolator"],
        "Resampler": ["DefaultResampler"],
        "DefaultPixelValue": [0],
        "ResultImagePixelType": ["float"],
    }
    parameters = itk.ParameterObject.New()
    parameters.AddParameterMap({name: [str(value) for value in values] for name, values in settings.items()})
    itk.imwrite(itk.transformix_filter(itk.imread(moving, itk.F), parameters), warped)


def apply_with_ants(fixed, moving, field, warped):
    import ants

    ants.image_write(ants.apply_transforms(ants.image_read(fixed), ants.image_read(moving), [field]), warped)


if __name__ == "__main__":
    task, peer, *paths = sys.argv[1:]
    seconds = globals()[f"{task}_with_{peer}"](*(str(Path(path)) for path in paths))
    print(*([] if seconds is None else seconds))
