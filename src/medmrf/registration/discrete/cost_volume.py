"""The paper's unary costs: one shift of the whole moving image prices one label of every control point."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from medmrf.imaging.filters import filter_axis
from medmrf.imaging.similarities.differences import SquaredDifference
from medmrf.imaging.similarities.measure import Measure
from medmrf.imaging.similarities.metrics import Metric
from medmrf.registration.fields.spline import Spline, by_node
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


def shifted_costs(
    level: Level, spline: Spline, metric: Metric, radius: int, ways: Sequence[int] = (1,)
) -> list[Floats]:
    """Return the cost (nodes, labels) of adding each of `cube_of_shifts` to each point's displacement.

    Forwards (a way of 1) the moving image is shifted. Backwards (−1) the fixed one is, the other way.
    """
    padded, weights, found = level.warp(spline, radius), level.weights(spline), []
    inner, shifts = (
        (slice(None), *[slice(radius, -radius)] * weights.ndim),
        cube_of_shifts(radius, weights.ndim),
    )
    for way in ways:
        still, shifted = padded[::way]
        own = metric if way > 0 else metric.swapped()
        measures = zip(
            search_measures(level, own, still[inner], shifted[inner], weights), shifted, strict=True
        )
        corners, cell = way * shifts + radius, spline.spacing // level.factor
        channels = [
            node_costs(measure.shifted_costs(each, corners, cell), spline) for measure, each in measures
        ]
        found.append(unaries(channels, level, spline, shifts[None])[0])
    return found


def search_measures(
    level: Level, metric: Metric, fixed: Floats, moving: Floats, weights: Floats
) -> list[Measure]:
    makers = [metric.search] * level.pair.image_channels + [SquaredDifference] * level.pair.label_channels
    return [make(a.copy(), b.copy(), weights) for make, a, b in zip(makers, fixed, moving, strict=True)]


def unaries(
    channels: list[Floats], level: Level, spline: Spline, steps: Array, units: Sequence[np.float32] = ()
) -> tuple[Floats, Sequence[np.float32]]:
    """Add the channels' costs, the images' and the labels' each in their own unit, and the guiding points'.

    `steps` (nodes or 1, labels, D) are in voxels of the level. Also returns the units, to be used again.
    """
    count = level.pair.image_channels
    groups = [reduce(np.add, group) for group in (channels[:count], channels[count:]) if group]
    units = units or [cost_unit(group) for group in groups]
    costs = reduce(np.add, (group / unit for group, unit in zip(groups, units, strict=True)))
    if level.guides:
        nodes, weights = spline.weights_at(level.guides[0])
        lacks = level.guides[1] - np.einsum("pk,pkd->pd", weights, by_node(spline.displacements)[nodes])
        nearest = np.take_along_axis(nodes, weights.argmax(axis=1)[:, None], 1)[:, 0]
        misses = steps[nearest % len(steps)] - lacks[:, None] / level.factor
        np.add.at(costs, nearest, np.linalg.norm(misses, axis=2))
    return costs, units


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
