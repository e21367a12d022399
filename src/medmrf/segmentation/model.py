"""What every trained model offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import Grid, Image
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError
from medmrf.segmentation.outline import Outline
from medmrf.solvers.run import Method

Pins: TypeAlias = Mapping[tuple[str, int], ArrayLike]
"""Array positions that landmarks must take, by structure and index."""


class Sighting(Protocol):
    """A model's look at one image. Outlining it again with other pins repeats only the search."""

    def outline(
        self, pins: Pins | None = None, *, exact: bool = False, method: Method | str | None = None
    ) -> Outline: ...


class Model(ABC):
    """A trained model. Several threads may use one at once."""

    label_values: dict[str, int]

    @property
    @abstractmethod
    def ndim(self) -> int: ...

    @property
    @abstractmethod
    def landmark_counts(self) -> dict[str, int]: ...

    @abstractmethod
    def measures(self, image: Image) -> dict[str, float]:
        """Return the measures of fit that the review would compare with its limits."""

    @abstractmethod
    def _look(self, image: Image) -> Sighting: ...

    @property
    def structures(self) -> tuple[str, ...]:
        return tuple(self.landmark_counts)

    def look(self, image: Image) -> Sighting:
        """Find the pose of the structures in an image, and keep what the appearance model makes of it."""
        if image.ndim != self.ndim:
            raise InputError(f"the model is for {self.ndim}D images, but this image is {image.ndim}D")
        return self._look(image)

    def segment(
        self,
        image: Image,
        *,
        pins: Pins | None = None,
        exact: bool = False,
        method: Method | str | None = None,
    ) -> Outline:
        """Outline the structures in an image.

        `exact` makes the lower bound cover every position at the chosen scale. `method` is the solver
        of the landmark search.
        """
        return self.look(image).outline(pins, exact=exact, method=method)

    def checked_pins(self, pins: Pins | None, grid: Grid) -> dict[tuple[str, int], Floats]:
        """Refuse a pin that names no landmark of this model, or lies outside the image."""
        checked, counts = {}, self.landmark_counts
        for (structure, index), place in (pins or {}).items():
            pin, position = f"the pin {structure} {index}", np.asarray(place, float)
            if structure not in counts:
                raise InputError(f"{pin} names no structure of the model, which has {', '.join(counts)}")
            if index not in range(counts[structure]):
                raise InputError(f"{pin} names no landmark: {structure} has 0 to {counts[structure] - 1}")
            if position.shape != (grid.ndim,):
                raise InputError(f"{pin} needs {grid.ndim} coordinates")
            if not ((position >= -0.5) & (position <= np.array(grid.shape) - 0.5)).all():
                raise InputError(f"{pin} lies outside the image")
            checked[structure, int(index)] = position
        return checked
