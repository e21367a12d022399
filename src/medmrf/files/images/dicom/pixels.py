"""A DICOM frame's pixels: decoded, bright for dense, and rescaled."""

import io
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import (
    apply_color_lut,
    apply_modality_lut,
    as_pixel_options,
    convert_color_space,
    get_decoder,
    pixel_array,
)

from medmrf.files.images.dicom.tags import PIXEL_TAGS, Tags, read_dataset
from medmrf.files.images.formats.streams import read_array
from medmrf.files.images.stored import inverted
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError

LAYOUT_GROUP = 0x0028
PLAIN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
# pydicom's own decoders for some of these are under the GPL. imagecodecs has permissive ones for all.
CODECS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}
END_OF_IMAGE = b"\xff\xd9"


@dataclass(frozen=True, eq=False)
class Coding:
    """How a file holds its pixels, so that one frame is read without parsing the header again.

    `layout` is the header's part on pixels. Plain grey frames, as nearly all scans have, need none of it.
    """

    path: Path
    tag_at: int
    syntax: uid.UID
    photometric: str
    shape: tuple[int, ...]
    dtype: np.dtype
    bits_stored: int
    high_bit: int
    layout: Dataset | None

    @classmethod
    def of(cls, path: Path, dataset: Dataset, tags: Tags, tag_at: int) -> "Coding":
        syntax, photometric = dataset.file_meta.TransferSyntaxUID, tags.text("PhotometricInterpretation")
        allocated, samples = int(tags.number("BitsAllocated")), int(tags.number("SamplesPerPixel", default=1))
        stored = int(tags.number("BitsStored"))
        is_plain = syntax in PLAIN_SYNTAXES and samples == 1 and allocated in (8, 16, 32) and stored > 0
        has_table = photometric == "PALETTE COLOR" or "ModalityLUTSequence" in tags
        layout = None if is_plain and not has_table else dataset.group_dataset(LAYOUT_GROUP)
        if layout is not None:
            layout.file_meta = dataset.file_meta
        shape = (int(tags.number("Rows")), int(tags.number("Columns")), *[samples] * (samples > 1))
        dtype = np.dtype(f"<{'i' if tags.number('PixelRepresentation') else 'u'}{max(allocated // 8, 1)}")
        high_bit = int(tags.number("HighBit")) if is_plain else 0
        return cls(path, tag_at, syntax, photometric, shape, dtype, stored, max(high_bit, stored - 1), layout)

    def is_colour(self, as_labels: bool) -> bool:
        return len(self.shape) == 3 or (self.photometric == "PALETTE COLOR" and not as_labels)

    def stored(self, index: int) -> Array:
        """Return a frame's stored values, with a last axis for RGB."""
        if self.syntax == uid.DeflatedExplicitVRLittleEndian:
            return pixel_array(read_dataset(self.path, with_pixels=True), index=index)
        with self.path.open("rb") as file:
            file.seek(self.tag_at)
            is_implicit = (start := file.read(8))[4:6] not in (b"OB", b"OW", b"OF", b"OD", b"UN")
            order = ">" if self.syntax == uid.ExplicitVRBigEndian else "<"
            group, element = struct.unpack(f"{order}2H", start[:4].ljust(4))
            if (keyword := PIXEL_TAGS.get(group << 16 | element)) is None:
                raise EOFError("it has no pixel data")
            length = int.from_bytes(start[4:] if is_implicit else file.read(4), "little")
            if self.layout is not None:
                return self.decoded(file, index, keyword, "OB" if start[4:6] == b"OB" else "OW")
            size = math.prod(self.shape) * self.dtype.itemsize
            if length < (index + 1) * size:
                raise EOFError("the pixels end early")
            file.seek(index * size, io.SEEK_CUR)
            if keyword == "FloatPixelData":
                return read_array(file, self.shape, np.dtype("<f4"))
            return self._within_bits(read_array(file, self.shape, self.dtype))

    def decoded(self, source: Any, index: int, keyword: str = "PixelData", kind: str = "OW") -> Array:
        """Decode a frame from the value of a pixel element, or from a file that stands at it."""
        assert self.layout is not None
        if self.syntax in CODECS:
            count = int(self.layout.get("NumberOfFrames") or 1)
            return self._decompressed(get_frame(source, index, number_of_frames=count))
        if self.syntax.is_private or (self.syntax.is_compressed and self.syntax != uid.RLELossless):
            raise InputError(f"its pixels are coded as {self.syntax.name}, which cannot be read")
        options = as_pixel_options(self.layout, pixel_keyword=keyword, pixel_vr=kind)
        return get_decoder(self.syntax).as_array(source, index=index, **options)[0]

    def _decompressed(self, stream: bytes) -> Array:
        import imagecodecs

        # The decoders fill in what is missing.
        if END_OF_IMAGE not in stream[-1024:]:
            raise EOFError("the pixels end early")
        decode, is_colour = getattr(imagecodecs, CODECS[self.syntax]), len(self.shape) == 3
        if self.syntax in LOSSY_JPEG and self.photometric == "RGB" and b"JFIF" not in stream[:64]:
            values = decode(stream, colorspace="RGB", outcolorspace="RGB")
        else:
            values = decode(stream)
        if is_colour and values.shape != self.shape:
            values = np.moveaxis(values, 0, -1)
        if self.photometric.startswith("YBR_FULL") and self.syntax not in LOSSY_JPEG:
            values = convert_color_space(values, "YBR_FULL", "RGB")
        # Only JPEG 2000 knows of signs. The others give a negative number's bits.
        is_right = values.dtype.kind == self.dtype.kind
        values = values.astype(self.dtype, copy=False).reshape(self.shape)
        return values if is_right else self._within_bits(values)

    def _within_bits(self, values: Array) -> Array:
        """Drop the bits around the stored ones, where old files keep overlays, and extend the sign."""
        width = 8 * self.dtype.itemsize
        if self.bits_stored < width:
            values <<= max(width - 1 - self.high_bit, 0)
            values >>= width - self.bits_stored
        return values


def stored_frames(dataset: Dataset) -> Array:
    """Return all stored values as (frame, row, column), of a file that was read with its pixels."""
    if not any(keyword in dataset for keyword in PIXEL_TAGS.values()):
        raise EOFError("it has no pixel data")
    coding = Coding.of(Path(), dataset, Tags.of(dataset), 0)
    if coding.syntax not in CODECS:
        return dataset.pixel_array.reshape(-1, *coding.shape)
    return np.stack(
        [coding.decoded(dataset.PixelData, n) for n in range(int(dataset.get("NumberOfFrames") or 1))]
    )


def frame_values(coding: Coding, index: int, rescale: tuple[float, float], as_labels: bool) -> Array:
    """Return a frame in its modality's units and the narrowest type that holds them, or as RGB."""
    stored = coding.stored(index)
    if coding.is_colour(as_labels):
        return stored if stored.ndim == 3 else apply_color_lut(stored, coding.layout)[..., :3]
    if coding.photometric == "MONOCHROME1" and not as_labels:
        stored = inverted(stored, coding.bits_stored)
    if coding.layout is not None and coding.layout.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, coding.layout)
    slope, intercept = rescale
    if (slope, intercept) == (1, 0):
        return stored
    if slope.is_integer() and intercept.is_integer() and stored.dtype.kind != "f":
        ends = [slope * int(end) + intercept for end in (stored.min(), stored.max())]
        if -(2**15) <= min(ends) <= max(ends) < 2**15:
            # Whatever overflows on the way comes back, as the result fits.
            values = (
                stored.view(np.int16)
                if stored.itemsize == 2 and stored.dtype.isnative
                else stored.astype(np.int16)
            )
            if slope != 1:
                values = values * np.int64(slope).astype(np.int16)
            return values + np.int64(intercept).astype(np.int16)
    return stored * np.float32(slope) + np.float32(intercept)
