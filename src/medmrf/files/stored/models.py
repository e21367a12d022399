"""Models and saved training states on disk.

A model is a tree of frozen dataclasses. Its archive describes that tree in JSON, with the arrays
beside it. Renaming a class or a field changes the format: raise the version and migrate in `_load`.
"""

import dataclasses
import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from medmrf.files.reading import reading
from medmrf.files.stored.archives import read_archive, write_archive
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError
from medmrf.segmentation.checkpoints import TrainingState
from medmrf.segmentation.model import Model

FORMAT_VERSION = 1
MODEL_FORMAT, STATE_FORMAT = "medmrf model", "medmrf training state"
# The only classes that a file can name, each with its module.
STORED_CLASSES = {
    "Architecture": "segmentation.appearance.network.architecture",
    "Curve": "segmentation.contours.parts",
    "DistancePrior": "segmentation.surfaces.prior",
    "NetworkAppearance": "segmentation.appearance.network.appearance",
    "Parts": "segmentation.contours.parts",
    "PictureModel": "segmentation.picture_model",
    "PredictionSettings": "segmentation.appearance.network.appearance",
    "Poses": "segmentation.contours.poses",
    "RegionStatistics": "segmentation.surfaces.regions",
    "SurfaceModel": "segmentation.surfaces.model",
    "Template": "segmentation.surfaces.template",
    "TemplateAppearance": "segmentation.appearance.descriptors.templates",
    "TrainingState": "segmentation.checkpoints",
    "VolumeFrames": "segmentation.volume_frames",
    "VolumeModel": "segmentation.volume_model",
}


def save_model(model: Model, path: str | Path) -> None:
    """Write a model atomically. It holds no training image and no identifier of a case."""
    _save(model, Path(path), MODEL_FORMAT)


def load_model(path: str | Path) -> Model:
    return _load(Path(path), MODEL_FORMAT, Model)


@dataclass(frozen=True)
class CheckpointFile:
    """Keeps a training run's state in a file: pass it to `train` as `checkpoint`."""

    path: str | Path

    def __str__(self) -> str:
        return str(self.path)

    def load(self) -> TrainingState | None:
        return _load(Path(self.path), STATE_FORMAT, TrainingState) if Path(self.path).exists() else None

    def save(self, state: TrainingState) -> None:
        _save(state, Path(self.path), STATE_FORMAT)

    def remove(self) -> None:
        Path(self.path).unlink(missing_ok=True)


def _save(value: object, path: Path, kind: str) -> None:
    arrays: dict[str, Array] = {}
    content = _described(value, arrays)
    write_archive(path, {"format": kind, "format_version": FORMAT_VERSION, "content": content}, arrays)


def _load(path: Path, kind: str, expected: type) -> Any:
    description, arrays = read_archive(path)
    if description.get("format") != kind:
        raise InputError(f"{path}: this is not a {kind}")
    with reading(path, f"a {kind}"):
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path}: a newer medmrf wrote this, in format {description['format_version']}; "
                f"this one reads up to format {FORMAT_VERSION}, so upgrade it"
            )
        value = _rebuilt(description["content"], arrays)
        if not isinstance(value, expected):
            raise TypeError(f"it holds a {type(value).__name__}")
    return value


def _described(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        name = str(len(arrays))
        arrays[name] = value
        return {"array": name}
    if isinstance(value, np.generic):
        return value.item()
    if dataclasses.is_dataclass(value):
        if type(value).__name__ not in STORED_CLASSES:
            raise InputError(f"a model that holds a {type(value).__name__} cannot be saved")
        fields = {
            field.name: _described(getattr(value, field.name), arrays) for field in dataclasses.fields(value)
        }
        return {"class": type(value).__name__, "fields": fields}
    if isinstance(value, dict):
        return {"entries": {key: _described(entry, arrays) for key, entry in value.items()}}
    if isinstance(value, tuple):
        return [_described(item, arrays) for item in value]
    return value


def _rebuilt(description: Any, arrays: dict[str, Array]) -> Any:
    match description:
        case {"array": name}:
            if not np.isfinite(arrays[name]).all():
                raise ValueError("it holds numbers that are not finite")
            return arrays[name]
        case {"class": name, "fields": fields}:
            stored = getattr(importlib.import_module(f"medmrf.{STORED_CLASSES[name]}"), name)
            return stored(**{field: _rebuilt(value, arrays) for field, value in fields.items()})
        case {"entries": entries}:
            return {key: _rebuilt(entry, arrays) for key, entry in entries.items()}
        case [*items]:
            return tuple(_rebuilt(item, arrays) for item in items)
    return description
