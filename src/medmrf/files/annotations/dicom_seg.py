"""Masks out as DICOM SEG. This is the one output that names the patient, as the standard demands."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from medmrf import __version__
from medmrf.files.atomic import replacing_file
from medmrf.files.images.image_files import format_of
from medmrf.files.reading import reading
from medmrf.runtime.arrays import Bools
from medmrf.runtime.errors import InputError

# highdicom copies these from the source, and anonymisers often delete them.
COPIED_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
# Far above a scanner's own series, so that viewers list it last.
SERIES_NUMBER = 9000
MAX_LABEL_CHARACTERS = 64


def check_highdicom() -> None:
    if find_spec("highdicom") is None:
        raise InputError("DICOM SEG needs highdicom: install medmrf with its `dicom-seg` extra")


def check_dicom_seg(source: str | Path) -> None:
    """Refuse, before any long work, an export that cannot be made."""
    check_highdicom()
    if format_of(source) != "DICOM":
        raise InputError(f"{source}: DICOM SEG refers to DICOM images, and this is not one")


def write_dicom_seg(
    path: str | Path, masks: Mapping[str, Bools], source: str | Path, series: str | int | None = None
) -> None:
    """Write masks that lie on the grid of `read_image(source, series=series)`."""
    check_dicom_seg(source)
    if not masks:
        raise InputError(f"{path}: there are no masks to write")
    import highdicom
    from pydicom.sr.codedict import codes

    from medmrf.files.images.dicom.frames import read_dataset, without_warnings
    from medmrf.files.images.dicom.series import chosen_stack

    with reading(Path(source), "a DICOM image that a SEG can refer to"), without_warnings():
        stack = chosen_stack(Path(source), series)
        images = {file: read_dataset(file) for file in dict.fromkeys(frame.path for frame in stack)}
        first_frames, count = {}, 0
        for file, image in images.items():
            first_frames[file], count = count, count + int(image.get("NumberOfFrames") or 1)
            for keyword in COPIED_KEYWORDS:
                image.setdefault(keyword, "")
        pixels = np.zeros((count, *stack[0].shape, len(masks)), bool)
        for segment, mask in enumerate(masks.values()):
            if mask.shape[-2:] != stack[0].shape or mask.size != len(stack) * mask.shape[-2] * mask.shape[-1]:
                raise InputError(f"a mask of shape {mask.shape} does not lie on it")
            pixels[[first_frames[frame.path] + frame.index for frame in stack], ..., segment] = mask
        algorithm = highdicom.AlgorithmIdentificationSequence(
            "medmrf", codes.DCM.ArtificialIntelligence, __version__
        )
        descriptions = [
            highdicom.seg.SegmentDescription(
                number,
                name[:MAX_LABEL_CHARACTERS],
                codes.SCT.AnatomicalStructure,
                codes.SCT.Organ,
                "AUTOMATIC",
                algorithm,
            )
            for number, name in enumerate(masks, start=1)
        ]
        segmentation = highdicom.seg.Segmentation(
            list(images.values()),
            pixels,
            "BINARY",
            descriptions,
            series_instance_uid=highdicom.UID(),
            series_number=SERIES_NUMBER,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="medmrf",
            manufacturer_model_name="medmrf",
            software_versions=__version__,
            device_serial_number="0",
            series_description="medmrf, for research only",
            specific_character_set="ISO_IR 192",
        )
    with replacing_file(path) as partial, without_warnings():
        segmentation.save_as(partial)
