"""The boundary of a structure: closed contours in 2D, closed surfaces in 3D."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from medmrf.runtime.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Mesh:
    """The boundary of a structure.

    A point is inside when a ray from it crosses the cells an odd number of times, so one mesh may
    have holes and several pieces.

    Parameters
    ----------
    vertices : ndarray
        Points, of shape (V, D).
    cells : ndarray
        Their indices, of shape (C, D): segments in 2D, triangles in 3D.
    """

    vertices: Floats
    cells: Ints

    @classmethod
    def polygon(cls, points: Floats) -> Self:
        """Join 2D points, in order, into one closed contour.

        Parameters
        ----------
        points : ndarray
            Of shape (V, 2).

        Returns
        -------
        Mesh
        """
        around = np.arange(len(points))[:, None]
        return cls(np.asarray(points, float), (around + np.arange(2)) % len(points))

    @classmethod
    def contours(cls, points: Floats, sizes: Sequence[int]) -> Self:
        """Join 2D points into several closed contours.

        Parameters
        ----------
        points : ndarray
            Those of all contours, end to end.
        sizes : sequence of int
            Each contour's number of points.

        Returns
        -------
        Mesh
        """
        around = np.arange(len(points))
        following, ends = around + 1, np.cumsum(sizes)
        following[ends - 1] = ends - sizes
        return cls(np.asarray(points, float), np.column_stack([around, following]))

    def moved_to(self, vertices: Floats) -> "Mesh":
        return Mesh(vertices, self.cells)

    def edges(self) -> Ints:
        """Return each pair of joined vertices once, the smaller index first."""
        pairs = np.stack([self.cells, np.roll(self.cells, -1, axis=1)], axis=-1).reshape(-1, 2)
        return np.unique(np.sort(pairs, axis=1), axis=0)
