"""The frames of a DICOM SEG, laid on an image's grid."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import compress
from pathlib import Path

import numpy as np
from pydicom import Dataset

from medmrf.files.annotations.matching import MaskMaker, block_on
from medmrf.files.annotations.structures.references import (
    Reference,
    are_own,
    check_drawn_on,
    original_slices,
    pictures_of,
    references_in,
)
from medmrf.files.images.dicom.frames import frames_of
from medmrf.files.images.dicom.pixels import stored_frames
from medmrf.files.images.dicom.tags import frame_value
from medmrf.files.images.placement import Placement
from medmrf.files.reading import without_warnings
from medmrf.imaging.image import SAME_GRID_VOXELS, Grid, apply_affine
from medmrf.runtime.arrays import Bools


def segmented_structures(path: Path, dataset: Dataset) -> list[tuple[str, MaskMaker]]:
    """List the segments of a binary, fractional or label map SEG."""
    frames = frames_of(path, dataset)
    pixels = cache(partial(stored_frames, dataset))
    owners = [
        frame_value(dataset, frame.index, "SegmentIdentificationSequence", "ReferencedSegmentNumber")
        for frame in frames
    ]
    sources = [
        references_in(
            frame_value(dataset, frame.index, "DerivationImageSequence", "SourceImageSequence") or []
        )
        for frame in frames
    ]
    series = dataset.get("ReferencedSeriesSequence") or []
    # The series' list has the slices whose frames were left out as empty, but it names no frames.
    listed = references_in(item for each in series for item in each.get("ReferencedInstanceSequence") or [])
    named = set().union(*sources)
    named |= {reference for reference in listed if reference[0] not in dict(named)}
    places = [None if frame.position is None else tuple(frame.position.round(1)) for frame in frames]
    is_label_map = dataset.SegmentationType == "LABELMAP"
    threshold = int(dataset.get("MaximumFractionalValue") or 1) / 2

    def mask_of(number: int, grid: Grid, is_trusted: bool) -> Bools:
        image = Placement.of(grid)
        own = pictures_of(image) & named
        mask = np.zeros(image.volume_shape, bool)
        with without_warnings():
            if not is_trusted:
                uids = [each.get("SeriesInstanceUID") for each in series]
                check_drawn_on(image, "it", named, uids, dataset.get("FrameOfReferenceUID"))
            listed = zip(frames, pixels(), owners, sources, strict=True)
            for frame, values, owner, source in compress(listed, are_own(image, sources, places)):
                if not (is_label_map or owner == number):
                    continue
                inside = values == number if is_label_map else values >= threshold
                if grid.ndim == 3 and source & own and (frame.position is None or not grid.has_spacing):
                    mask[_slice_named(image, source)] |= inside
                else:
                    for placement in _on_even_slices(frame.placement(), image):
                        where, block = block_on(grid, inside, placement, by_pixel=frame.position is None)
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


def _slice_named(image: Placement, source: set[Reference]) -> int:
    """A frame of ultrasound has no position, only the frame that it was drawn on."""
    return next(n for n, (uid, index) in enumerate(image.instances) if source & {(uid, index), (uid, None)})


def _on_even_slices(frame: Placement, image: Placement) -> Iterator[Placement]:
    """Move a frame of a series with uneven gaps to each resampled slice that it is nearest to."""
    heights, nearest = original_slices(image)
    height = apply_affine(np.linalg.inv(image.affine), frame.affine[:3, 3])[0]
    level = np.abs(heights - height).argmin()
    if not image.slice_heights or abs(heights[level] - height) > SAME_GRID_VOXELS:
        yield frame
        return
    for number in np.flatnonzero(nearest == level):
        affine = frame.affine.copy()
        affine[:, 3] += (number - height) * image.affine[:, 0]
        yield replace(frame, affine=affine)
