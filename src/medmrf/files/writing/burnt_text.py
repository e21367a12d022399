"""Keeping text that a scanner burnt into the pixels, such as a patient's name, out of our pictures."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from medmrf.files.writing.provenance import first_dicom_header
from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Bools

TAGS = ("BurnedInAnnotation", "SequenceOfUltrasoundRegions", "Rows", "Columns")
# With no regions to go by, pictures show the outlines and this share of their box's size around them.
MARGIN = 0.2


def without_burnt_text(image: Image, source: Path, masks: Iterable[Bools] = ()) -> Image:
    shown = shown_pixels(image.grid, source, masks)
    return image if shown.all() else image.with_voxels(np.where(shown, image.voxels, image.voxels.min()))


def shown_pixels(grid: Grid, source: Path, masks: Iterable[Bools] = ()) -> Bools:
    """Mark an ultrasound's regions in a slice, or the masks' surroundings if the header admits to text."""
    header, shape = first_dicom_header(source, TAGS), grid.shape[-2:]
    if header is None or header.get("BurnedInAnnotation") == "NO":
        return np.ones(shape, bool)
    shown = np.zeros(shape, bool)
    if (header.get("Rows"), header.get("Columns")) == shape:
        for region in header.get("SequenceOfUltrasoundRegions", ()):
            x0, y0, x1, y1 = (
                region.get(f"RegionLocation{n}") or 0 for n in ("MinX0", "MinY0", "MaxX1", "MaxY1")
            )
            shown[y0 : y1 + 1, x0 : x1 + 1] = x1 > x0
    if not shown.any():
        if header.get("BurnedInAnnotation") != "YES":
            return ~shown
        covered = [mask.reshape(-1, *shape).any(axis=0) for mask in masks]
        shown[_box(np.any(covered, axis=0) if covered else shown)] = True
    return shown


def _box(covered: Bools) -> tuple[slice, ...]:
    """With nothing to go by, show the middle: scanners write along the edges."""
    inside = np.argwhere(covered) if covered.any() else np.outer([0.3, 0.7], covered.shape)
    margin = MARGIN * np.ptp(inside, axis=0)
    low, high = np.maximum(inside.min(axis=0) - margin, 0), inside.max(axis=0) + margin + 1
    return tuple(map(slice, low.astype(int), high.astype(int)))
