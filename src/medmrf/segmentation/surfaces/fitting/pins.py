"""Landmarks that the user has placed. Near one, the user is believed and the evidence is not."""

from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Pins:
    """Control points, by their numbers in the template, that must lie at given world points."""

    controls: Ints
    points: Floats
    reach_mm: float = 1.0  # within about which a pin rules

    def trust(self, points: Floats) -> Floats:
        """Return how far to believe the evidence at world points: not at all on a pin, and fully far away."""
        trust = np.ones(points.shape[:-1])
        for pin in self.points:
            trust *= 1 - np.exp(-((np.linalg.norm(points - pin, axis=-1) / self.reach_mm) ** 4))
        return trust

    def dragged(self, points: Floats) -> Floats:
        """Put the pinned control points on their pins, by a smooth displacement of all."""
        distances = np.linalg.norm(points[:, None] - points[self.controls], axis=-1)
        nearness = np.exp(-distances / self.reach_mm)
        return points + nearness @ np.linalg.solve(
            nearness[self.controls], self.points - points[self.controls]
        )


NO_PINS = Pins(np.empty(0, int), np.empty((0, 3)))
