"""What the stages of the pipeline hand to each other. Only a prior knows the dimension."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Bools, Floats
from medmrf.segmentation.costs import Appearance, LandmarkCosts
from medmrf.segmentation.outline import Stage
from medmrf.shapes.boxes import Box
from medmrf.shapes.mesh import Mesh
from medmrf.solvers.run import Method


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the appearance makes of one image.

    Each region's `log_odds` lie on a grid of their own, beyond which there is none of it. `landmarks` are
    costs on `frame`, for all structures end to end. In `memo` a prior keeps the work that no pin changes.
    """

    image: Image
    log_odds: Mapping[str, Image]
    frame: Grid
    landmarks: LandmarkCosts | None = None
    memo: dict[str, Any] = field(default_factory=dict)


class Predictor(Protocol):
    """Chooses the views that an appearance is shown, and joins its answers."""

    @property
    def ndim(self) -> int: ...

    def finest_frame(self, grid: Grid) -> Grid:
        """Return the finest grid on which an image may be seen, or refuse the image."""

    def predict(
        self, image: Image, normalised: Image, appearance: Appearance, regions: Sequence[str]
    ) -> Prediction: ...


class Query(NamedTuple):
    """What is asked of a prior. `pins` are checked array indices, by structure and landmark.

    `weights` say how much each structure's prior counts against the appearance.
    """

    pins: Mapping[tuple[str, int], Floats] = {}
    exact: bool = False
    method: Method | str | None = None
    weights: Mapping[str, float] = {}

    def weight(self, structure: str) -> float:
        return self.weights.get(structure, 1.0)


@dataclass(frozen=True, eq=False)
class StructureFit:
    """One structure as a prior found it, in indices of the image. `mask` fills `box`.

    `expected_overlap` is the score that it can expect if the log-odds are right, and `strain` the mean cost
    of its landmarks' edges. An appearance that shows no more than `least_voxels` of it has not found it.
    """

    landmarks: Floats | None = None
    landmark_confidence: Floats | None = None
    mesh: Mesh | None = None
    mask: Bools | None = None
    box: Box = ()
    expected_overlap: float | None = None
    strain: float = 0.0
    is_absent: bool = False
    least_voxels: float = 0

    def absent(self) -> "StructureFit":
        """Return this without a mesh, and with landmarks that are not to be trusted."""
        unsure = None if self.landmark_confidence is None else 0 * self.landmark_confidence
        return replace(self, landmark_confidence=unsure, mesh=None, is_absent=True)


class Fit(NamedTuple):
    """A prior's answer. `search` is the one of `stages` that chose the landmarks.

    `measures` grow as the fit gets worse, and the quality stage compares them with held-out cases'.
    """

    structures: Mapping[str, StructureFit]
    search: Stage
    stages: Sequence[Stage]
    measures: Mapping[str, float] = {}
    are_exclusive: bool = False  # whether its masks already leave no overlap and no crack


class Prior(Protocol):
    """A Markov random field that decides some of the structures."""

    @property
    def landmark_counts(self) -> dict[str, int]: ...

    @property
    def landmark_unaries(self) -> int:
        """The number of landmarks whose costs it takes from the appearance."""

    def infer(self, prediction: Prediction, query: Query) -> Fit: ...
