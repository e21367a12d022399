"""Time reading and writing images against SimpleITK, in CPU seconds on one thread."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from imagecodecs import jpeg2k_encode, jpeg8_encode
from pydicom import uid
from pydicom.encaps import encapsulate

from benchmarks.measuring import parser, print_table, timed
from medmrf.files.images.image_files import read_image, write_image
from medmrf.imaging.image import Image
from medmrf.runtime.threads import limit_threads
from tests.files.scans import write_radiograph, write_series

REPEATS = 5
ENCODERS = {
    uid.JPEGLosslessSV1: partial(jpeg8_encode, lossless=True, bitspersample=16),
    uid.JPEG2000Lossless: partial(jpeg2k_encode, codecformat="j2k", reversible=True),
}


def compared(task, ours, theirs):
    seconds = [timed(function, REPEATS, time.process_time)[1] for function in (ours, theirs)]
    return task, *seconds, seconds[1] / seconds[0]


def reading(task, path):
    def theirs():
        files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
        return sitk.GetArrayFromImage(sitk.ReadImage(files))

    return compared(f"read {task}", partial(read_image, path), theirs)


def writing(task, path, voxels):
    def theirs():
        image = sitk.GetImageFromArray(voxels.view(np.uint8) if voxels.dtype == bool else voxels)
        sitk.WriteImage(image, path.with_name(f"itk-{path.name}"), useCompression=True, compressionLevel=1)

    return compared(f"write {task}", partial(write_image, path, Image.from_array(voxels)), theirs)


def repeated(source, folder, count, syntax=None):
    """Write a series from one real slice, with its scanner's whole header."""
    dataset = pydicom.dcmread(source)
    if syntax:
        dataset.PixelData = encapsulate([bytes(ENCODERS[syntax](dataset.pixel_array))])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
        dataset.file_meta.TransferSyntaxUID = syntax
    folder.mkdir()
    for number in range(count):
        dataset.SOPInstanceUID, dataset.InstanceNumber = uid.generate_uid(), number + 1
        dataset.ImagePositionPatient[2] = dataset.SliceLocation = 2.5 * number
        dataset.save_as(folder / f"{number}.dcm")
    return folder


def rows(data, folder):
    random = np.random.default_rng(0)
    radiograph = random.integers(0, 4096, (3000, 3000), np.uint16)
    disc = np.hypot(*np.ogrid[-1500:1500, -1500:1500]) < 1000
    lung = data / "reg-lung" / "dirlab03" / "fixed.nii.gz"
    volume = read_image(lung).voxels
    count = f"{volume.size / 1e6:.1f} million voxels"
    yield reading("a 256² PNG", data / "chest-scr" / "images" / "JPCLN001.png")
    yield reading("a 3,000² DICOM", write_radiograph(folder / "dx", radiograph, PixelSpacing=[0.14, 0.14]))
    yield reading("90 DICOM slices of 512²", write_series(folder / "ct", [radiograph[:512, :512]] * 90))
    series = data / "formats-images" / "series"
    ct, mr = (min((series / name).iterdir()) for name in ("ct-gantry-tilt", "mr-oblique"))
    yield reading("300 slices of a Philips CT, 512²", repeated(ct, folder / "philips", 300))
    yield reading("200 slices of a Hitachi MR, 64²", repeated(mr, folder / "hitachi", 200))
    yield reading("30 CT slices as lossless JPEG", repeated(ct, folder / "jpeg", 30, uid.JPEGLosslessSV1))
    yield reading("10 CT slices as JPEG 2000", repeated(ct, folder / "j2k", 10, uid.JPEG2000Lossless))
    yield reading(f"a lung CT of {count} as .nii.gz", lung)
    yield writing("a 3,000² mask as PNG", folder / "mask.png", disc)
    yield writing("a 3,000² mask as .nii.gz", folder / "mask.nii.gz", disc)
    yield writing(
        f"{count} of float32 as .nii.gz", folder / "a.nii.gz", random.random(volume.shape, np.float32)
    )


def main():
    data = parser(__doc__).parse_args().data
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    with tempfile.TemporaryDirectory() as folder, limit_threads(1):
        print_table(["task", "medmrf, s", "SimpleITK, s", "times faster"], list(rows(data, Path(folder))))


if __name__ == "__main__":
    main()
