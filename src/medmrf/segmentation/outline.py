"""What a model found in one image."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.mrf.solution import Solution, relative_gap
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.shapes.mesh import Mesh


@dataclass(frozen=True)
class Stage:
    """One energy that was minimised. `covers` says in words over which labels the bound holds."""

    name: str
    energy: float
    lower_bound: float
    covers: str
    energy_curve: tuple[float, ...] = ()
    bound_curve: tuple[float, ...] = ()

    @classmethod
    def of(cls, name: str, solution: Solution, covers: str) -> "Stage":
        curves = tuple(solution.energy_curve.tolist()), tuple(solution.bound_curve.tolist())
        return cls(name, solution.energy, solution.lower_bound, covers, *curves)

    @property
    def gap(self) -> float:
        return relative_gap(self.energy, self.lower_bound)


@dataclass(frozen=True, eq=False)
class Outline:
    """The structures in one image. All positions are array indices of `grid`.

    `landmarks` correspond between images, and `landmark_confidence` gives each a value from 0 to 1.
    `meshes` are the dense boundaries, and `masks` what they enclose; an open curve has neither.
    `confidence` ranks whole images, from 0 to 1. `search` is the landmark search, one of `stages`.
    """

    grid: Grid
    landmarks: Mapping[str, Floats]
    landmark_confidence: Mapping[str, Floats]
    meshes: Mapping[str, Mesh]
    masks: Mapping[str, Bools]
    search: Stage
    stages: tuple[Stage, ...]
    confidence: float
    review_reasons: tuple[str, ...] = ()
    label_values: Mapping[str, int] = field(default_factory=dict)

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)

    def mask(self, structure: str) -> Bools:
        if structure not in self.masks:
            raise InputError(f"there is no mask of {structure}, only of {', '.join(self.masks)}")
        return self.masks[structure]

    def label_map(self) -> Ints:
        """Return all structures in one array, with the values of the training label maps."""
        if not self.label_values:
            raise InputError("this model did not learn from label maps, and its structures may overlap")
        labels = np.zeros(self.grid.shape, np.min_scalar_type(max(self.label_values.values())))
        for structure, value in self.label_values.items():
            labels[self.masks[structure]] = value
        return labels
