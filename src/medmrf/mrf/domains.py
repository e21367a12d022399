"""Labels that stand for positions, as springs need them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medmrf.mrf.checks import as_finite, as_numbers, whole_numbers
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError


class Positions(NamedTuple):
    """What kernels know of label positions. Arrays that do not apply have no rows."""

    origin: Floats  # (nodes, D): the position of label 0 of each node's grid
    step: Floats  # (nodes, D)
    shape: Ints  # (nodes, D)
    points: Floats  # (labels of all nodes, D), where labels lie on no grid


def no_positions(ndim: int = 0) -> Positions:
    nothing = np.empty((0, ndim))
    return Positions(nothing, nothing, np.empty((0, ndim), np.int64), nothing)


def _strides(shape: Ints) -> Ints:
    return shape.prod(axis=1, keepdims=True) // np.cumprod(shape, axis=1)


def cells_of(labels: Ints, shape: Ints) -> Ints:
    """Return the index of each node's label along each axis of its grid."""
    return labels[:, None] // _strides(shape) % shape


class LabelGrids:
    """A domain in which each node's labels are the points of its own regular grid, numbered in C order.

    Parameters
    ----------
    origin : array_like, (nodes, D)
        The position of each node's label 0.
    shape : int or array_like, spread over (nodes, D)
        The points along each axis.
    step : float or array_like, spread over (nodes, D)
        The distance between them.
    """

    def __init__(self, origin: ArrayLike, shape: ArrayLike, step: ArrayLike = 1.0) -> None:
        layout = as_numbers(origin, "origin").shape
        if len(layout) != 2 or layout[1] < 1:
            raise InputError(f"origin must have shape (nodes, dimensions), not {layout}")
        self.origin = as_finite(origin, layout, "origin")
        self.step = as_finite(step, layout, "step")
        self.shape = whole_numbers(as_finite(shape, layout, "shape"), "shape")
        if (self.shape < 1).any() or (self.step <= 0).any():
            raise InputError("the shape and the step of a label grid must be positive")
        self.ndim: int = layout[1]
        self.label_counts: Ints = self.shape.prod(axis=1)

    def positions_of(self, labels: Ints) -> Floats:
        """Return the position of each node's label, as an array (nodes, D).

        Parameters
        ----------
        labels : array_like of int, (nodes,)
            Each node's label.
        """
        return self.origin + self.step * cells_of(np.asarray(labels), self.shape)

    def nearest_labels(self, positions: Floats) -> Ints:
        """Return each node's label that lies nearest to a position.

        Parameters
        ----------
        positions : array_like, (nodes, D)
            One for each node.
        """
        cells = np.clip(np.rint((positions - self.origin) / self.step), 0, self.shape - 1)
        return (cells.astype(np.int64) * _strides(self.shape)).sum(axis=1)

    def packed(self) -> Positions:
        return no_positions(self.ndim)._replace(origin=self.origin, step=self.step, shape=self.shape)


class LabelPoints:
    """A domain in which each label of each node has a free position.

    Parameters
    ----------
    points : array_like, (nodes, labels, D)
        The positions.
    """

    def __init__(self, points: ArrayLike) -> None:
        layout = as_numbers(points, "points").shape
        if len(layout) != 3 or layout[2] < 1:
            raise InputError(f"points must have shape (nodes, labels, dimensions), not {layout}")
        self.points = as_finite(points, layout, "points")
        self.ndim: int = layout[2]
        self.label_counts: Ints = np.full(layout[0], layout[1])

    def positions_of(self, labels: Ints) -> Floats:
        """Return the position of each node's label, as an array (nodes, D).

        Parameters
        ----------
        labels : array_like of int, (nodes,)
            Each node's label.
        """
        return self.points[np.arange(len(self.points)), labels]

    def packed(self) -> Positions:
        return no_positions(self.ndim)._replace(points=self.points.reshape(-1, self.ndim))


Domain = LabelGrids | LabelPoints
