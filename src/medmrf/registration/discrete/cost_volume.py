"""The paper's unary costs: one shift of the whole moving image prices one label of every control point."""

from typing import NamedTuple

import numpy as np

from medmrf.imaging.filters import filter_axis
from medmrf.imaging.similarities.metrics import Metric
from medmrf.registration.fields.spline import Spline
from medmrf.registration.levels.pyramid import Level
from medmrf.runtime.arrays import Array, Floats, Ints

# How a control point's influence divides between its own cell and the next, along one axis.
INFLUENCE_TAPS = (0.1, 0.8, 0.1)


class Belief(NamedTuple):
    """Where each control point should go, in voxels of its level, and how sure that is."""

    mean: Floats  # (nodes, D)
    covariance: Floats  # (nodes, D, D)


def cube_of_shifts(radius: int, ndim: int) -> Ints:
    """Return all whole shifts up to `radius` along each axis, in C order."""
    return np.indices((2 * radius + 1,) * ndim).reshape(ndim, -1).T - radius


def shifted_costs(level: Level, spline: Spline, metric: Metric, radius: int) -> Floats:
    """Return the cost (nodes, labels) of moving each control point by each of `cube_of_shifts`."""
    padded = level.warp(spline, radius)
    inner = (slice(radius, -radius),) * padded.ndim
    measure = metric.search(level.fixed, np.ascontiguousarray(padded[inner]), level.weights(spline))
    corners = cube_of_shifts(radius, padded.ndim) + radius
    costs = node_costs(measure.shifted_costs(padded, corners, spline.spacing // level.factor), spline)
    return costs / cost_unit(costs)


def node_costs(cell_costs: Floats, spline: Spline) -> Floats:
    """Project costs (labels, *cells) onto the control points. Each point's least cost becomes zero."""
    missing = np.subtract(spline.counts, cell_costs.shape[1:])
    cells = np.pad(cell_costs, [(0, 0), *((0, count) for count in missing)]) if missing.any() else cell_costs
    costs = np.moveaxis(cells, 0, -1)
    for axis in range(len(missing)):
        costs = filter_axis(costs, INFLUENCE_TAPS, axis)
    costs = costs.reshape(-1, len(cells))
    return costs - costs.min(axis=1, keepdims=True)


def cost_unit(costs: Floats) -> np.float32:
    """Return what a wrong label typically costs a point that has something to match.

    In this unit one smoothness serves all metrics, however much of the image is empty.
    """
    contrasts = costs.mean(axis=1, dtype=float)
    return np.float32((contrasts**2).sum() / contrasts.sum() if contrasts.any() else 1)


def belief_of(costs: Floats, shifts: Array, temperature: float) -> Belief:
    """Return the moments of exp(−cost / temperature). `shifts` is (labels, D)."""
    odds = np.exp(np.maximum((costs.min(axis=1, keepdims=True) - costs) / temperature, -40), dtype=np.float32)
    odds /= odds.sum(axis=1, keepdims=True)
    along = np.ascontiguousarray(shifts.T, np.float32)
    mean = np.einsum("nl,il->ni", odds, along).astype(float)
    squares = np.einsum("nl,ijl->nij", odds, along[:, None] * along)
    return Belief(mean, squares - mean[:, :, None] * mean[:, None, :])
