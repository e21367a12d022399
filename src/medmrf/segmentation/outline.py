"""What a model found in one image."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from medmrf.imaging.image import Grid
from medmrf.mrf.solution import Solution, relative_gap
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.pieces import piece_sizes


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
    """What a model found in one image. `needs_review` tells whether there is any reason for review.

    Parameters
    ----------
    grid
        The image's. All positions are its array indices.
    landmarks
        Each structure's points, which correspond between images.
    landmark_confidence
        A value from 0 to 1 for each landmark.
    meshes
        Each structure's dense boundary; an open curve has none.
    masks
        Boolean arrays on the grid; an open curve has none.
    search
        The stage that chose the landmarks. Its energy and bound are for that stage's labels: later stages
        move the landmarks onto the boundaries.
    stages
        Every energy that was minimised. Each has `name`, `energy`, `lower_bound`, `gap` and what the bound
        `covers`.
    confidence
        Ranks whole images, from 0 to 1.
    review_reasons
        Why a person should look at this result, in plain words.
    label_values
        Each structure's value in `label_map`.
    kinds
        Each structure's: a "shape" has all of these, a "free" one only a mask, and "points" only landmarks.
    expected_dice
        The Dice that each mask can expect, from 0 to 1, calibrated on held-out training cases. It is empty
        without the prior, and for models of release 0.1.0 or of descriptors.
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
    kinds: Mapping[str, str] = field(default_factory=dict)
    expected_dice: Mapping[str, float] = field(default_factory=dict)

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)

    @cached_property
    def piece_sizes(self) -> dict[str, Ints]:
        """The voxels in each piece of each free structure, largest first. A shared corner joins two."""
        return {name: piece_sizes(self.masks[name]) for name, kind in self.kinds.items() if kind == "free"}

    def mask(self, structure: str) -> Bools:
        """Return one structure's mask.

        Parameters
        ----------
        structure
            Its name.

        Returns
        -------
        ndarray
            Booleans on the image's grid.
        """
        if structure not in self.masks:
            raise InputError(f"there is no mask of {structure}, only of {', '.join(self.masks)}")
        return self.masks[structure]

    def label_map(self) -> Ints:
        """Join all structures in one array.

        Returns
        -------
        ndarray
            The values of the training label maps, and 0 for the background.
        """
        if not self.label_values:
            raise InputError("this model did not learn from label maps, and its structures may overlap")
        labels = np.zeros(self.grid.shape, np.min_scalar_type(max(self.label_values.values())))
        for structure, value in self.label_values.items():
            labels[self.masks[structure]] = value
        return labels
