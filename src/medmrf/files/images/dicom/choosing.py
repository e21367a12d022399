"""Finding the scans in a file, or in a folder as a hospital exports it, and choosing one."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from medmrf.files.images.dicom.frames import Frame, frames_of
from medmrf.files.images.dicom.mosaics import tiles_of
from medmrf.files.images.dicom.stacks import Scan, Stack, scans_of
from medmrf.files.images.dicom.tags import looks_like_dicom, read_header
from medmrf.files.images.folders import files_below
from medmrf.files.images.stored import HOW_TO_CHOOSE
from medmrf.files.reading import reading, without_warnings
from medmrf.runtime.errors import InputError

# These lie beside a scan and are no scan themselves.
NOT_SCANS = ("SEG", "RTDOSE")
AUXILIARY_TYPES = {"LOCALIZER", "SCREEN SAVE", "DOSE_INFO", "CT_SOM5 PROT"}
LISTED_SERIES = 12


def chosen_stack(path: Path, series: str | int | None) -> Stack:
    """Return the frames of the only volume, or of the one that `series` names, in slice order."""
    stacks = chosen_scan(path, series)
    if len(stacks) > 1:
        raise InputError(f"{path}: {choices(stacks)}")
    (stack,) = stacks.values()
    if stack[0].corner is not None:
        raise InputError(f"{path}: its slices are tiles of a mosaic, which other DICOM files cannot refer to")
    return stack


def chosen_scan(path: Path, series: str | int | None) -> dict[str, Stack]:
    """Return by their labels the stacks of the only scan, or those of one scan that `series` names."""
    with without_warnings():
        scans = scans_of(_frames_below(path))
        stacks = _labelled(scans)
    scan_of = {id(stack): number for number, scan in enumerate(scans) for stack in scan}
    wanted = str(series).strip().casefold()
    if series is None:
        passed_over = {number for number, scan in enumerate(scans) if _is_auxiliary(scan[0], scans)}
        fitting = {label: s for label, s in stacks.items() if scan_of[id(s)] not in passed_over} or stacks
    elif (
        len(scans) == 1 < len(stacks)
        and wanted.isdecimal()
        and 0 < int(wanted) <= len(stacks)
        and (path.is_file() or wanted != scans[0][0][0].series_number)
    ):
        # As in any 4D file.
        fitting = dict([list(stacks.items())[int(wanted) - 1]])
    else:
        fitting = {label: stack for label, stack in stacks.items() if label == wanted} or {
            label: stack
            for label, stack in stacks.items()
            if wanted in (stack[0].series_number, stack[0].series_uid, stack[0].description.casefold())
            and not _is_reference_picture(stack, scans)
        }
        fitting = fitting or {label: s for label, s in stacks.items() if wanted == f"b{s[0].repeat.b_value}"}
    if not fitting:
        raise InputError(f"{path}: it has no series {series}, only {_listing(stacks)}")
    if len({scan_of[id(stack)] for stack in fitting.values()}) > 1:
        raise InputError(f"{path}: {choices(fitting)}")
    first = next(iter(fitting.values()))[0]
    if "MOSAIC" in first.image_type and first.corner is None:
        raise InputError(f"{path}: its slices are tiled as a mosaic, but the header no longer says how")
    return fitting


def choices(stacks: dict[str, Stack]) -> str:
    firsts = [stack[0] for stack in stacks.values()]
    are_slices = all(f.position is None and f.modality in ("CT", "MR", "PT") and f.index == 0 for f in firsts)
    cause = "files that state no position and orientation" if are_slices else "series, echoes or phases"
    return f"it holds {len(stacks)} {cause}; choose one with {HOW_TO_CHOOSE}: {_listing(stacks)}"


def _frames_below(path: Path) -> list[Frame]:
    if path.name.upper() == "DICOMDIR" and path.is_file():
        path = path.parent
    if not path.is_dir():
        return _frames_in(path, is_alone=True) or []
    found = {file: _frames_in(file) for file in files_below(path)}
    # Viewers and notes are left out, but not a slice whose copy broke off: that is named like the others.
    if strays := [file for file, frames in found.items() if frames is None]:
        patterns = {_pattern(file) for file, frames in found.items() if frames is not None}
        for file in strays:
            if _pattern(file) in patterns or file.suffix.lower() == ".dcm":
                _frames_in(file, is_alone=True)
    if not (frames := [frame for frames in found.values() for frame in frames or []]):
        raise InputError(
            f"{path}: the folder holds no DICOM images; name other files one by one or in a table"
        )
    return frames


def _frames_in(path: Path, is_alone: bool = False) -> list[Frame] | None:
    """Among other files, one that is not DICOM gives None, and one that is no scan gives no frames."""
    with reading(path, "DICOM"), path.open("rb") as file:
        if not is_alone and not looks_like_dicom(file):
            return None
        dataset = read_header(file)
        if "Columns" in dataset:
            frames = frames_of(path, dataset, file.tell())
            if frames[0].modality not in NOT_SCANS:
                return tiles_of(frames[0], dataset) if "MOSAIC" in frames[0].image_type else frames
        kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        if not kind or ("Image Storage" in kind.name and "Columns" not in dataset):
            raise EOFError("the header ends early")
        if is_alone:
            raise InputError(f"it is no image, but {kind.name}")
        return []


def _pattern(file: Path) -> tuple[Path, str]:
    return file.parent, re.sub(r"\d+", "0", file.name)


def _is_auxiliary(stack: Stack, scans: Sequence[Scan]) -> bool:
    """Tell localizers, dose screens and the like."""
    first = stack[0]
    is_unplaced = first.position is None and not first.plane.has_spacing
    # A screen may copy the geometry of the volume that it reports on.
    is_screen = first.is_capture and len(stack) == 1 and (is_unplaced or any(len(s[0]) > 2 for s in scans))
    return (
        is_screen
        or bool(AUXILIARY_TYPES.intersection(first.image_type))
        or _is_reference_picture(stack, scans)
    )


def _is_reference_picture(stack: Stack, scans: Sequence[Scan]) -> bool:
    """Reformats come with a lone picture across them that shows where they lie."""
    first = stack[0]
    return (
        len(stack) == 1
        and first.position is not None
        and any(
            len(other) > 2
            and other[0].series_uid == first.series_uid
            and abs(other[0].plane.normal @ first.plane.normal) < 0.9
            for other, *_ in scans
        )
    )


def _labelled(scans: Sequence[Scan]) -> dict[str, Stack]:
    """Label stacks by their series number, as 3, or as 3_1 and 3_2 where they share it."""
    stacks = [stack for scan in scans for stack in scan]
    totals, counts = Counter(stack[0].series_number for stack in stacks), Counter[str]()

    def order(stack: Stack) -> tuple[object, ...]:
        first = stack[0]
        repeat = (
            min((*f.repeat.listing_order, f.index) for f in stack) if totals[first.series_number] > 1 else ()
        )
        return first.series_number.zfill(12), first.series_uid, repeat

    labelled = {}
    for stack in sorted(stacks, key=order):
        number = stack[0].series_number
        counts[number] += 1
        labelled[number if totals[number] == 1 else f"{number}_{counts[number]}"] = stack
    return labelled


def _listing(stacks: dict[str, Stack]) -> str:
    entries = []
    for label, (first, *rest) in itertools.islice(stacks.items(), LISTED_SERIES):
        with without_warnings():
            b_value = f" b={first.repeat.b_value}" if first.repeat.b_value else ""
        name = f"{first.modality} {first.description}".strip() + b_value
        entries.append(f"{label} ({name}, {first.shape[1]} × {first.shape[0]} × {len(rest) + 1})")
    if len(stacks) > LISTED_SERIES:
        entries.append(f"and then {', '.join(list(stacks)[LISTED_SERIES:][:100])}")
    return ", ".join(entries)
