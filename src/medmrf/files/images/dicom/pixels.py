"""A DICOM file's pixels as grey values: decoded, bright for dense, and rescaled."""

import tempfile
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

from medmrf.files.images.dicom.frames import frame_value
from medmrf.files.images.placement import grey_of
from medmrf.runtime.arrays import Array

# pydicom's own decoders for these are under the GPL or are further packages. SimpleITK has GDCM's built in.
GDCM_SYNTAXES = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes)
PIXEL_KEYWORDS = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PlanarConfiguration", "PixelRepresentation"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelData"),
)


def stored_frames(dataset: Dataset) -> Array:
    """Return the stored values as (frame, row, column), with a last axis for RGB."""
    if not any(keyword in dataset for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise EOFError("it has no pixel data")
    by_gdcm = dataset.file_meta.TransferSyntaxUID in GDCM_SYNTAXES
    pixels = _decoded_by_gdcm(dataset) if by_gdcm else pixel_array(dataset)
    colour = (3,) if dataset.SamplesPerPixel == 3 else ()
    return pixels.reshape(-1, dataset.Rows, dataset.Columns, *colour)


def grey_values(dataset: Dataset, index: int, stored: Array, as_labels: bool = False) -> Array:
    """Turn one frame's stored values into the modality's units, in the narrowest type that holds them."""
    if stored.ndim == 3:
        return grey_of(stored)
    if dataset.PhotometricInterpretation == "PALETTE COLOR" and not as_labels:
        return grey_of(apply_color_lut(stored, dataset))
    if dataset.PhotometricInterpretation == "MONOCHROME1" and not as_labels:
        stored = ~stored if stored.dtype.kind == "i" else (2**dataset.BitsStored - 1) - stored
    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, dataset)
    slope = float(frame_value(dataset, index, "PixelValueTransformationSequence", "RescaleSlope") or 1)
    intercept = float(
        frame_value(dataset, index, "PixelValueTransformationSequence", "RescaleIntercept") or 0
    )
    if (slope, intercept) == (1, 0):
        return stored
    values = stored * np.float32(slope) + np.float32(intercept)
    is_whole = slope.is_integer() and intercept.is_integer() and stored.dtype.kind != "f"
    return (
        values.astype(np.int16) if is_whole and -(2**15) <= values.min() <= values.max() < 2**15 else values
    )


def _decoded_by_gdcm(dataset: Dataset) -> Array:
    """Hand GDCM the pixels alone, so that it neither inverts nor rescales, and no name reaches the disk."""
    import SimpleITK as sitk

    from medmrf.files.images.itk import complaints

    bare = Dataset()
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    bare.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = uid.generate_uid()
    for keyword in PIXEL_KEYWORDS:
        if keyword in dataset:
            bare.add(dataset[keyword])
    is_grey = dataset.SamplesPerPixel == 1
    bare.PhotometricInterpretation = "MONOCHROME2" if is_grey else dataset.PhotometricInterpretation
    with tempfile.TemporaryDirectory() as folder, complaints():
        path = Path(folder, "pixels.dcm")
        bare.save_as(path, enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
