"""An energy's edges, laid out for sending messages in single or double precision."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from medmrf.mrf.distance_transforms import LONG_AXIS
from medmrf.mrf.domains import Positions
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import (
    GRID_SPRING,
    POINT_SPRING,
    POTTS,
    TABLE,
    TRUNCATED_LINEAR,
    TRUNCATED_QUADRATIC,
    Edges,
    distance_table,
)
from medmrf.mrf.ragged import starts_of
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel
from medmrf.runtime.simd import aligned_zeros, at, epsilon, simd_width

# Labels. A truncated cost that reaches further is sent by the lower envelope.
LONG_REACH = 64


class Tables(NamedTuple):
    """Each table less its minimum, with padded rows, once for each direction."""

    rows: Floats
    start: Ints  # by link


class Kinds(NamedTuple):
    """What each kind of edge needs, or None where the energy has no such edge."""

    tables: Tables | None
    bands: Ints | None  # by edge: the greatest distance between labels that costs less than the cap
    grids: Positions | None
    points: Floats | None  # (nodes, D, labels)


class MessageCosts(NamedTuple):
    """The fields of `Edges`, with weights that are lowered by more than a message's rounding can add."""

    ends: Ints
    kind: Ints
    weight: Floats
    start: Ints
    parameters: Floats
    label_counts: Ints
    kinds: Kinds


class Workspace(NamedTuple):
    """One thread's work space. `values` is cut into rows: a belief, infinity, a source, then transforms."""

    values: Floats
    stride: int
    distances: Floats
    hull: Floats | None


def rounding_allowance(dtype: DTypeLike, ndim: int) -> float:
    """Return twice the relative error of a message, which rounds once an axis and a few times more."""
    return (ndim + 5) * epsilon(dtype)


def padded(counts: Ints, dtype: DTypeLike) -> Ints:
    lanes = simd_width(dtype)
    return (counts + (lanes - 1)) & -lanes


def message_costs(energy: Energy, dtype: DTypeLike) -> tuple[MessageCosts, float]:
    """Return the edges' costs, and the constant that was taken out of them."""
    label_counts, positions = energy.label_counts, energy.positions
    edges = with_table_recognised(energy.edges, label_counts)
    present = [(edges.kind == kind).any() for kind in range(POINT_SPRING + 1)]
    ndim = positions.points.shape[1]
    tables, constant = _tables(edges, label_counts, dtype) if present[TABLE] else (None, 0.0)
    bands = _reaches(edges, label_counts) if any(present[POTTS : TRUNCATED_QUADRATIC + 1]) else None
    kinds = Kinds(tables, bands, positions if present[GRID_SPRING] else None, None)
    if present[POINT_SPRING]:
        kinds = kinds._replace(points=positions.points.reshape(len(label_counts), -1, ndim).mT.copy())
    weight = np.abs(edges.weight) * (1 - rounding_allowance(dtype, ndim))
    costs = MessageCosts(edges.ends, edges.kind, weight, edges.start, edges.parameters, label_counts, kinds)
    return costs, constant


def new_workspace(costs: MessageCosts, dtype: DTypeLike) -> Workspace:
    most = int(costs.label_counts.max())
    size, matrix, longest = most + LONG_REACH, 0, 0
    grids, bands = costs.kinds.grids, costs.kinds.bands
    if grids is not None:
        halfway = np.maximum(grids.shape[costs.ends[:, 0]], grids.shape[costs.ends[:, 1]]).prod(axis=1)
        size, longest = max(size, int(halfway.max(initial=0))), int(grids.shape.max())
        matrix = (min(longest, LONG_AXIS) + 1) ** 2
    needs_hull = longest > LONG_AXIS or (bands is not None and bands.max() > LONG_REACH)
    lanes = simd_width(dtype)
    stride = (size // lanes + 3) * lanes
    values = aligned_zeros(5 * stride + matrix + lanes, dtype)
    values[stride : 2 * stride] = math.inf
    return Workspace(values, stride, np.empty(most), np.empty(2 * most) if needs_hull else None)


def with_table_recognised(edges: Edges, label_counts: Ints) -> Edges:
    """Restate one table that all edges share as Potts or a truncated cost, if that is what it is."""
    size = int(label_counts[0])
    is_shared = len(edges.parameters) == size * size and size > 1 and (label_counts == size).all()
    if not is_shared or (edges.kind != TABLE).any() or (edges.weight < 0).any():
        return edges
    table = edges.parameters.reshape(size, size)
    slope, top = table[0, 1], table.max()
    if not 0 < slope <= top < math.inf:
        return edges
    for kind in TRUNCATED_LINEAR, TRUNCATED_QUADRATIC:
        with np.errstate(over="ignore"):
            weight, cap = edges.weight * slope, top / slope
            fits = np.allclose(table, slope * distance_table(kind, size, cap), np.finfo(float).eps, 0)
        if fits and np.isfinite(weight).all():
            kinds = np.full_like(edges.kind, POTTS if cap == 1 else kind)
            return Edges(edges.ends, kinds, weight, np.zeros_like(edges.start), np.array([cap]))
    return edges


def _reaches(edges: Edges, label_counts: Ints) -> Ints:
    reaches = np.zeros(len(edges.kind), np.int32)
    for kind, power in (TRUNCATED_LINEAR, 1), (TRUNCATED_QUADRATIC, 2):
        chosen = edges.kind == kind
        spans = np.ceil(edges.parameters[edges.start[chosen]] ** (1 / power)) - 1
        reaches[chosen] = spans.clip(0, label_counts.max() - 1)
    return reaches


def _tables(edges: Edges, label_counts: Ints, dtype: DTypeLike) -> tuple[Tables, float]:
    chosen = np.flatnonzero(edges.kind == TABLE)
    weights = edges.weight[chosen]
    # A negative weight turns a table's maximum into its minimum, so it gets a negated copy.
    keys, users, used = np.unique(
        2 * edges.start[chosen] + (weights < 0), return_index=True, return_inverse=True
    )
    shapes = label_counts[edges.ends[chosen[users]]]
    row_lengths = padded(shapes[:, ::-1], dtype).copy()
    bounds = starts_of((shapes * row_lengths).ravel())
    rows, minima = aligned_zeros(bounds[-1], dtype), np.empty(len(keys))
    _lay_out_tables(edges.parameters, keys, shapes, row_lengths, bounds, rows, minima)
    start = np.zeros((len(edges.kind), 2), np.int64)
    start[chosen] = bounds[:-1].reshape(-1, 2)[used]
    return Tables(rows, start), float(np.sum(np.abs(weights) * minima[used]))


@borrowing_kernel
def _lay_out_tables(
    parameters: Floats, keys: Ints, shapes: Ints, row_lengths: Ints, bounds: Ints,
    rows: Floats, minima: Floats,
) -> None:  # fmt: skip
    for index in range(len(keys)):
        table, sign = at(parameters, keys[index] >> 1), -1.0 if keys[index] & 1 else 1.0
        height, length = shapes[index, 0], shapes[index, 1]
        least = math.inf
        for cell in range(height * length):
            least = min(least, sign * table[cell])
        minima[index] = least = least if least < math.inf else 0.0
        forward, backward = at(rows, bounds[2 * index]), at(rows, bounds[2 * index + 1])
        for a in range(height):
            for b in range(length):
                cost = sign * table[a * length + b] - least
                forward[a * row_lengths[index, 0] + b] = backward[b * row_lengths[index, 1] + a] = cost
