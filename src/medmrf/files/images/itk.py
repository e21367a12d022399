"""NRRD and MetaImage through SimpleITK."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from medmrf.files.images.placement import Placement, Stored, grey_of
from medmrf.files.limits import check_voxel_count
from medmrf.runtime.arrays import Array

STANDARD_ERROR = 2
_standard_error_lock = threading.Lock()


def read_itk(path: Path, as_labels: bool = False) -> Stored:
    """Read an image. RGB becomes grey, unless the channels are layers of labels."""
    reader = _reader(path)
    channels = reader.GetNumberOfComponents()
    with complaints() as said:
        image = reader.Execute()
    # MetaImage reports broken compressed data only in words.
    if any("fail" in line.lower() or "not read" in line for line in said):
        raise EOFError(said[0])
    voxels = sitk.GetArrayFromImage(image)
    if channels > 1:
        is_colour = channels in (3, 4) and voxels.dtype == np.uint8 and not as_labels
        voxels = grey_of(voxels) if is_colour else np.moveaxis(voxels, -1, 0)
    return Stored(voxels, _placement(reader))


def read_itk_placement(path: Path) -> Placement:
    return _placement(_reader(path))


def read_header_fields(path: Path) -> dict[str, str]:
    reader = _reader(path)
    return {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}


def write_itk(path: Path, voxels: Array, placement: Placement) -> None:
    if placement.grid().plane is not None and voxels.ndim == 2:
        voxels = voxels[None]
    steps = placement.steps[: voxels.ndim, : voxels.ndim]
    spacing = np.linalg.norm(steps, axis=0)
    image = sitk.GetImageFromArray(voxels, isVector=False)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    image.SetOrigin(placement.affine[: voxels.ndim, 3].tolist())
    try:
        with complaints():
            sitk.WriteImage(image, str(path))
    except RuntimeError as error:
        raise OSError(str(error).strip().splitlines()[-1]) from error
    # ITK does not always notice a full disk.
    if path.stat().st_size < voxels.nbytes:
        raise OSError("the disk is full")


@contextmanager
def complaints() -> Iterator[list[str]]:
    """Collect the lines that ITK's C++ libraries print, so that users get one message instead of many."""
    lines: list[str] = []
    with _standard_error_lock, tempfile.TemporaryFile() as sink:
        saved = os.dup(STANDARD_ERROR)
        os.dup2(sink.fileno(), STANDARD_ERROR)
        try:
            yield lines
        finally:
            os.dup2(saved, STANDARD_ERROR)
            os.close(saved)
        sink.seek(0)
        lines += sink.read().decode(errors="replace").splitlines()


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO" if path.suffix.lower() in (".mha", ".mhd") else "NrrdImageIO")
    reader.SetFileName(str(path))
    with complaints():
        reader.ReadImageInformation()
    size, channels = reader.GetSize(), reader.GetNumberOfComponents()
    check_voxel_count(path, (*size, channels) if channels > 1 else size)
    return reader


def _placement(reader: sitk.ImageFileReader) -> Placement:
    size = reader.GetSize()
    steps = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
    return Placement.from_steps(size[:3][::-1], steps[:3, :3], np.array(reader.GetOrigin()[:3]))
