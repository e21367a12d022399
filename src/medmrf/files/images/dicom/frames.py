"""What DICOM headers say about each frame. A `Frame` keeps nothing that names a patient."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from pydicom import Dataset

from medmrf.files.images.dicom.pixels import Coding
from medmrf.files.images.dicom.repeats import Repeat, is_reconstruction, repeats_of
from medmrf.files.images.dicom.tags import Tags, uid_digest
from medmrf.files.images.placement import Placement
from medmrf.files.limits import check_voxel_count
from medmrf.runtime.arrays import Floats

SPACING_TAGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing")
POSITION_TAGS = ("ImagePositionPatient", "ImagePositionVolume")
STORAGE_CLASS, SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.", "7"
# ITK looks only at the tags that belong to a storage class, and else takes 1 mm. The first number counts.
ITK_SPACING_TAGS = {
    **dict.fromkeys(("1", "12"), ("ImagerPixelSpacing",)),
    SECONDARY_CAPTURE: ("PixelSpacing", "NominalScannedPixelSpacing"),
    "77": (),
    "481": ("ImagePlanePixelSpacing",),
}
ULTRASOUND_PICTURE, ULTRASOUND_CENTIMETRES = 1, 3


@dataclass(frozen=True, eq=False)
class Plane:
    """A frame's `spacing` along x and y, and their directions in LPS, if it states them."""

    spacing: tuple[float, ...]
    cosines: tuple[float, ...]
    has_spacing: bool

    @cached_property
    def steps(self) -> Floats:
        axes = np.reshape(self.cosines, (2, 3)).T if self.cosines else np.eye(3, 2)
        return axes / np.linalg.norm(axes, axis=0) * self.spacing

    @cached_property
    def normal(self) -> Floats:
        normal = np.cross(*self.steps.T)
        return normal / np.linalg.norm(normal)


@dataclass(frozen=True, eq=False)
class Frame:
    """One 2D picture in a file. It is the slice at `level` among those of its file with the same meaning."""

    path: Path
    index: int
    level: int
    instance_uid: str
    series_uid: str
    frame_of_reference: str
    patient_digest: str
    series_number: str
    modality: str
    description: str
    image_type: tuple[str, ...]
    is_capture: bool
    repeat: Repeat
    shape: tuple[int, int]
    plane: Plane
    # Negative where the slices of a file run against their normal.
    thickness: float | None
    position: Floats | None
    itk_spacing: tuple[float, float] | None
    rescale: tuple[float, float]
    coding: Coding
    # The first row and column of a mosaic's tile.
    corner: tuple[int, int] | None = None

    def placement(self) -> Placement:
        """Place the frame on its own."""
        plane = self.plane
        if not plane.cosines:
            return Placement.from_steps(self.shape, plane.steps, np.zeros(3), plane.has_spacing)
        steps = np.column_stack([plane.steps, plane.normal * abs(self.thickness or 1.0)])
        origin = np.zeros(3) if self.position is None else self.position
        return Placement.from_steps((1, *self.shape), steps, origin, plane.has_spacing)


def frames_of(path: Path, dataset: Dataset, pixel_tag_at: int = 0) -> list[Frame]:
    top = Tags.of(dataset)
    coding, count = Coding.of(path, dataset, top, pixel_tag_at), int(top.number("NumberOfFrames")) or 1
    check_voxel_count(coding.shape[1::-1])
    if count > 1 and count > path.stat().st_size:
        raise EOFError("it announces more frames than it has bytes")
    for shared in top.get("SharedFunctionalGroupsSequence") or []:
        top = top.with_groups(shared)
    if is_reconstruction(top):
        # Nuclear medicine keeps the place of the slices with the detector.
        for detector in (top.get("DetectorInformationSequence") or [])[:1]:
            top = Tags({**dict(detector.items()), **top.elements}, top.encodings)
    own = top.get("PerFrameFunctionalGroupsSequence") or []
    each = [top.with_groups(own[index]) if index < len(own) else top for index in range(count)]
    repeats = repeats_of(top, each)
    levels = _levels(top, repeats) if count > 1 else [0]
    offsets = top.numbers("GridFrameOffsetVector", "SliceLocationVector", count=count) if count > 1 else ()
    frames = []
    for index, (tags, repeat, level) in enumerate(zip(each, repeats, levels, strict=True)):
        plane, thickness = _plane(tags), _thickness(tags, offsets)
        stated = tags.numbers(*POSITION_TAGS, count=3) if plane.cosines else ()
        position = np.array(stated) if stated else None
        if stated and count > 1 and not _is_placed(tags, top):
            # The position is the first slice's alone.
            height = offsets[index] - offsets[0] if offsets else level * (thickness or 0)
            position = stated + height * plane.normal if thickness or not any(levels) else None
        kind = tags.text("SOPClassUID").removeprefix(STORAGE_CLASS).partition(".")[0]
        by_itk = _positive(tags.numbers(*ITK_SPACING_TAGS.get(kind, ["PixelSpacing"]), count=2)) or (1.0, 1.0)
        identity = f"{tags.text('PatientName')} {tags.text('PatientID')}"
        description = tags.text("SeriesDescription") or tags.text("ViewPosition")
        frames.append(
            Frame(
                path=path,
                index=index,
                level=level,
                instance_uid=tags.text("SOPInstanceUID"),
                series_uid=tags.text("SeriesInstanceUID"),
                frame_of_reference=uid_digest(tags.text("FrameOfReferenceUID")),
                patient_digest=uid_digest(identity),
                series_number=tags.text("SeriesNumber") or "0",
                modality=tags.text("Modality"),
                description=_unless_named(description, identity),
                image_type=tags.words("ImageType"),
                is_capture=kind == SECONDARY_CAPTURE,
                repeat=repeat,
                shape=(coding.shape[0], coding.shape[1]),
                plane=plane,
                thickness=thickness,
                position=position,
                itk_spacing=(by_itk[1], by_itk[0]) if by_itk[::-1] != plane.spacing else None,
                rescale=(float(tags.get("RescaleSlope") or 1), float(tags.get("RescaleIntercept") or 0)),
                coding=coding,
            )
        )
    return frames


def _levels(top: Tags, repeats: list[Repeat]) -> list[int]:
    """Number each frame's slice: as the file does, or by counting the frames that mean the same."""
    if stated := top.numbers("SliceVector", count=len(repeats)):
        return [int(number) - 1 for number in stated]
    counters = defaultdict[object, Iterator[int]](itertools.count)
    return [next(counters[repeat.channel, repeat.time]) for repeat in repeats]


def _thickness(tags: Tags, offsets: tuple[float, ...]) -> float | None:
    if offsets and offsets[-1] != offsets[0]:
        return (offsets[-1] - offsets[0]) / (len(offsets) - 1)
    stated = tags.number("SpacingBetweenSlices") or tags.number("SliceThickness")
    # Only in nuclear medicine does its sign mean something.
    return (stated if stated > 0 or is_reconstruction(tags) else -stated) or None


def _is_placed(frame: Tags, top: Tags) -> bool:
    """Tell whether a frame of several has a position of its own."""
    own, shared = frame.only(POSITION_TAGS).elements, top.only(POSITION_TAGS).elements
    return any(element is not shared.get(tag) for tag, element in own.items())


def _plane(tags: Tags) -> Plane:
    stated = (_positive(tags.numbers(keyword, count=2)) for keyword in SPACING_TAGS)
    spacing = next(filter(None, stated), ())[::-1] or _ultrasound_spacing(tags)
    cosines = tags.numbers("ImageOrientationPatient", "ImageOrientationVolume", count=6)
    if spacing:
        return _shared_plane(spacing, cosines, True)
    aspect = _positive(tags.numbers("PixelAspectRatio", count=2)) or (1.0, 1.0)
    return _shared_plane(tuple(side / min(aspect) for side in aspect[::-1]), cosines, False)


@lru_cache(maxsize=64)
def _shared_plane(spacing: tuple[float, ...], cosines: tuple[float, ...], has_spacing: bool) -> Plane:
    # Some radiographs fill the orientation with zeros.
    is_sound = cosines and np.linalg.norm(np.cross(cosines[:3], cosines[3:])) > 0.5
    return Plane(spacing, cosines if is_sound else (), has_spacing)


def _ultrasound_spacing(tags: Tags) -> tuple[float, ...]:
    """Return the main picture's scale. Two views side by side may have none in common."""
    areas: dict[tuple[float, ...], float] = {}
    for region in map(Tags.of, tags.get("SequenceOfUltrasoundRegions") or []):
        units = {region.number(f"PhysicalUnits{axis}Direction") for axis in "XY"}
        scale = _positive(tuple(round(10 * abs(region.number(f"PhysicalDelta{axis}")), 9) for axis in "XY"))
        is_picture = region.number("RegionSpatialFormat", default=ULTRASOUND_PICTURE) == ULTRASOUND_PICTURE
        if scale and is_picture and units == {ULTRASOUND_CENTIMETRES}:
            sides = [
                region.number(f"RegionLocationMax{a}1") - region.number(f"RegionLocationMin{a}0") + 1
                for a in "XY"
            ]
            areas[scale] = max(areas.get(scale, 0), sides[0] * sides[1])
    return next((scale for scale, area in areas.items() if area > 0.75 * sum(areas.values())), ())


def _positive(numbers: tuple[float, ...]) -> tuple[float, ...]:
    return numbers if all(number > 0 for number in numbers) else ()


@lru_cache(maxsize=64)
def _unless_named(description: str, identity: str) -> str:
    """Return the series' description, unless someone typed the patient's name or ID into it."""
    words = re.findall(r"[^\W_]{2,}", identity.casefold())
    return "" if any(word in description.casefold() for word in words) else " ".join(description.split())
