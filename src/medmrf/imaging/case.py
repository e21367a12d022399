"""An image with what is known to be true of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Case:
    """One labelled image.

    `landmarks` gives each structure's points as array indices, in contour order. `masks` lie on the
    image's grid: a structure that is not named was not labelled, and an empty mask means absent.
    `label_values` gives each structure's value, where the masks came from one label map.
    """

    image: Image
    landmarks: Mapping[str, Floats] = field(default_factory=dict)
    masks: Mapping[str, Bools] = field(default_factory=dict)
    label_values: Mapping[str, int] = field(default_factory=dict)
    id: str = ""
    patient: str = ""

    def __post_init__(self) -> None:
        landmarks = {name: np.asarray(points, float) for name, points in self.landmarks.items()}
        masks = {name: np.asarray(mask, bool) for name, mask in self.masks.items()}
        object.__setattr__(self, "landmarks", landmarks)
        object.__setattr__(self, "masks", masks)
        case = f"case {self.id}".strip()
        for name, points in landmarks.items():
            if points.ndim != 2 or points.shape[1] != self.image.ndim:
                raise InputError(
                    f"{case}: landmarks of {name} have shape {points.shape}, "
                    f"but the image is {self.image.ndim}D"
                )
            if not np.isfinite(points).all():
                raise InputError(f"{case}: a landmark of {name} is NaN or infinite")
        for name, mask in masks.items():
            if mask.shape != self.image.grid.shape:
                raise InputError(
                    f"{case}: the mask of {name} has shape {mask.shape}, "
                    f"but the image has {self.image.grid.shape}"
                )
