"""What DICOM headers say about each frame. A `Frame` keeps nothing that names a patient."""

import hashlib
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid

from medmrf.files.images.folders import PREAMBLE_BYTES, has_dicom_mark
from medmrf.files.images.placement import Placement
from medmrf.files.limits import check_voxel_count
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

# Old files have no preamble, and start at a tag of group 2 or 8.
BARE_STARTS = (b"\x02\x00", b"\x08\x00")
# What tells frames at one position apart, and the functional group that holds it in an enhanced file.
REPEAT_TAGS = (
    ("MREchoSequence", "EffectiveEchoTime"),
    (None, "EchoNumbers"),
    ("FrameContentSequence", "TemporalPositionIdentifier"),
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    (None, "TriggerTime"),
    (None, "AcquisitionNumber"),
    (None, "InstanceNumber"),
)
ULTRASOUND_CENTIMETRES = 3


@dataclass(frozen=True, eq=False)
class Frame:
    """One 2D picture in a file. `spacing` runs x, y; `axes` are the LPS directions of x and y, as columns."""

    path: Path
    index: int
    instance_uid: str
    series_uid: str
    frame_of_reference: str
    series_number: str
    modality: str
    description: str
    image_type: tuple[str, ...]
    is_film: bool
    repeat_order: tuple[float, ...]
    shape: tuple[int, int]
    spacing: Floats
    has_spacing: bool
    thickness: float | None
    axes: Floats | None
    position: Floats | None

    @property
    def in_plane_steps(self) -> Floats:
        return (np.eye(3, 2) if self.axes is None else self.axes) * self.spacing

    @property
    def normal(self) -> Floats:
        normal = np.cross(*self.in_plane_steps.T)
        return normal / np.linalg.norm(normal)

    def placement(self) -> Placement:
        """Place the frame on its own."""
        if self.axes is None:
            return Placement.from_steps(self.shape, self.in_plane_steps, np.zeros(3), self.has_spacing)
        steps = np.column_stack([self.in_plane_steps, self.normal * (self.thickness or 1.0)])
        origin = np.zeros(3) if self.position is None else self.position
        return Placement.from_steps((1, *self.shape), steps, origin, self.has_spacing)


def looks_like_dicom(path: Path) -> bool:
    if has_dicom_mark(path):
        return True
    with path.open("rb") as file:
        tag = file.read(4)
    return tag.startswith(BARE_STARTS) and tag[3:] == b"\0"


def read_dataset(path: Path, with_pixels: bool = False) -> Dataset:
    if not looks_like_dicom(path):
        if path.stat().st_size <= PREAMBLE_BYTES:
            raise EOFError("it has no header")
        raise InputError(f"{path}: is not DICOM, and is not named as NIfTI, NRRD, MetaImage or a picture")
    dataset = pydicom.dcmread(path, stop_before_pixels=not with_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def without_warnings() -> warnings.catch_warnings:
    """Silence pydicom, whose warnings about values that break the standard quote them, names included."""
    return warnings.catch_warnings(action="ignore")


def uid_digest(value: str | None) -> str:
    """Return what compares as a UID does, but cannot be looked up in a hospital's archive."""
    return hashlib.sha256(str(value).encode()).hexdigest() if value else ""


def frames_of(path: Path, dataset: Dataset) -> list[Frame]:
    count = int(dataset.get("NumberOfFrames") or 1)
    check_voxel_count(path, (dataset.Columns, dataset.Rows, count))
    if count > path.stat().st_size:
        raise EOFError("it announces more frames than it has bytes")
    return [_frame(path, dataset, index) for index in range(count)]


def frame_value(dataset: Dataset, index: int, group: str | None, keyword: str) -> Any:
    """Look a tag up in the frame's own functional group, then in the shared one, then at the top."""
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    holders = [own[index]] if index < len(own) else []
    for holder in [*holders, *(dataset.get("SharedFunctionalGroupsSequence") or [])] if group else []:
        if (items := holder.get(group)) and items[0].get(keyword) is not None:
            return items[0].get(keyword)
    return dataset.get(keyword)


def _frame(path: Path, dataset: Dataset, index: int) -> Frame:
    def numbers(group: str | None, keyword: str, count: int = 1) -> Floats | None:
        return _numbers(frame_value(dataset, index, group, keyword), count)

    spacing = _spacing(dataset, index)
    aspect = _positive(numbers(None, "PixelAspectRatio", 2))
    gaps = [
        numbers("PixelMeasuresSequence", keyword) for keyword in ("SpacingBetweenSlices", "SliceThickness")
    ]
    cosines = numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    axes = position = None
    # Some radiographs fill the orientation with zeros.
    if cosines is not None and np.linalg.norm(np.cross(cosines[:3], cosines[3:])) > 0.5:
        axes = cosines.reshape(2, 3).T / np.linalg.norm(cosines.reshape(2, 3), axis=1)
        position = numbers("PlanePositionSequence", "ImagePositionPatient", 3)
    if spacing is None:
        steps = np.ones(2) if aspect is None else aspect[::-1] / aspect.min()
    has_own_position = (
        "PerFrameFunctionalGroupsSequence" in dataset or int(dataset.get("NumberOfFrames") or 1) == 1
    )
    repeats = (numbers(*tag) for tag in REPEAT_TAGS)
    return Frame(
        path=path,
        index=index,
        instance_uid=str(dataset.get("SOPInstanceUID", "")),
        series_uid=str(dataset.get("SeriesInstanceUID", "")),
        frame_of_reference=uid_digest(dataset.get("FrameOfReferenceUID")),
        series_number=str(dataset.get("SeriesNumber") or 0).strip(),
        modality=str(dataset.get("Modality", "")),
        description=_description(dataset),
        image_type=tuple(dataset.get("ImageType") or ()),
        is_film="FrameTime" in dataset or "FrameTimeVector" in dataset,
        repeat_order=(*(0.0 if value is None else float(value[0]) for value in repeats), index),
        shape=(dataset.Rows, dataset.Columns),
        spacing=steps if spacing is None else spacing,
        has_spacing=spacing is not None,
        thickness=next((abs(float(gap[0])) for gap in gaps if gap is not None and gap[0]), None),
        axes=axes,
        position=position if has_own_position else None,
    )


def _spacing(dataset: Dataset, index: int) -> Floats | None:
    for keyword in ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing"):
        spacing = _positive(_numbers(frame_value(dataset, index, "PixelMeasuresSequence", keyword), 2))
        if spacing is not None:
            return spacing[::-1]
    for region in dataset.get("SequenceOfUltrasoundRegions") or []:
        if (
            region.get("PhysicalUnitsXDirection")
            == region.get("PhysicalUnitsYDirection")
            == ULTRASOUND_CENTIMETRES
        ):
            return _positive(10 * np.abs([region.PhysicalDeltaX, region.PhysicalDeltaY]))
    return None


def _numbers(value: Any, count: int) -> Floats | None:
    """Return a tag's numbers, or None where it is absent, empty or malformed."""
    try:
        numbers = np.array(value, float).reshape(count)
    except (TypeError, ValueError):
        return None
    return numbers if np.isfinite(numbers).all() else None


def _positive(numbers: Floats | None) -> Floats | None:
    return numbers if numbers is not None and (numbers > 0).all() else None


def _description(dataset: Dataset) -> str:
    """Return the series' description, unless someone typed the patient's name or ID into it."""
    description = " ".join(str(dataset.get("SeriesDescription") or dataset.get("ViewPosition") or "").split())
    identity = f"{dataset.get('PatientName', '')} {dataset.get('PatientID', '')}".casefold()
    return (
        ""
        if any(word in description.casefold() for word in re.findall(r"[^\W_]{2,}", identity))
        else description
    )
