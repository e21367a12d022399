"""Masks out as DICOM SEG. This is the one output that names the patient, as the standard demands.

highdicom refuses much that archives export: films, one volume of several, anonymised tags. So it builds the
SEG on plain stand-ins for the slices, and the references and the patient are put right afterwards.
"""

import copy
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from medmrf import __version__
from medmrf.files.atomic import replacing_file
from medmrf.files.images.image_files import format_of, read_grid
from medmrf.files.images.placement import Placement
from medmrf.files.reading import reading, without_warnings
from medmrf.imaging.image import apply_affine
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

    from medmrf.files.images.dicom.frames import Frame

# highdicom wants these of a source, if only empty.
IDENTITY_KEYWORDS = (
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
    """Write masks as a binary DICOM SEG that refers to their images. This needs the extra `dicom-seg`.

    Parameters
    ----------
    path : str or Path
        The file to write. It carries the patient's name and ID.
    masks : mapping of str to boolean array
        Each structure's mask, on the grid of `read_image(source, series=series)`.
    source : str or Path
        The DICOM file or folder that was outlined.
    series : str or int, optional
        Which of its series, volumes or frames.
    """
    check_dicom_seg(source)
    if not masks:
        raise InputError(f"{path}: there are no masks to write")
    from medmrf.files.images.dicom.choosing import chosen_stack
    from medmrf.files.images.dicom.tags import read_dataset

    grid = read_grid(source, series=series)
    placement = Placement.of(grid)
    with reading(Path(source), "a DICOM image that a SEG can refer to"), without_warnings():
        if shapes := {mask.shape for mask in masks.values()} - {grid.shape}:
            raise InputError(f"a mask of shape {shapes.pop()} does not lie on it")
        frames = list(chosen_stack(Path(source), series))
        images = {file: read_dataset(file) for file in dict.fromkeys(frame.path for frame in frames)}
        for keyword in "SOPInstanceUID", "SOPClassUID", "SeriesInstanceUID", "StudyInstanceUID":
            if not all(image.get(keyword) for image in images.values()):
                raise InputError(f"a SEG must refer to its {keyword}, which has been removed")
        positions = [
            apply_affine(placement.affine, (number, 0, 0)) if frame.position is None else frame.position
            for number, frame in enumerate(frames)
        ]
        # Slices at uneven gaps were resampled, and each takes the mask that lies nearest.
        levels = np.rint(apply_affine(np.linalg.inv(placement.affine), positions)[:, 0]).astype(int)
        pixels = np.stack([mask.reshape(placement.volume_shape) for mask in masks.values()], axis=-1)
        first = images[frames[0].path]
        stand_ins = _stand_ins(frames, positions, first, placement)
        segmentation = _segmentation(
            stand_ins, pixels[levels.clip(0, len(pixels) - 1)].astype(bool), list(masks)
        )
        # highdicom looks up what to copy by the class, which an anonymiser may have hashed.
        identity = copy.deepcopy(first)
        identity.SOPClassUID = stand_ins[0].SOPClassUID
        segmentation.copy_patient_and_study_information(identity)
        real = {
            each.SOPInstanceUID: (images[f.path], f.index) for each, f in zip(stand_ins, frames, strict=True)
        }
        _refer_to(segmentation, real)
    with replacing_file(path) as partial, without_warnings():
        segmentation.save_as(partial)


def _stand_ins(
    frames: Sequence["Frame"], positions: Sequence[Floats], first: "Dataset", placement: Placement
) -> list["Dataset"]:
    from pydicom import Dataset, uid
    from pydicom.valuerep import format_number_as_ds

    def decimals(numbers: Floats) -> list[str]:
        return [format_number_as_ds(float(number)) for number in numbers]

    spacing = np.linalg.norm(placement.steps, axis=0)
    shared: dict[Any, Any] = dict.fromkeys(IDENTITY_KEYWORDS, "") | {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "StudyInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
        "Modality": first.get("Modality") or "OT",
        "Rows": first.Rows,
        "Columns": first.Columns,
    }
    if first.get("LossyImageCompression") == "01":
        shared["LossyImageCompression"] = "01"
    is_placed = len(frames) > 1 or frames[0].position is not None
    if is_placed or placement.has_spacing:
        shared["PixelSpacing"] = decimals(spacing[1::-1])
    if is_placed:
        shared["FrameOfReferenceUID"] = first.get("FrameOfReferenceUID") or uid.generate_uid()
        shared["ImageOrientationPatient"] = decimals((placement.steps / spacing)[:, :2].T.ravel())
        shared["SliceThickness"] = first.get("SliceThickness") or decimals(spacing)[2]
    stand_ins = [Dataset() for _ in frames]
    for stand_in, position in zip(stand_ins, positions, strict=True):
        stand_in.update(shared)
        stand_in.SOPInstanceUID = uid.generate_uid()
        if is_placed:
            stand_in.ImagePositionPatient = decimals(position)
    return stand_ins


def _segmentation(sources: Sequence["Dataset"], pixels: Bools, names: Sequence[str]) -> "Dataset":
    import highdicom
    from pydicom.sr.codedict import codes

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
        for number, name in enumerate(names, start=1)
    ]
    return highdicom.seg.Segmentation(
        sources,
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
        # highdicom warns where that would leave no frame.
        omit_empty_frames=bool(pixels.any()),
    )


def _refer_to(segmentation: "Dataset", real: Mapping[str, tuple["Dataset", int]]) -> None:
    """Turn each reference to a stand-in into one to its image and frame."""
    from pydicom import Dataset

    def named(item: Dataset, image: Dataset) -> Dataset:
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = image.SOPClassUID, image.SOPInstanceUID
        return item

    series: dict[str, dict[str, Dataset]] = {}
    for image, _ in real.values():
        series.setdefault(image.SeriesInstanceUID, {})[image.SOPInstanceUID] = named(Dataset(), image)
    segmentation.ReferencedSeriesSequence = [Dataset() for _ in series]
    for item, (uid, instances) in zip(segmentation.ReferencedSeriesSequence, series.items(), strict=True):
        item.SeriesInstanceUID, item.ReferencedInstanceSequence = uid, list(instances.values())
    for element in segmentation.iterall():
        for item in element.value if element.keyword == "SourceImageSequence" else ():
            if item.ReferencedSOPInstanceUID in real:
                image, index = real[item.ReferencedSOPInstanceUID]
                if int(image.get("NumberOfFrames") or 1) > 1:
                    item.ReferencedFrameNumber = index + 1
                named(item, image)
