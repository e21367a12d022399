"""A DICOM file's header, and quick look-ups in it."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from pydicom import Dataset, FileMetaDataset, filereader, uid
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag

from medmrf.files.images.folders import DICOM_MARK, PREAMBLE_BYTES
from medmrf.runtime.errors import InputError

# Old files have no preamble, and start at a tag of group 2 or 8.
BARE_STARTS = (b"\x02\x00", b"\x08\x00")
GROUP_LENGTH_START = b"\x02\0\0\0UL"
PIXEL_TAGS = {0x7FE00010: "PixelData", 0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData"}
UNUSUAL_SYNTAXES = (uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)
# The makers' own tags, with the types that a file may leave out.
PRIVATE_TAGS = {
    "SiemensBValue": (0x0019100C, "IS"),
    "SiemensGradient": (0x0019100E, "FD"),
    "GeBValue": (0x00431039, "IS"),
    "PhilipsBValue": (0x20011003, "FL"),
}
# The functional groups of an enhanced file that hold tags which we read.
GROUPS = (
    *("PixelMeasures", "PlanePosition", "PlaneOrientation", "PlanePositionVolume", "PlaneOrientationVolume"),
    *("PixelValueTransformation", "FramePixelDataProperties", "FrameContent", "TemporalPosition", "MREcho"),
    *("MRDiffusion", "DiffusionGradientDirection", "MRImageFrameType", "MRModifier", "CTImageFrameType"),
    *(
        "CardiacSynchronization",
        "RespiratorySynchronization",
        "ImageDataType",
        "MultienergyCTCharacteristics",
    ),
)


@dataclass(frozen=True)
class Tags:
    """Elements by tag. The slices of a series share most values, so each value is parsed only once."""

    elements: Mapping[BaseTag, Any]
    encodings: tuple[str, ...]

    @classmethod
    def of(cls, dataset: Dataset) -> "Tags":
        encodings = dataset.original_character_set
        return cls(dict(dataset.items()), (encodings,) if isinstance(encodings, str) else tuple(encodings))

    def __contains__(self, keyword: str) -> bool:
        return _tag(keyword) in self.elements

    def get(self, keyword: str) -> Any:
        element = self.elements.get(_tag(keyword))
        if not isinstance(element, RawDataElement):
            return None if element is None else element.value
        kind = (
            PRIVATE_TAGS[keyword][1] if keyword in PRIVATE_TAGS and element.VR in (None, "UN") else element.VR
        )
        parse = _parsed.__wrapped__ if keyword.endswith("Sequence") else _parsed
        return parse(
            keyword, kind, element.value, element.is_implicit_VR, element.is_little_endian, self.encodings
        )

    def words(self, keyword: str) -> tuple[str, ...]:
        return tuple(str(each).strip() for each in _listed(self.get(keyword)))

    def text(self, keyword: str) -> str:
        return " ".join(self.words(keyword))

    def numbers(self, *keywords: str, count: int | None = None) -> tuple[float, ...]:
        """Return the numbers of the first tag that is neither absent, empty nor malformed."""
        for keyword in keywords:
            try:
                numbers = tuple(map(float, _listed(self.get(keyword))))
            except (TypeError, ValueError):
                continue
            if numbers and count in (None, len(numbers)) and all(map(math.isfinite, numbers)):
                return numbers
        return ()

    def number(self, *keywords: str, default: float = 0.0) -> float:
        return (*self.numbers(*keywords), default)[0]

    def only(self, keywords: Iterable[str]) -> "Tags":
        tags = self.elements.keys() & _tags(tuple(keywords))
        return Tags({tag: self.elements[tag] for tag in tags}, self.encodings)

    def with_groups(self, holder: Dataset) -> "Tags":
        """Let the tags within a frame's functional groups stand in for those at the top."""
        elements = dict(self.elements)
        for tag in holder.keys() & _tags(tuple(f"{group}Sequence" for group in GROUPS)):
            for item in holder[tag].value[:1]:
                stated = {
                    key: element for key, element in item.items() if element.value not in (None, b"", "")
                }
                elements |= Tags(stated, self.encodings).with_groups(item).elements
        return Tags(elements, self.encodings)


def looks_like_dicom(file: BinaryIO) -> bool:
    start = file.read(PREAMBLE_BYTES + len(DICOM_MARK))
    file.seek(0)
    return start[PREAMBLE_BYTES:] == DICOM_MARK or (start.startswith(BARE_STARTS) and start[3:4] == b"\0")


def read_dataset(path: Path, with_pixels: bool = False) -> Dataset:
    with path.open("rb") as file:
        return _any_dataset(file, with_pixels)


def read_header(file: BinaryIO) -> Dataset:
    """Read up to the pixels' tag. Of the meta information, only the syntax and the class are kept."""
    dataset = _usual_header(file)
    return _any_dataset(file, False) if dataset is None else dataset


def _any_dataset(file: BinaryIO, with_pixels: bool) -> Dataset:
    file.seek(0)
    if not looks_like_dicom(file):
        if len(file.read(PREAMBLE_BYTES + 1)) <= PREAMBLE_BYTES:
            raise EOFError("it has no header")
        raise InputError("is not DICOM, and is not named as NIfTI, Analyze, NRRD, MetaImage or a picture")
    dataset = pydicom.dcmread(file, stop_before_pixels=not with_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _usual_header(file: BinaryIO) -> Dataset | None:
    """Parse a little-endian file, without the time that `dcmread` spends on each slice's wrappers."""
    if file.read(PREAMBLE_BYTES + len(DICOM_MARK) + 6)[PREAMBLE_BYTES:] != DICOM_MARK + GROUP_LENGTH_START:
        return None
    file.seek(PREAMBLE_BYTES + len(DICOM_MARK))
    elements = filereader.data_element_generator(file, False, True, lambda tag, *_: tag >> 16 != 2)
    meta = Tags({element.tag: element for element in elements}, ("iso8859",))
    shared = _shared_meta(meta.text("TransferSyntaxUID"), meta.text("MediaStorageSOPClassUID"))
    if shared is None:
        return None
    is_implicit = meta.get("TransferSyntaxUID") == uid.ImplicitVRLittleEndian
    dataset = filereader.read_dataset(
        file, is_implicit, True, stop_when=lambda tag, *_: int(tag) in PIXEL_TAGS
    )
    dataset.file_meta = shared
    return dataset


@lru_cache(maxsize=64)
def _shared_meta(syntax: str, kind: str) -> FileMetaDataset | None:
    if syntax not in uid.AllTransferSyntaxes or syntax in UNUSUAL_SYNTAXES:
        return None
    meta = FileMetaDataset()
    meta.TransferSyntaxUID, meta.MediaStorageSOPClassUID = uid.UID(syntax), uid.UID(kind)
    return meta


def uid_digest(value: str | None) -> str:
    """Return what compares as a UID does, but cannot be looked up in a hospital's archive."""
    return hashlib.sha256(str(value).encode()).hexdigest() if value else ""


def frame_value(dataset: Dataset, index: int, group: str | None, keyword: str) -> Any:
    """Look a tag up in the frame's own functional group, then in the shared one, then at the top."""
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    holders = [own[index]] if index < len(own) else []
    for holder in [*holders, *(dataset.get("SharedFunctionalGroupsSequence") or [])] if group else []:
        if (items := holder.get(group)) and items[0].get(keyword) is not None:
            return items[0].get(keyword)
    return dataset.get(keyword)


def _listed(value: Any) -> Any:
    return value if isinstance(value, MultiValue | list) else () if value is None or value == "" else (value,)


@cache
def _tag(keyword: str) -> BaseTag:
    return Tag(PRIVATE_TAGS[keyword][0] if keyword in PRIVATE_TAGS else keyword)


@cache
def _tags(keywords: tuple[str, ...]) -> frozenset[BaseTag]:
    return frozenset(map(_tag, keywords))


@lru_cache(maxsize=1024)
def _parsed(
    keyword: str,
    kind: str | None,
    value: bytes | None,
    is_implicit: bool,
    is_little: bool,
    encodings: tuple[str, ...],
) -> Any:
    raw = RawDataElement(_tag(keyword), kind, len(value or b""), value, 0, is_implicit, is_little)
    return convert_raw_data_element(raw, encoding=list(encodings)).value
