"""The one protocol of appearance: any callable from a view of an image to costs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from medmrf.imaging.image import Image, apply_affine
from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.shapes.boxes import Box


@dataclass(frozen=True, eq=False)
class View:
    """A normalised image on the model's own grid. Brightness and contrast are judged within `focus`."""

    image: Image
    focus: Box
    is_fine: bool = False  # whether it is a tile of a cascade's second pass


class LandmarkCosts(Protocol):
    """The unary costs of landmarks in one view. Positions are indices of the view's grid."""

    @property
    def chance_cost(self) -> float:
        """What a coarse position costs if the view says nothing. Views compare by their gain over it."""

    def coarse_costs(self) -> tuple[LabelGrids, Floats]:
        """Return a coarse grid over the whole view, and each landmark's costs on it, (landmarks, labels)."""

    def landmark_costs(self, windows: LabelGrids) -> Floats:
        """Return each landmark's costs on its own window of whole pixels, end to end."""


class MeanCosts(NamedTuple):
    """The mean over views that differ by a shift and a scale, each with the map from the first's indices."""

    views: Sequence[tuple[LandmarkCosts, Floats]]

    @property
    def chance_cost(self) -> float:
        return self.views[0][0].chance_cost

    def coarse_costs(self) -> tuple[LabelGrids, Floats]:
        return self.views[0][0].coarse_costs()

    def landmark_costs(self, windows: LabelGrids) -> Floats:
        each = [
            costs.landmark_costs(
                LabelGrids(apply_affine(to_own, windows.origin), windows.shape, windows.step * to_own[0, 0])
            )
            for costs, to_own in self.views
        ]
        return np.mean(each, axis=0)


class Costs(NamedTuple):
    """What an appearance makes of one view: log-odds (regions, *shape), costs of landmarks, or both."""

    regions: Floats | None = None
    landmarks: LandmarkCosts | None = None


Appearance: TypeAlias = Callable[[View], Costs]


def costs_of(appearance: Appearance, view: View, region_count: int, surest: float = np.inf) -> Costs:
    """Call an appearance, refuse log-odds that do not fit the view, and bound them by `surest`."""
    regions, landmarks = appearance(view)
    if landmarks is not None and (regions is None or not region_count):
        return Costs(None, landmarks)
    regions, shape = np.asarray(regions, np.float32), (region_count, *view.image.grid.shape)
    if regions.shape != shape:
        raise InputError(f"the appearance gave log-odds of shape {regions.shape}, and not {shape}")
    return Costs(np.clip(regions, -surest, surest), landmarks)


def probability(log_odds: Floats) -> Floats:
    return (1 + np.tanh(log_odds / 2)) / 2


def window_pixels(windows: LabelGrids) -> tuple[Ints, Ints]:
    """Return the position of every label of every node, end to end, and the node of each."""
    nodes = np.repeat(np.arange(len(windows.origin)), windows.label_counts)
    labels = np.arange(len(nodes)) - (np.cumsum(windows.label_counts) - windows.label_counts)[nodes]
    cells = np.column_stack(np.divmod(labels, windows.shape[nodes, 1]))
    return (windows.origin[nodes] + cells * windows.step[nodes]).astype(np.int32), nodes
