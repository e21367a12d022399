"""Images and label maps, to and from any supported format.

Each format's module is imported on first use, as its library takes longer to load than a picture to read.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from medmrf.files.atomic import replacing_file
from medmrf.files.images.placement import Placement, Stored
from medmrf.files.reading import reading
from medmrf.imaging.image import Grid, Image, LabelMap
from medmrf.runtime.errors import InputError

Format = Literal["picture", "NIfTI", "NRRD", "MetaImage", "DICOM"]
ENDINGS: dict[str, Format] = {
    **dict.fromkeys((".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".gif"), "picture"),
    **dict.fromkeys((".nii.gz", ".nii"), "NIfTI"),
    **dict.fromkeys((".seg.nrrd", ".nrrd", ".nhdr"), "NRRD"),
    **dict.fromkeys((".mha", ".mhd"), "MetaImage"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "DICOM"),
}
WRITTEN_ENDINGS = (".nii.gz", ".nii", ".nrrd", ".mha", ".png", ".tif", ".tiff")


def format_of(path: str | Path) -> Format:
    """Tell the format by the name's ending. A folder, and a file with any other ending, is DICOM."""
    return ENDINGS.get(_ending(Path(path)), "DICOM")


def is_picture(path: str | Path) -> bool:
    return format_of(path) == "picture"


def output_suffix(path: str | Path, ndim: int = 2) -> str:
    """Return the ending for masks and other results that lie on the grid of this input."""
    return ".png" if is_picture(path) and ndim == 2 else ".nii.gz"


def stem_of(path: str | Path) -> str:
    """Return the name without its format's ending. The dots of a DICOM UID stay."""
    path = Path(path)
    name = path.resolve().name if path.name in ("", "..") else path.name
    return name[: len(name) - len(_ending(path))]


def read_image(
    path: str | Path, *, series: str | int | None = None, spacing_mm: float | Sequence[float] | None = None
) -> Image:
    """Read a 2D or 3D image as grey values in their stored type.

    `series` chooses among the series of a DICOM folder, or among the volumes of a 4D file, counted from 1.
    `spacing_mm`, one number or one for each of x, y[, z], serves a file that states no spacing.
    """
    path = Path(path)
    voxels, placement = read_stored(path, series=series)
    with reading(path, "an image"):
        if spacing_mm is not None:
            placement = placement.with_spacing(np.ravel(spacing_mm).tolist())
        return _image(Stored(voxels, placement), series)


def read_labels(path: str | Path) -> LabelMap:
    """Read a label map: whole numbers from 0 up, in the narrowest type. A palette gives its indices."""
    path = Path(path)
    stored = read_stored(path, as_labels=True)
    with reading(path, "a label map"):
        image = _image(stored, None)
        values = image.voxels
        if values.dtype.kind == "f":
            # Scaled integers and float32 arithmetic leave whole numbers off by less than this.
            fractional = ~(np.abs(values - np.rint(values)) < 1e-3)
            if fractional.any():
                raise InputError(
                    f"a label map must hold whole numbers, but this one has {values[fractional][0]:g}; "
                    "resample labels by nearest neighbour"
                )
            values = np.rint(values)
        if values.min() < 0:
            raise InputError(f"a label map must not be negative, but this one has {values.min():g}")
        return LabelMap(values.astype(np.min_scalar_type(int(values.max())), copy=False), image.grid)


def read_grid(path: str | Path, *, series: str | int | None = None) -> Grid:
    """Return the grid that `read_image` would, from the headers alone."""
    path, kind = Path(path), format_of(path)
    with reading(path, "a picture" if kind == "picture" else kind):
        if kind == "picture":
            from medmrf.files.images.pictures import read_picture_placement

            return read_picture_placement(path).grid()
        if kind == "NIfTI":
            from medmrf.files.images.nifti import read_nifti_placement

            return read_nifti_placement(path).grid()
        if kind == "DICOM":
            from medmrf.files.images.dicom.series import read_dicom_placement

            return read_dicom_placement(path, series).grid()
        from medmrf.files.images.itk import read_itk_placement

        return read_itk_placement(path).grid()


def read_stored(path: Path, *, series: str | int | None = None, as_labels: bool = False) -> Stored:
    """Read all that a file holds, with any axes of time or channels."""
    kind = format_of(path)
    with reading(path, "a picture" if kind == "picture" else kind):
        if kind == "picture":
            from medmrf.files.images.pictures import read_picture

            return read_picture(path, as_labels)
        if kind == "NIfTI":
            from medmrf.files.images.nifti import read_nifti

            return read_nifti(path)
        if kind == "DICOM":
            from medmrf.files.images.dicom.series import read_dicom

            return read_dicom(path, series, as_labels)
        from medmrf.files.images.itk import read_itk

        return read_itk(path, as_labels)


def write_image(path: str | Path, image: Image) -> None:
    """Write atomically, in the format that the ending names. A mask is white in a picture, else 1."""
    path = Path(path)
    if not path.name.lower().endswith(WRITTEN_ENDINGS):
        raise InputError(f"{path}: an image's name must end in one of {', '.join(WRITTEN_ENDINGS)}")
    kind, placement = format_of(path), Placement.of(image.grid)
    voxels = image.voxels.reshape(placement.shape)
    # Viewers open neither bits, half floats nor 64-bit integers.
    if voxels.dtype in (np.bool_, np.float16):
        voxels = voxels.view(np.uint8) if voxels.dtype == bool else voxels.astype(np.float32)
    elif voxels.dtype == np.int64 and -(2**31) <= voxels.min() <= voxels.max() < 2**31:
        voxels = voxels.astype(np.int32)
    with replacing_file(path) as partial:
        if kind == "picture":
            from medmrf.files.images.pictures import unfit_for_picture, write_picture

            if cause := unfit_for_picture(path, image.voxels):
                raise InputError(f"{path}: {cause}; use .nii.gz")
            write_picture(partial, image.voxels)
        elif kind == "NIfTI":
            from medmrf.files.images.nifti import write_nifti

            write_nifti(partial, voxels, placement)
        else:
            from medmrf.files.images.itk import write_itk

            write_itk(partial, voxels, placement)


def _ending(path: Path) -> str:
    ending = next((ending for ending in ENDINGS if path.name.lower().endswith(ending)), "")
    return "" if path.is_dir() else ending


def _image(stored: Stored, volume: str | int | None) -> Image:
    grid = stored.placement.grid()
    count = stored.voxels.size // math.prod(grid.shape)
    volumes = stored.voxels.reshape(count, *grid.shape)
    if count > 1:
        if not str(volume).isdecimal() or not 1 <= int(str(volume)) <= count:
            raise InputError(
                f"it is 4D, with {count} time points or channels; "
                f"choose one with --series or a series column, from 1 to {count}"
            )
        volumes = volumes[[int(str(volume)) - 1]]
    # Numba takes neither half floats nor a foreign byte order.
    usable = np.float32 if volumes.dtype == np.float16 else volumes.dtype.newbyteorder("=")
    return Image(np.ascontiguousarray(volumes[0], usable), grid)
