"""What the search needs from an appearance model, and what such a model learns from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar

import numpy as np

from medmrf.imaging.image import Grid, Image
from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.arrays import Array, Bools, Floats, Ints
from medmrf.segmentation.views import View


class Evidence(Protocol):
    """What an appearance model makes of one view. Positions are indices of the view's grid."""

    @property
    def regions(self) -> Floats | None:
        """The log-odds of each structure, (structures, *shape), where the model knows regions."""

    @property
    def chance_cost(self) -> float:
        """What a coarse position costs if the view says nothing. Views compare by their gain over it."""

    def coarse_costs(self) -> tuple[LabelGrids, Floats]:
        """Return a coarse grid over the whole view, and each landmark's costs on it, (landmarks, labels)."""

    def landmark_costs(self, windows: LabelGrids) -> Floats:
        """Return each landmark's costs on its own window of whole pixels, end to end."""


class Appearance(Protocol):
    def look(self, view: View) -> Evidence: ...

    def fits(self, landmark_count: int, region_count: int) -> bool:
        """Tell whether the evidence will be for this many landmarks and regions."""


Limits: TypeAlias = dict[str, float]
Learnt = TypeVar("Learnt", bound=Appearance)
Calibrate: TypeAlias = Callable[[Learnt], Limits]
"""Tries an appearance model on the cases that it has not seen yet, and says what a normal fit is."""


@dataclass(frozen=True, eq=False)
class Example:
    """A training case, prepared as `segment` would prepare it."""

    image: Image  # values from 0 to 1
    frame: Grid  # the model's lattice, in this case's pose
    coverage: Array  # (structures, *image shape), uint8: how much of each voxel is inside, out of 255
    is_labelled: Bools  # by structure
    landmarks: Floats  # (landmarks, D) in the world; NaN where not labelled
    centre: Floats  # of the structures, in the world
    is_held_out: bool  # kept from the learner until it has been calibrated
    # Scalings of the frame that would give this image the size of the largest and the smallest case.
    other_scales: tuple[float, float] = (1.0, 1.0)


def window_pixels(windows: LabelGrids) -> tuple[Ints, Ints]:
    """Return the position of every label of every node, end to end, and the node of each."""
    nodes = np.repeat(np.arange(len(windows.origin)), windows.label_counts)
    labels = np.arange(len(nodes)) - (np.cumsum(windows.label_counts) - windows.label_counts)[nodes]
    cells = np.column_stack(np.divmod(labels, windows.shape[nodes, 1]))
    return (windows.origin[nodes] + cells * windows.step[nodes]).astype(np.int32), nodes
