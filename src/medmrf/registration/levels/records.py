"""What a result keeps of each discrete level."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LevelRecord:
    """One solved field. The bound holds for that field's own labels and costs."""

    name: str
    spacing_mm: float
    nodes: int
    mean_labels: float
    energy: float
    lower_bound: float
    energy_curve: tuple[float, ...]
    bound_curve: tuple[float, ...]
