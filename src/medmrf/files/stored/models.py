"""Models and saved training states on disk.

A model of format 2 holds every setting that its answers depend on, so a retuned default changes no stored
model. Its keys are those of `schema.py`: renaming a stored field needs a migration.
"""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from medmrf.files.reading import reading
from medmrf.files.stored.archives import read_archive, write_archive
from medmrf.files.stored.migration import from_format_1
from medmrf.files.stored.schema import decoded, encoded
from medmrf.runtime.arrays import Array
from medmrf.runtime.errors import InputError
from medmrf.segmentation.appearance.checkpoints import TrainingState
from medmrf.segmentation.costs import Appearance
from medmrf.segmentation.model import Model
from medmrf.segmentation.options import APPEARANCES
from medmrf.segmentation.stages import Predictor, Prior

FORMAT_VERSION = 2
MODEL_FORMAT, STATE_FORMAT = "medmrf model", "medmrf training state"
PREDICTORS = (
    "contours.pose_search:PoseSearch",
    "appearance.sliding_window:SlidingWindow",
    "appearance.coarse_to_fine:CoarseToFine",
    "appearance.given:GivenPredictor",
)
PRIORS = (
    "contours.prior:ContourPrior",
    "surfaces.prior:SurfacePrior",
    "voxels.prior:VoxelPrior",
    "contours.points:PointPrior",
)


def _slots() -> dict[Any, list[str]]:
    """Name the only classes that a file can choose between. Each is imported when its turn comes."""
    return {
        Predictor: [f"medmrf.segmentation.{name}" for name in PREDICTORS],
        Appearance: [one.class_path for one in APPEARANCES.values()],
        Prior: [f"medmrf.segmentation.{name}" for name in PRIORS],
    }


def save_model(model: Model, path: str | Path) -> None:
    """Write a model, whole or not at all. It holds no training image and no identifier of a case.

    Parameters
    ----------
    model
        From `train` or `load_model`.
    path
        The file, whose name usually ends in `.medmrf`.
    """
    if type(model.appearance) not in map(resolve_name, _slots()[Appearance]):
        raise InputError("a model can be saved only with one of the registered appearances")
    _save(model, Path(path), MODEL_FORMAT)


def load_model(path: str | Path) -> Model:
    """Read a model that this or any earlier release wrote. Opening one runs no code of the file's.

    Parameters
    ----------
    path
        A `.medmrf` file.

    Returns
    -------
    Model
        It gives the masks that it gave when it was saved.
    """
    return _load(Path(path), MODEL_FORMAT, Model)


@dataclass(frozen=True)
class CheckpointFile:
    """Lets an interrupted training go on: pass it to `train` as `checkpoint`, and `remove()` it afterwards.

    Parameters
    ----------
    path
        The file that keeps the run's state.
    """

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
    content = encoded(value, arrays)
    # Training would wait for a checkpoint to be packed.
    write_archive(
        path,
        {"format": kind, "format_version": FORMAT_VERSION, "content": content},
        arrays,
        kind != STATE_FORMAT,
    )


def _load(path: Path, kind: str, expected: type) -> Any:
    description, arrays = read_archive(path)
    if description.get("format") != kind:
        raise InputError(f"{path}: this is not a {kind}")
    with reading(path, f"a {kind}"):
        version, content = description["format_version"], description["content"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path}: a newer medmrf wrote this, in format {version}; "
                f"this one reads up to format {FORMAT_VERSION}, so upgrade it"
            )
        if version == 1 and kind == STATE_FORMAT:
            raise InputError("an earlier medmrf began this training; delete the file to start anew")
        return decoded(
            from_format_1(content, arrays) if version == 1 else content, expected, arrays, _slots()
        )
