"""Truth in DICOM: RTSTRUCT contours and SEG frames, as masks on an image's grid."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from medmrf.files.annotations.matching import block_on
from medmrf.files.images.dicom.frames import (
    frame_value,
    frames_of,
    read_dataset,
    uid_digest,
    without_warnings,
)
from medmrf.files.images.dicom.pixels import stored_frames
from medmrf.files.images.placement import Placement
from medmrf.imaging.image import Grid, apply_affine
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError
from medmrf.shapes.mesh import Mesh

# A contour belongs to a slice when all its points are within this share of the gap to the next.
ON_SLICE_SHARE = 0.3
# With fewer slices, even skips between them may be chance.
SLICES_TO_SHOW_SKIPS = 4
UNDEFINED_LENGTH = 0xFFFFFFFF


def dicom_structures(path: Path, grid: Grid) -> list[tuple[str, Callable[[], Bools]]] | None:
    """List each structure's name with a function that makes its mask. An ordinary image gives None."""
    with without_warnings():
        dataset = read_dataset(path, with_pixels=True)
        if dataset.get("Modality") == "RTSTRUCT":
            return _contoured(dataset, grid)
        if dataset.get("Modality") == "SEG":
            return _segmented(path, dataset, grid)
    return None


def _contoured(dataset: Dataset, grid: Grid) -> list[tuple[str, Callable[[], Bools]]]:
    # A file that is cut short parses without complaint.
    for element in dataset.elements():
        if (
            isinstance(element, RawDataElement)
            and len(element.value or b"") < element.length < UNDEFINED_LENGTH
        ):
            raise EOFError("the contours end early")
    described = {int(roi.ROINumber): roi for roi in dataset.StructureSetROISequence}
    structures: list[tuple[str, Callable[[], Bools]]] = []
    for roi in dataset.ROIContourSequence:
        closed = [
            each
            for each in roi.get("ContourSequence") or []
            if each.ContourGeometricType.startswith("CLOSED")
        ]
        if closed:
            own = described[int(roi.ReferencedROINumber)]
            name = own.get("ROIName") or f"roi_{own.ROINumber}"
            # One structure set may hold contours from several scans.
            world = own.get("ReferencedFrameOfReferenceUID") or dataset.get("FrameOfReferenceUID")
            structures.append((name, partial(_filled, name, closed, world, grid)))
    return structures


def _filled(name: str, contours: list[Dataset], frame_of_reference: str | None, grid: Grid) -> Bools:
    """Fill contours slice by slice. One inside another is a hole."""
    from medmrf.shapes.raster import fill

    _check_same_world(name, frame_of_reference, grid)
    placement = Placement.of(grid)
    to_index = np.linalg.inv(placement.affine)
    with without_warnings():
        loops = [
            apply_affine(to_index, np.array(each.ContourData, float).reshape(-1, 3)) for each in contours
        ]
    axis = int(np.max([np.ptp(loop, axis=0) for loop in loops], axis=0).argmin())
    mask = np.zeros(placement.volume_shape, bool)
    slices = np.moveaxis(mask, axis, 0)
    levels = set()
    for loop in loops:
        level = round(loop[0, axis])
        if 0 <= level < len(slices):
            _check_on_slice(name, loop[:, axis], level)
            slices[level] ^= fill(Mesh.polygon(np.delete(loop, axis, axis=1)), slices.shape[1:])
            levels.add(level)
    if len(levels) >= SLICES_TO_SHOW_SKIPS and (skip := np.diff(sorted(levels)).min()) > 1:
        raise InputError(f"{name} is drawn on one slice in {skip}; give the image that it was drawn on")
    if grid.ndim == 3 and not levels:
        raise InputError(f"{name} lies outside the image; give the image that it was drawn on")
    return mask.reshape(grid.shape)


def _check_same_world(subject: str, frame_of_reference: str | None, grid: Grid) -> None:
    """Scans of different patients often have the same grid, so geometry alone does not tell them apart."""
    of_image = Placement.of(grid).frame_of_reference
    if frame_of_reference and of_image and uid_digest(frame_of_reference) != of_image:
        raise InputError(
            f"{subject} has another frame of reference than the image; give the image that it was drawn on"
        )


def _check_on_slice(name: str, heights: Floats, level: int) -> None:
    if np.abs(heights - level).max() > ON_SLICE_SHARE:
        raise InputError(f"a contour of {name} lies between slices; give the image that it was drawn on")


def _segmented(path: Path, dataset: Dataset, grid: Grid) -> list[tuple[str, Callable[[], Bools]]]:
    _check_same_world("it", dataset.get("FrameOfReferenceUID"), grid)
    frames = frames_of(path, dataset)
    pixels = cache(partial(stored_frames, dataset))
    is_label_map = dataset.SegmentationType == "LABELMAP"
    threshold = int(dataset.get("MaximumFractionalValue") or 1) / 2

    def mask_of(number: int) -> Bools:
        mask = np.zeros(Placement.of(grid).volume_shape, bool)
        for frame, values in zip(frames, pixels(), strict=True):
            owner = frame_value(
                dataset, frame.index, "SegmentIdentificationSequence", "ReferencedSegmentNumber"
            )
            if is_label_map or owner == number:
                inside = values == number if is_label_map else values >= threshold
                where, block = block_on(grid, inside, frame.placement(), by_pixel=frame.position is None)
                mask[where] |= block
        return mask.reshape(grid.shape)

    return [
        (
            segment.get("SegmentLabel") or f"segment_{segment.SegmentNumber}",
            partial(mask_of, segment.SegmentNumber),
        )
        for segment in dataset.SegmentSequence
        if segment.SegmentNumber > 0
    ]
