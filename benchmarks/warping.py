"""`warp` against the programs whose transforms it reads: how closely it agrees, and how long it takes."""

import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import binary_erosion

from benchmarks.measuring import print_table, run_parts, timed
from medmrf.batch.warping.warp import warp_file
from medmrf.files.images.image_files import read_image, write_image
from medmrf.imaging.image import Grid, Image
from medmrf.registration.phantoms import deformed_pair
from medmrf.shapes.phantoms import chest_phantom, heart_phantom

ITK_INTERPOLATORS = {
    "nearest": sitk.sitkNearestNeighbor,
    "linear": sitk.sitkLinear,
    "cubic": sitk.sitkBSpline,
    "label": sitk.sitkLabelLinear,
}


def write_pair(folder, ndim):
    """A bent phantom and its original, both lying obliquely."""
    image = chest_phantom(0, 128).image if ndim == 2 else heart_phantom(0).image
    turn = np.eye(ndim + 1)
    turn[:2, :2], turn[:-1, -1] = [[0.96, -0.28], [0.28, 0.96]], 30
    pair, paths = deformed_pair(image), [folder / "fixed.nii.gz", folder / "moving.nii.gz"]
    for path, each in zip(paths, pair[:2], strict=True):
        write_image(
            path, Image(each.voxels.astype(np.float32), Grid(each.grid.shape, turn @ each.grid.affine))
        )
    return paths


def difference(ours, theirs):
    """Return the 99th percentile of the difference where both reach, as a share of the image's range."""
    ours = read_image(ours).voxels
    # Programs differ in the last half voxel at an image's edge.
    inside = binary_erosion((ours != 0) & (theirs != 0))
    return float(np.quantile(np.abs(ours - theirs)[inside], 0.99) / np.ptp(theirs))


def ants_agreement(_):
    import ants

    rows = []
    for ndim in 2, 3:
        with tempfile.TemporaryDirectory() as scratch:
            paths, out = write_pair(Path(scratch), ndim), Path(scratch, "warped.nii")
            fixed, moving = (ants.image_read(str(path)) for path in paths)
            found = ants.registration(
                fixed, moving, "SyN", outprefix=f"{scratch}/x", aff_iterations=(20, 10, 0, 0)
            )
            for to, source, grid, key in ("fixed", 1, 0, "warpedmovout"), ("moving", 0, 1, "warpedfixout"):
                warp_file(paths[source], found["fwdtransforms"], to, out, reference=paths[grid], fill=0)
                rows.append([f"SyN, {ndim}D, to {to}", difference(out, found[key].numpy().T)])
    print_table(["transform", "difference"], rows)


def elastix_agreement(_):
    import itk

    rows = []
    for ndim in 2, 3:
        for stages in ("translation", "rigid", "affine"), ("rigid", "bspline"):
            with tempfile.TemporaryDirectory() as scratch:
                paths, parameters = write_pair(Path(scratch), ndim), itk.ParameterObject.New()
                for stage in stages:
                    entries = parameters.GetDefaultParameterMap(stage, 1, 20.0)
                    entries["MaximumNumberOfIterations"], entries["FinalBSplineInterpolationOrder"] = (
                        ["40"],
                        ["1"],
                    )
                    parameters.AddParameterMap(entries)
                images = [itk.imread(path, itk.F) for path in paths]
                theirs, _ = itk.elastix_registration_method(
                    *images, parameter_object=parameters, output_directory=scratch
                )
                last = Path(scratch, f"TransformParameters.{len(stages) - 1}.txt")
                out = warp_file(paths[1], last, "fixed", Path(scratch, "warped.nii"), fill=0)
                rows.append([f"{', '.join(stages)}, {ndim}D", difference(out, np.asarray(theirs))])
    print_table(["transform", "difference"], rows)


def speed(options):
    """From files to a file, in CPU seconds, through two registrations of brains."""
    from medmrf.batch.registering import register_files

    scans = [options.data / f"reg-brain/s{number}_t1.nii.gz" for number in (1, 2, 3)]
    with tempfile.TemporaryDirectory() as scratch:
        folders, out, rows = [Path(scratch, name) for name in "ab"], Path(scratch, "warped.nii.gz"), []
        for folder, moving, fixed in zip(folders, scans, scans[1:], strict=False):
            register_files(fixed, moving, folder)
        for name, interpolator in ITK_INTERPOLATORS.items():
            is_labels = name in ("nearest", "label")
            source = scans[0].with_name("s1_labels.nii.gz") if is_labels else scans[0]

            def by_itk(source=source, interpolator=interpolator, is_labels=is_labels):
                fields = (sitk.ReadImage(folder / "field.nrrd", sitk.sitkVectorFloat64) for folder in folders)
                both = sitk.CompositeTransform(list(map(sitk.DisplacementFieldTransform, fields)))
                image = sitk.ReadImage(source, sitk.sitkUnknown if is_labels else sitk.sitkFloat32)
                warped = sitk.Resample(image, sitk.ReadImage(scans[2]), both, interpolator)
                sitk.WriteImage(warped, out.with_name("itk.nii.gz"))

            def by_us(source=source, name=name):
                warp_file(source, folders, "fixed", out, interpolation=name)

            ours, theirs = (timed(function, 3, time.process_time)[1] for function in (by_us, by_itk))
            rows.append([name, ours, theirs, theirs / ours])
    print_table(["interpolation", "medmrf, CPU s", "SimpleITK, CPU s", "ratio"], rows)


if __name__ == "__main__":
    run_parts(__doc__, [ants_agreement, elastix_agreement, speed])
