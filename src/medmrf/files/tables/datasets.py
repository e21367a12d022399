"""nnU-Net and Medical Segmentation Decathlon folders, as they are."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from medmrf.files.images.folders import files_below
from medmrf.files.images.image_files import is_picture, stem_of
from medmrf.files.reading import read_text, reading
from medmrf.runtime.errors import InputError

DESCRIPTION = "dataset.json"


class Labelled(NamedTuple):
    """One training case. `volume` counts from 1, in an image that holds all channels."""

    id: str
    image: Path
    volume: str | None
    labels: Path


def is_dataset(path: str | Path) -> bool:
    return (Path(path) / DESCRIPTION).is_file() or Path(path).name == DESCRIPTION


def read_dataset_folder(path: Path, channel: str | int | None) -> tuple[list[Labelled], dict[int, str]]:
    """Return the training cases in one channel, and the names of the label values."""
    file = path / DESCRIPTION if path.is_dir() else path
    text = read_text(file)
    with reading(file, "an nnU-Net or Decathlon description"):
        description = json.loads(text)
        named = description.get("channel_names") or description.get("modality") or {"0": "image"}
        channels = {int(number): str(name) for number, name in named.items()}
        cases = [_case(*files, channels, channel) for files in _files(file.parent, description)]
        if not cases:
            raise InputError("there are no label maps in labelsTr")
        return cases, _label_names(description["labels"])


def _files(folder: Path, description: Mapping[str, Any]) -> list[tuple[str, list[Path], Path]]:
    """List each case's ID, its images (one a channel, or one for all) and its label map."""
    if listed := description.get("dataset"):
        return [
            (name, [folder / p for p in case["images"]], folder / case["label"])
            for name, case in listed.items()
        ]
    images: dict[str, list[Path]] = {}
    for image in files_below(folder / "imagesTr"):
        if stem_of(image) != image.name:
            images.setdefault(stem_of(image), []).append(image)
            name, _, number = stem_of(image).rpartition("_")
            if len(number) == 4 and number.isdecimal():
                images.setdefault(name, []).append(image)
    if training := description.get("training"):
        pairs = [(stem_of(case["image"]), folder / case["label"]) for case in training]
    else:
        pairs = [
            (stem_of(path), path) for path in files_below(folder / "labelsTr") if stem_of(path) != path.name
        ]
    for name, labels in pairs:
        if name not in images:
            raise InputError(f"{labels.name} has no image in imagesTr")
    return [(name, images[name], labels) for name, labels in pairs]


def _case(
    name: str, images: list[Path], labels: Path, channels: Mapping[int, str], channel: str | int | None
) -> Labelled:
    # nnU-Net counts the colours of one picture as channels.
    if channel is None and (len(channels) == 1 or (len(images) == 1 and is_picture(images[0]))):
        return Labelled(name, images[0], None, labels)
    wanted = str(channel).casefold()
    chosen = [number for number in channels if str(number) == wanted] or [
        number for number, called in channels.items() if called.casefold() == wanted
    ]
    if len(chosen) != 1:
        listing = ", ".join(f"{number} ({called})" for number, called in channels.items())
        raise InputError(f"a model learns from one channel; choose it with --channel: {listing}")
    if len(images) == 1 and stem_of(images[0]) == name:
        return Labelled(name, images[0], str(chosen[0] + 1), labels)
    if len(images) != len(channels):
        raise InputError(f"{name} has {len(images)} of its {len(channels)} channels as files")
    return Labelled(name, images[sorted(channels).index(chosen[0])], None, labels)


def _label_names(labels: Mapping[str, Any]) -> dict[int, str]:
    """The Decathlon maps values to names. nnU-Net maps names to values, or to regions of several."""
    if "ignore" in labels:
        raise InputError("its label 'ignore' marks voxels as not labelled, but medmrf needs whole structures")
    if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
        names = {int(key): name for key, name in labels.items()}
    else:
        regions = {name: values if isinstance(values, list) else [values] for name, values in labels.items()}
        names = {int(values[0]): name for name, values in regions.items() if len(values) == 1}
    return {value: name for value, name in names.items() if value != 0}
