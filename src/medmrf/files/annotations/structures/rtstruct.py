"""The contours of a DICOM RTSTRUCT, filled on an image's slices."""

from functools import partial
from itertools import compress

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from medmrf.files.annotations.matching import MaskMaker
from medmrf.files.annotations.structures.references import (
    are_own,
    check_drawn_on,
    original_slices,
    references_in,
)
from medmrf.files.images.placement import Placement
from medmrf.files.reading import without_warnings
from medmrf.imaging.image import Grid, apply_affine
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError
from medmrf.shapes.mesh import Mesh

# A contour belongs to a slice when all its points are within this share of the gap to the next.
ON_SLICE_SHARE = 0.3
# With fewer slices, even skips between them may be chance.
SLICES_TO_SHOW_SKIPS = 4
UNDEFINED_LENGTH = 0xFFFFFFFF


def contoured_structures(dataset: Dataset) -> list[tuple[str, MaskMaker]]:
    """List the regions, with those that have no contours as empty, and without markers and lines."""
    # A file that is cut short parses without complaint.
    for element in dataset.elements():
        if (
            isinstance(element, RawDataElement)
            and len(element.value or b"") < element.length < UNDEFINED_LENGTH
        ):
            raise EOFError("the contours end early")
    drawn: dict[int, list[Dataset]] = {}
    for roi in dataset.ROIContourSequence:
        drawn.setdefault(int(roi.ReferencedROINumber), []).extend(roi.get("ContourSequence") or [])
    described = {int(roi.ROINumber): roi for roi in dataset.StructureSetROISequence}
    structures: list[tuple[str, MaskMaker]] = []
    for number in dict.fromkeys([*drawn, *described]):
        roi, contours = described[number], [each for each in drawn.get(number, []) if "ContourData" in each]
        closed = [each for each in contours if each.ContourGeometricType.startswith("CLOSED")]
        if closed or not contours:
            name = roi.get("ROIName") or f"roi_{number}"
            structures.append((name, partial(_filled, dataset, roi, name, closed)))
    return structures


def _filled(
    dataset: Dataset, roi: Dataset, name: str, contours: list[Dataset], grid: Grid, is_trusted: bool
) -> Bools:
    placement = Placement.of(grid)
    with without_warnings():
        if not is_trusted:
            contours = _drawn_on(placement, dataset, roi, name, contours)
        to_index = np.linalg.inv(placement.affine)
        loops = [apply_affine(to_index, points) for each in contours if len(points := _points(each)) > 2]
    mask = np.zeros(placement.volume_shape, bool)
    if not loops:
        return mask.reshape(grid.shape)
    axis = int(np.max([np.ptp(loop, axis=0) for loop in loops], axis=0).argmin())
    slices = np.moveaxis(mask, axis, 0)
    heights, nearest = original_slices(placement, axis)
    levels: dict[int, list[Floats]] = {}
    for loop in loops:
        if heights[0] - 0.5 <= loop[0, axis] < heights[-1] + 0.5:
            level = int(np.abs(heights - loop[0, axis]).argmin())
            if np.abs(loop[:, axis] - heights[level]).max() > ON_SLICE_SHARE:
                raise InputError(
                    f"a contour of {name} lies between slices; give the image that it was drawn on"
                )
            levels.setdefault(level, []).append(np.delete(loop, axis, axis=1))
    if len(levels) >= SLICES_TO_SHOW_SKIPS and (skip := np.diff(sorted(levels)).min()) > 1:
        raise InputError(f"{name} is drawn on one slice in {skip}; give the image that it was drawn on")
    if grid.ndim == 3 and not levels:
        raise InputError(f"{name} lies outside the image; give the image that it was drawn on")
    is_exclusive = any(each.ContourGeometricType == "CLOSEDPLANAR_XOR" for each in contours)
    for level, polygons in levels.items():
        slices[nearest == level] = _painted(slices.shape[1:], polygons, is_exclusive)
    return mask.reshape(grid.shape)


def _drawn_on(
    image: Placement, dataset: Dataset, roi: Dataset, name: str, contours: list[Dataset]
) -> list[Dataset]:
    """Keep the contours of this image: one structure set may hold those of several scans or phases."""
    series = [
        each
        for frame in dataset.get("ReferencedFrameOfReferenceSequence") or []
        for study in frame.get("RTReferencedStudySequence") or []
        for each in study.get("RTReferencedSeriesSequence") or []
    ]
    named = [references_in(each.get("ContourImageSequence") or []) for each in contours]
    listed = references_in(item for each in series for item in each.get("ContourImageSequence") or [])
    world = roi.get("ReferencedFrameOfReferenceUID") or dataset.get("FrameOfReferenceUID")
    if contours:
        check_drawn_on(
            image, name, set().union(*named) or listed, [s.get("SeriesInstanceUID") for s in series], world
        )
    to_index = np.linalg.inv(image.affine)
    levels = [apply_affine(to_index, _points(each)[:1])[:, 0].round().sum() for each in contours]
    return list(compress(contours, are_own(image, named, levels)))


def _points(contour: Dataset) -> Floats:
    values = contour.ContourData
    # Past 64 KiB a list of decimals no longer fits its own type, and is stored as bytes.
    if isinstance(values, bytes):
        values = values.strip(b" \0").split(b"\\")
    return np.array(values or [], float).reshape(-1, 3)


def _painted(shape: tuple[int, ...], polygons: list[Floats], is_exclusive: bool) -> Bools:
    """A contour inside another is a hole. Contours that cross or repeat each other add up."""
    from medmrf.shapes.raster import fill

    distinct = {np.unique(polygon.round(2) + 0.0, axis=0).tobytes(): polygon for polygon in polygons}
    picture = np.zeros(shape, bool)
    painted: list[tuple[Floats, bool]] = []
    for polygon in sorted(distinct.values(), key=_area, reverse=True):
        is_hole = next((not hole for outer, hole in reversed(painted) if _encloses(outer, polygon)), False)
        inside = fill(Mesh.polygon(polygon), picture.shape)
        picture[inside] = ~picture[inside] if is_exclusive else not is_hole
        painted.append((polygon, is_hole))
    return picture


def _area(polygon: Floats) -> float:
    from medmrf.shapes.geometry import signed_volume

    return abs(signed_volume(Mesh.polygon(polygon)))


def _encloses(outer: Floats, inner: Floats) -> bool:
    if (inner.min(axis=0) < outer.min(axis=0)).any() or (inner.max(axis=0) > outer.max(axis=0)).any():
        return False
    from skimage.measure import points_in_poly

    # A contour that was sent twice may have gained points, but no area.
    return _area(inner) < 0.999 * _area(outer) and bool(points_in_poly(inner, outer).all())
