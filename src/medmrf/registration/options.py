"""What a user can choose about a registration."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real

from medmrf.imaging.similarities.measure import CostFunction
from medmrf.imaging.similarities.metrics import METRICS
from medmrf.runtime.errors import InputError

CHOICES: dict[str, Collection[str]] = {
    "kind": ("deformable", "affine", "rigid"),
    "metric": METRICS,
    "penalty": ("robust", "quadratic"),
}
# Other programs' names for the same similarities.
METRIC_ALIASES = {"mind-ssc": "mind", "lcc": "ncc", "lncc": "ncc", "cc": "ncc", "mse": "ssd"}
SMOOTHNESS_RANGE = (1e-3, 1e3)


@dataclass(frozen=True)
class RegistrationOptions:
    """What a user can choose. The defaults serve CT, MR, ultrasound, mixed modalities and pictures.

    Parameters
    ----------
    kind : {"deformable", "affine", "rigid"}
        The kind of map.
    metric : str or callable
        A similarity's name, or a function of the fixed and the warped moving voxels that returns a cost
        for each voxel.
    align : bool
        False skips the rigid and affine stage, and trusts the start or the headers.
    smoothness : float
        Multiplies the cost of deforming.
    penalty : {"robust", "quadratic"}
        The robust penalty lets surfaces slide, and the quadratic one smooths the motion across them.
    polish : bool
        False replaces the continuous refinement with more discrete levels.
    resolution_mm : float, optional
        The size of the voxels worked on.
    field_spacing_mm : float, optional
        Puts the results on a grid coarser than the fixed image's.
    memory_gb : float, optional
        A job that would need more than this, or than is free, is refused.
    """

    kind: str = "deformable"
    metric: str | CostFunction = "mind"
    align: bool = True
    smoothness: float = 1.0
    penalty: str = "robust"
    polish: bool = True
    resolution_mm: float | None = None
    field_spacing_mm: float | None = None
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            given = getattr(self, name)
            if name == "metric" and callable(given):
                continue
            choice = str(given).strip().lower()
            choice = METRIC_ALIASES.get(choice, choice)
            if choice not in choices:
                raise InputError(f"there is no {name} {given!r}; choose from {', '.join(choices)}")
            object.__setattr__(self, name, choice)
        low, high = SMOOTHNESS_RANGE
        if not (isinstance(self.smoothness, Real) and low <= self.smoothness <= high):
            raise InputError(f"smoothness must be from {low:g} to {high:g}, not {self.smoothness!r}")
        for name in "resolution_mm", "field_spacing_mm", "memory_gb":
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise InputError(f"{name} must be a positive number, not {value!r}")

    @property
    def metric_name(self) -> str:
        return self.metric if isinstance(self.metric, str) else getattr(self.metric, "__name__", "function")
