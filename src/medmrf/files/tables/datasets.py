"""nnU-Net and Medical Segmentation Decathlon folders, as they are."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from medmrf.files.images.folders import files_below
from medmrf.files.images.image_files import is_picture, stem_of
from medmrf.files.names import distinct_names
from medmrf.files.reading import read_text, reading
from medmrf.files.tables.case_files import CaseFiles
from medmrf.runtime.errors import InputError

DESCRIPTION = "dataset.json"


def is_dataset(path: str | Path) -> bool:
    return (Path(path) / DESCRIPTION).is_file() or Path(path).name == DESCRIPTION


def read_dataset_folder(path: Path) -> list[CaseFiles]:
    """List the training cases."""
    file = path / DESCRIPTION if path.is_dir() else path
    text = read_text(file)
    with reading(file, "an nnU-Net or Decathlon description"):
        description = json.loads(text)
        channels, naming = _channel_names(description), _naming(description["labels"])
        cases = [
            replace(case_of_channels(name, images, channels), labels=labels, **naming)
            for name, images, labels in _files(file.parent, description)
        ]
        if not cases:
            raise InputError("there are no label maps in labelsTr")
        return cases


def channel_names_beside(folder: Path) -> list[str]:
    """Return the channels of the data set that holds a folder of images, such as imagesTs, if one does."""
    if not (file := folder / ".." / DESCRIPTION).is_file():
        return []
    text = read_text(file)
    with reading(file, "an nnU-Net or Decathlon description"):
        return _channel_names(json.loads(text))


def by_case(images: Iterable[Path]) -> dict[str, dict[int, Path]]:
    """Group the files that are named as nnU-Net's channels, NAME_0000 and on."""
    cases: dict[str, dict[int, Path]] = {}
    for image in images:
        name, _, number = stem_of(image).rpartition("_")
        if name and len(number) == 4 and number.isdecimal():
            cases.setdefault(name, {})[int(number)] = image
    return cases


def case_of_channels(name: str, images: Mapping[int, Path], channels: Sequence[str]) -> CaseFiles:
    """Name a case's files by their numbers. One file numbered -1 holds all the channels."""
    first = images[min(images)]
    # nnU-Net counts the colours of one picture as channels.
    if len(images) == 1 and (
        min(images) < 0 or (min(images) == 0 and (is_picture(first) or not channels[1:]))
    ):
        return CaseFiles(name, first, channel_names=tuple(channels))
    if missing := [channel for number, channel in enumerate(channels) if number not in images]:
        raise InputError(f"case {name} lacks the channel {missing[0]}")
    if max(images) >= len(channels):
        raise InputError(
            f"case {name} has an extra channel, {images[max(images)].name}, beyond {', '.join(channels)}"
        )
    return CaseFiles(
        name, first, channels={channel: images[number] for number, channel in enumerate(channels)}
    )


def _channel_names(description: Mapping[str, Any]) -> list[str]:
    """Channels may share a name, because nnU-Net takes it for the way to normalise them."""
    named = description.get("channel_names") or description.get("modality") or {"0": "image"}
    return distinct_names(str(named[number]) for number in sorted(named, key=int))


def _files(folder: Path, description: Mapping[str, Any]) -> list[tuple[str, dict[int, Path], Path]]:
    """List each case's ID, its images by channel and its label map."""

    def images_in(name: str) -> list[Path]:
        return [path for path in files_below(folder / name) if stem_of(path) != path.name]

    if listed := description.get("dataset"):
        return [
            (name, {n: folder / path for n, path in enumerate(case["images"])}, folder / case["label"])
            for name, case in listed.items()
        ]
    files = images_in("imagesTr")
    images = {stem_of(path): {-1: path} for path in files} | by_case(files)
    if training := description.get("training"):
        pairs = [(stem_of(case["image"]), folder / case["label"]) for case in training]
    else:
        pairs = [(stem_of(path), path) for path in images_in("labelsTr")]
    for name, labels in pairs:
        if name not in images:
            raise InputError(f"{labels.name} has no image in imagesTr")
    return [(name, images[name], labels) for name, labels in pairs]


def _naming(labels: Mapping[str, Any]) -> dict[str, Any]:
    """The Decathlon maps values to names. nnU-Net maps names to values, or to regions of several."""
    members: list[tuple[str, tuple[int, ...]]]
    if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
        members = [(name, (int(key),)) for key, name in labels.items()]
    else:
        members = [
            (name, tuple(map(int, values if isinstance(values, list) else [values])))
            for name, values in labels.items()
        ]
    ignore = next((values[0] for name, values in members if name == "ignore"), None)
    members = [(name, values) for name, values in members if name != "ignore" and any(values)]
    regions = dict(
        zip(distinct_names(name for name, _ in members), (values for _, values in members), strict=True)
    )
    return {
        "names": {values[0]: name for name, values in members if len(values) == 1},
        "regions": regions if any(values[1:] for values in regions.values()) else {},
        "ignore": ignore,
        "names_are_complete": True,
    }
