"""ImageJ selections: one .roi, or the ROI Manager's .zip."""

import re
import zipfile
from pathlib import Path

import numpy as np
from roifile import ROI_TYPE, ImagejRoi

from medmrf.files.annotations.markups.specimen import UNNAMED, Contour, Specimen, System
from medmrf.files.limits import MAX_TEXT_BYTES, check_bytes
from medmrf.runtime.errors import InputError

# ImageJ draws these between pixel corners, and points and lines between pixel centres.
AREAS = (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
PATHS = (ROI_TYPE.POINT, ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE)
# The ROI Manager names a selection after its place, as in 0093-0069.
AUTOMATIC_NAME = re.compile(r"[\d-]*")


def read_roi(path: Path) -> list[Specimen]:
    check_bytes(path, path.stat().st_size, MAX_TEXT_BYTES)
    # Saving one selection renames it after the file.
    return [Specimen([_contour(ImagejRoi.frombytes(path.read_bytes()), "")])]


def read_roi_set(path: Path) -> list[Specimen]:
    with zipfile.ZipFile(path) as archive:
        check_bytes(path, sum(member.file_size for member in archive.infolist()), MAX_TEXT_BYTES)
        names = [name for name in archive.namelist() if name.endswith(".roi") and Path(name).name[0] != "."]
        contours = [_contour(ImagejRoi.frombytes(archive.read(name)), Path(name).stem) for name in names]
    if contours and all(len(contour.points) == 1 for contour in contours):
        # One selection a landmark.
        contours = [Contour(UNNAMED, np.concatenate([each.points for each in contours]), contours[0].system)]
    return [Specimen(contours)]


def _contour(roi: ImagejRoi, name: str) -> Contour:
    if roi.roitype not in AREAS + PATHS or roi.composite:
        raise InputError(
            "a rectangle, oval or composite selection has no landmarks; draw a polygon or points"
        )
    points = np.asarray(roi.coordinates(), float)
    slices = roi.counter_positions if roi.counter_positions is not None else roi.z_position or roi.position
    if np.min(slices) > 0:
        points = np.column_stack([points, np.broadcast_to(slices, len(points)) - 1.0])
    system: System = "pixel corners" if roi.roitype in AREAS else "pixel centres from 0"
    return Contour(UNNAMED if AUTOMATIC_NAME.fullmatch(name) else name, points, system)
