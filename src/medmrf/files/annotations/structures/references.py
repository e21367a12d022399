"""Whether an RTSTRUCT or SEG was drawn on an image. Other patients' scans often have the very same grid."""

from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np
from pydicom import Dataset

from medmrf.files.annotations.matching import Mismatch
from medmrf.files.images.dicom.tags import uid_digest
from medmrf.files.images.placement import Placement
from medmrf.runtime.arrays import Floats, Ints

# The digest of an image's UID, with the index of one of its frames or None for them all.
Reference = tuple[str, int | None]


def references_in(items: Iterable[Dataset]) -> set[Reference]:
    """List the pictures that the items of a sequence of image references name."""
    references: set[Reference] = set()
    for item in items:
        if digest := uid_digest(item.get("ReferencedSOPInstanceUID")):
            element = item.data_element("ReferencedFrameNumber") if "ReferencedFrameNumber" in item else None
            numbers = (
                [] if not element or not element.VM else [element.value] if element.VM == 1 else element.value
            )
            references |= {(digest, int(number) - 1) for number in numbers} or {(digest, None)}
    return references


def pictures_of(image: Placement) -> set[Reference]:
    """List each way to name one of an image's slices."""
    return {(digest, frame) for digest, index in image.instances for frame in (index, None)}


def are_own(image: Placement, named: Sequence[set[Reference]], places: Sequence[Hashable]) -> list[bool]:
    """Tell which contours or frames belong to an image, given the pictures that each names and its place.

    Another phase shows where one place has both. Without that, a foreign name is a slice that was sent twice.
    """
    own = pictures_of(image)
    fits = [bool(references & own) or not references for references in named]
    foreign = {place for place, fit in zip(places, fits, strict=True) if not fit}
    has_phases = any(
        references & own and place in foreign for references, place in zip(named, places, strict=True)
    )
    return fits if has_phases else [True] * len(fits)


def original_slices(image: Placement, axis: int = 0) -> tuple[Floats, Ints]:
    """Return where the scanner's slices lie along an axis, and the nearest of them to each of the grid's.

    The two differ where a series with uneven gaps was resampled.
    """
    own = np.arange(image.volume_shape[axis])
    heights = np.array(image.slice_heights if image.slice_heights and axis == 0 else own, float)
    return heights, np.searchsorted((heights[1:] + heights[:-1]) / 2, own)


def check_drawn_on(
    image: Placement,
    subject: str,
    named: set[Reference],
    series: Collection[str],
    frame_of_reference: str | None,
) -> None:
    """Refuse what names none of the image's slices, unless it shares their world, as PET and CT do."""
    if named & pictures_of(image) or not image.instances:
        return
    world, is_same_series = uid_digest(frame_of_reference), image.series_digest in map(uid_digest, series)
    if world and image.frame_of_reference:
        if world != image.frame_of_reference:
            raise _drawn_elsewhere(f"{subject} has another frame of reference than the image")
        if named and is_same_series:
            raise _drawn_elsewhere(f"{subject} was drawn on another phase or echo of the image's series")
    # An anonymiser that strips the frame of reference from a series also renames its slices.
    elif named and not (world and is_same_series):
        raise _drawn_elsewhere(f"{subject} refers to other images than this one")


def _drawn_elsewhere(cause: str) -> Mismatch:
    return Mismatch(f"{cause}; give the image that it was drawn on")
