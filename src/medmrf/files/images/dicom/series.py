"""From a DICOM file, or a folder as a hospital exports it, to one image."""

import filecmp
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from medmrf.files.images.dicom.frames import (
    Frame,
    frames_of,
    looks_like_dicom,
    read_dataset,
    without_warnings,
)
from medmrf.files.images.dicom.pixels import grey_values, stored_frames
from medmrf.files.images.folders import files_below
from medmrf.files.images.placement import Placement, Stored
from medmrf.files.limits import check_voxel_count
from medmrf.files.reading import reading
from medmrf.runtime.arrays import Array, Ints
from medmrf.runtime.errors import InputError

Stack = list[Frame]

# Headers round positions and directions to a few decimals.
SAME_POSITION_MM = 0.01
SAME_STEP_SHARE = 0.002
# A slice may lie this share of a gap away from its place in an even stack.
EVEN_GAP_SHARE = 0.1
# These lie beside a scan and are no scan themselves.
NOT_SCANS = ("SEG", "RTDOSE")
LISTED_SERIES = 12


def read_dicom(path: Path, series: str | int | None = None, as_labels: bool = False) -> Stored:
    with without_warnings():
        stack = chosen_stack(path, series)
        placement = _placement(stack)
        slices: dict[Frame, Array] = {}
        for file, frames in itertools.groupby(sorted(stack, key=lambda frame: frame.path), lambda f: f.path):
            with reading(file, "DICOM"):
                dataset = read_dataset(file, with_pixels=True)
                stored = stored_frames(dataset)
                slices |= {
                    frame: grey_values(dataset, frame.index, stored[frame.index], as_labels)
                    for frame in frames
                }
    return Stored(np.stack([slices[frame] for frame in stack]).reshape(placement.shape), placement)


def read_dicom_placement(path: Path, series: str | int | None) -> Placement:
    with without_warnings():
        return _placement(chosen_stack(path, series))


def chosen_stack(path: Path, series: str | int | None) -> Stack:
    """Return the frames of the only series, or of the one that `series` names, in slice order."""
    stacks = _labelled(_stacks(_frames_below(path)))
    if series is None:
        scans = {label: stack for label, stack in stacks.items() if "LOCALIZER" not in stack[0].image_type}
        fitting = scans if len(scans) == 1 else stacks
    else:
        wanted = str(series).strip().casefold()
        fitting = {label: stack for label, stack in stacks.items() if label == wanted} or {
            label: stack
            for label, stack in stacks.items()
            if wanted in (stack[0].series_number, stack[0].series_uid, stack[0].description.casefold())
        }
    if not fitting:
        raise InputError(f"{path}: it has no series {series}, only {_listing(stacks)}")
    if len(fitting) > 1:
        raise InputError(
            f"{path}: it holds {len(fitting)} series, echoes or phases; "
            f"choose one with --series or a series column: {_listing(fitting)}"
        )
    (stack,) = fitting.values()
    check_voxel_count(path, (*stack[0].shape[::-1], len(stack)))
    if "MOSAIC" in stack[0].image_type:
        raise InputError(f"{path}: its slices are tiled as a mosaic; convert it to NIfTI first")
    return stack


def _frames_below(path: Path) -> list[Frame]:
    if path.name.upper() == "DICOMDIR" and path.is_file():
        path = path.parent
    frames: list[Frame] = []
    seen: dict[str, Path] = {}
    for file in _dicom_files(path) if path.is_dir() else [path]:
        with reading(file, "DICOM"):
            dataset = read_dataset(file)
            kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
            if "Columns" not in dataset and (not kind or "Image Storage" in kind.name):
                raise EOFError("the header ends early")
            if "Columns" not in dataset or dataset.get("Modality") in NOT_SCANS:
                if file == path:
                    raise InputError(f"it is no image, but {kind.name}")
                continue
            own = frames_of(file, dataset)
            # Exports often hold a file twice.
            twin = seen.setdefault(own[0].instance_uid, file)
            if twin == file or not filecmp.cmp(twin, file, shallow=False):
                frames += own
    if not frames:
        raise InputError(
            f"{path}: the folder holds no DICOM images; name other files one by one or in a table"
        )
    return frames


def _dicom_files(folder: Path) -> list[Path]:
    """Leave out viewers and notes, but not a slice whose copy broke off: that is named like the others."""

    def pattern(file: Path) -> tuple[Path, str]:
        return file.parent, re.sub(r"\d+", "0", file.name)

    files = files_below(folder)
    patterns = {pattern(file) for file in files if looks_like_dicom(file)}
    return [file for file in files if pattern(file) in patterns or file.suffix.lower() == ".dcm"]


def _stacks(frames: Sequence[Frame]) -> list[Stack]:
    """Group frames that can be slices of one volume."""
    series: dict[tuple[object, ...], list[Stack]] = {}
    for frame in sorted(frames, key=lambda frame: frame.repeat_order):
        # Without positions only the frames of one file stack up, and those of a film do not.
        apart = None if frame.position is not None else (frame.path, frame.is_film and frame.index)
        groups = series.setdefault((frame.series_uid, frame.series_number, frame.shape, apart), [])
        tolerance = SAME_STEP_SHARE * frame.spacing.max()
        for group in groups:
            if np.abs(group[0].in_plane_steps - frame.in_plane_steps).max() < tolerance:
                group.append(frame)
                break
        else:
            groups.append([frame])
    return [stack for groups in series.values() for group in groups for stack in _without_repeats(group)]


def _without_repeats(frames: Stack) -> list[Stack]:
    """Sort frames along their normal. The second frame at each position goes to a second stack, and so on."""
    if frames[0].position is None:
        return [frames]
    heights = np.array([frame.position for frame in frames]) @ frames[0].normal
    order = np.argsort(heights, kind="stable")
    levels = np.split(order, np.flatnonzero(np.diff(heights[order]) > SAME_POSITION_MM) + 1)
    if len({len(level) for level in levels}) > 1:
        # Counting would mix the phases up, so only a tag that keeps them apart can sort them.
        return _split_by_tag(frames, levels)
    return [[frames[index] for index in repeat] for repeat in np.sort(levels, axis=1).T]


def _split_by_tag(frames: Stack, levels: Sequence[Ints]) -> list[Stack]:
    most = max(map(len, levels))
    for tags in zip(*(frame.repeat_order for frame in frames), strict=True):
        if len(set(tags)) == most and all(len({tags[i] for i in level}) == len(level) for level in levels):
            return [
                [frames[i] for level in levels for i in level if tags[i] == tag] for tag in sorted(set(tags))
            ]
    return [[frames[index] for level in levels for index in level]]


def _labelled(stacks: Sequence[Stack]) -> dict[str, Stack]:
    """Label stacks by their series number, as 3, or as 3_1 and 3_2 where they share it."""
    stacks = sorted(stacks, key=lambda stack: (stack[0].series_number.zfill(12), stack[0].series_uid))
    totals, counts = Counter(stack[0].series_number for stack in stacks), Counter[str]()
    labelled = {}
    for stack in stacks:
        number = stack[0].series_number
        counts[number] += 1
        labelled[number if totals[number] == 1 else f"{number}_{counts[number]}"] = stack
    return labelled


def _listing(stacks: dict[str, Stack]) -> str:
    entries = []
    for label, (first, *rest) in itertools.islice(stacks.items(), LISTED_SERIES):
        name = f"{first.modality} {first.description}".strip()
        entries.append(f"{label} ({name}, {first.shape[1]} × {first.shape[0]} × {len(rest) + 1})")
    if len(stacks) > LISTED_SERIES:
        entries.append(f"and then {', '.join(list(stacks)[LISTED_SERIES:][:100])}")
    return ", ".join(entries)


def _placement(stack: Stack) -> Placement:
    return replace(_geometry(stack), frame_of_reference=stack[0].frame_of_reference)


def _geometry(stack: Stack) -> Placement:
    first, shape = stack[0], (len(stack), *stack[0].shape)
    if len(stack) == 1:
        return first.placement()
    if first.position is None:
        has_spacing = first.has_spacing and first.thickness is not None
        steps = np.column_stack([first.in_plane_steps, first.normal * (first.thickness or 1.0)])
        return Placement.from_steps(shape, steps if has_spacing else np.eye(3), np.zeros(3), has_spacing)
    positions = np.array([frame.position for frame in stack])
    step = (positions[-1] - positions[0]) / (len(stack) - 1)
    astray = np.linalg.norm(positions - np.linspace(positions[0], positions[-1], len(stack)), axis=1)
    if astray.max() > EVEN_GAP_SHARE * np.linalg.norm(step):
        raise InputError(_unevenness(stack))
    steps = np.column_stack([first.in_plane_steps, step])
    return Placement.from_steps(shape, steps, positions[0], first.has_spacing)


def _unevenness(stack: Stack) -> str:
    heights = np.array([frame.position for frame in stack]) @ stack[0].normal
    gaps = np.diff(heights)
    if gaps.min() <= SAME_POSITION_MM:
        return f"only some positions repeat, as at {heights[gaps.argmin()]:.6g} mm; a phase is incomplete"
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    odd = int(np.abs(gaps - usual).argmax())
    if abs(gaps[odd] - usual) <= SAME_POSITION_MM:
        return "its slices are shifted sideways against each other, so they make no regular volume"
    return (
        f"there is a gap of {gaps[odd]:.4g} mm between the slices at {heights[odd]:.6g} and "
        f"{heights[odd + 1]:.6g} mm, where others are {usual:.4g} mm apart; "
        "a slice is missing or the gaps are uneven"
    )
