"""A cubic B-spline of displacements in the space halfway between two images, and the affine map after it.

Each image moves by half the displacement, in opposite directions, so neither is favoured.
Lengths are in voxels of the working grid. The grid is cut into cubes of `spacing` voxels a side, with a
control point at the centre of each. Beyond the outermost points the spline goes on in a straight line,
so it holds any affine map exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from medmrf.imaging.resample import interpolate
from medmrf.imaging.separable import apply_bands, band_of
from medmrf.imaging.splines import cubic_basis
from medmrf.runtime.arrays import Array, Floats, Ints


class Penalty(NamedTuple):
    """The user's part of the regularisation, which each stage scales to its own costs."""

    weight: float
    is_robust: bool


def cell_centres(count: int, width: float) -> Floats:
    """Return where cells of `width` working voxels have their centres, along one axis."""
    return width * np.arange(count) + (width - 1) / 2


def node_counts(shape: Sequence[int], spacing: int) -> tuple[int, ...]:
    return tuple(max(2, -(-size // spacing)) for size in shape)


def basis(places: Floats, count: int, spacing: float) -> Floats:
    """Return the weight of each of `count` control points at each place along one axis."""
    position = (places - (spacing - 1) / 2) / spacing
    inside = np.clip(position, 0, count - 1)
    weights = cubic_basis(inside + 1, count + 2)
    before, after, matrix = weights[:, 0], weights[:, -1], weights[:, 1:-1]
    under, over = np.maximum(-position, 0), np.maximum(position - inside, 0)
    matrix[:, 0] += 2 * before + under
    matrix[:, 1] -= before + under
    matrix[:, -1] += 2 * after + over
    matrix[:, -2] -= after + over
    return matrix


def by_node(vectors: Array) -> Floats:
    return vectors.reshape(len(vectors), -1).T


@dataclass(frozen=True, eq=False)
class Spline:
    """Joins x − v(x) / 2 on the fixed working grid to `affine(x + v(x) / 2)` on the moving one."""

    affine: Floats
    spacing: int
    displacements: Floats  # (D, *nodes), float32: the coefficients of v

    @classmethod
    def of_affine(cls, affine: Floats, shape: Sequence[int], spacing: int) -> Self:
        return cls(affine, spacing, np.zeros((len(shape), *node_counts(shape, spacing)), np.float32))

    @property
    def counts(self) -> tuple[int, ...]:
        return self.displacements.shape[1:]

    def nodes(self) -> Floats:
        """Return where the control points lie, with the components along the first axis."""
        return np.indices(self.counts, np.float32) * self.spacing + np.float32((self.spacing - 1) / 2)

    def between_nodes(self, values: Floats, offsets: Floats) -> Floats:
        """Interpolate the control points' values (nodes, C) linearly, at `offsets` (nodes, D) from each."""
        places = by_node(np.indices(self.counts)) + offsets / self.spacing
        return np.stack([interpolate(each.reshape(self.counts), places) for each in values.T], axis=1)

    def weights_at(self, points: Floats) -> tuple[Ints, Floats]:
        """Return the flat indices of the control points that move each point (n, D), and their weights."""
        nodes, weights = np.zeros((len(points), 1), int), np.ones((len(points), 1))
        for matrix, count in zip(self.bases(list(points.T)), self.counts, strict=True):
            starts, own = band_of(matrix)
            nodes = ((nodes * count + starts[:, None])[..., None] + np.arange(own.shape[1])).reshape(
                len(points), -1
            )
            weights = (weights[..., None] * own[:, None]).reshape(len(points), -1)
        return nodes, weights

    def derivatives(self) -> Floats:
        """Return the displacement's derivatives at the control points: (axes, components, *nodes)."""
        return np.array(
            np.gradient(self.displacements, self.spacing, axis=tuple(range(1, len(self.counts) + 1)))
        )

    def bases(self, places: Sequence[Floats]) -> list[Floats]:
        return [basis(along, count, self.spacing) for along, count in zip(places, self.counts, strict=True)]

    def evaluate(self, coefficients: Floats, places: Sequence[Floats]) -> Floats:
        """Evaluate coefficients (channels, *nodes) on the lattice with the given places along each axis."""
        return apply_bands(coefficients, [band_of(matrix) for matrix in self.bases(places)], 1)

    def moved(self, displacements: Floats) -> Self:
        return replace(self, displacements=np.ascontiguousarray(displacements, np.float32))

    def respaced(self, shape: Sequence[int], spacing: int) -> Self:
        """Return nearly the same map on another grid of control points."""
        if spacing == self.spacing:
            return self
        bands = []
        for matrix in self.bases([cell_centres(count, spacing) for count in node_counts(shape, spacing)]):
            # A spline blurs its coefficients by (1, 4, 1) / 6; this undoes that to second order.
            matrix[1:-1] -= np.diff(matrix, 2, axis=0) / 6
            bands.append(band_of(matrix))
        return replace(self, spacing=spacing, displacements=apply_bands(self.displacements, bands, 1))
