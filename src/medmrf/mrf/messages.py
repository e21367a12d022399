"""The message of each kind of edge: out[b] = min_a source[a] + cost(a, b).

Rows are padded to whole vectors. A source's padding is infinite; that of a message means nothing.
"""

import math

from medmrf.mrf.distance_transforms import Line, transform_by_envelope, transform_grid
from medmrf.mrf.domains import Positions
from medmrf.mrf.message_costs import LONG_REACH, MessageCosts, Tables, Workspace
from medmrf.mrf.pairwise import GRID_SPRING, POINT_SPRING, POTTS, TABLE, TRUNCATED_QUADRATIC
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_routine, borrowing_step
from medmrf.runtime.simd import (
    Pointer,
    as_index,
    at,
    broadcast,
    keep_compact,
    load,
    reduce_min,
    simd_min,
    store,
    width,
)


@borrowing_step
def send(
    costs: MessageCosts, link: int, only: int, source: Pointer, out: Pointer, room: Workspace,
    hull: Floats | None, tables: Tables | None, bands: Ints | None, grids: Positions | None,
    points: Floats | None,
) -> None:  # fmt: skip
    """Send the message of edge `link // 2` from its end `link % 2`.

    If `only` is a label, the source must be infinite at all others. The room's hull and the costs' kinds
    come again as arguments, because Numba compiles no branch that needs an argument which is None.
    """
    keep_compact()
    edge, ends, counts = link >> 1, at(costs.ends, 0), at(costs.label_counts, 0)
    kind, weight = at(costs.kind, edge)[0], at(costs.weight, edge)[0]
    sender, receiver = ends[link], ends[link ^ 1]
    sources, targets = counts[sender], counts[receiver]
    parameters = at(costs.parameters, at(costs.start, edge)[0])
    sign = 1.0 - 2.0 * (link & 1)
    if tables is not None and kind == TABLE:
        table = at(tables.rows, at(tables.start, link)[0])
        _send_table(table, weight, source, sources, out, targets)
    if bands is not None and POTTS <= kind <= TRUNCATED_QUADRATIC:
        cap = 1.0 if kind == POTTS else parameters[0]
        line = Line(sources, targets, 1.0, 1.0, 0.0, weight, kind == TRUNCATED_QUADRATIC)
        _send_truncated(line, cap, as_index(at(bands, edge)[0]), source, out, hull)
    if grids is not None and kind == GRID_SPRING:
        work = at(room.values, 3 * room.stride)
        reached = transform_grid(
            grids, sender, receiver, parameters, weight, sign, only, source, work, room.stride, hull
        )
        _copy_capped(reached, out, targets, _ceiling(source, sources, weight, parameters[1]))
    if points is not None and kind == POINT_SPRING:
        _send_points(points, sender, receiver, parameters, weight, sign, source, out, room)
        _copy_capped(out, out, targets, _ceiling(source, sources, weight, parameters[1]))


@borrowing_step
def _ceiling(source: Pointer, sources: int, weight: float, cap: float) -> float:
    """Return what any target can be reached for by paying the cap."""
    keep_compact()
    if cap == math.inf:
        return math.inf
    least, label = load(source, 0), width(source)
    while label < sources:
        least = simd_min(least, load(source, label))
        label += width(source)
    return reduce_min(least) + weight * cap


@borrowing_step
def _copy_capped(values: Pointer, out: Pointer, count: int, ceiling: float) -> None:
    keep_compact()
    label = 0
    while label < count:
        store(out, label, simd_min(load(values, label), ceiling))
        label += width(out)


@borrowing_step
def _send_table(
    table: Pointer, weight: float, source: Pointer, sources: int, out: Pointer, targets: int
) -> None:
    keep_compact()
    lanes = width(out)
    row = (targets + lanes - 1) // lanes * lanes
    column = 0
    while column < targets:
        # Two minima, so that neither waits for its own last step. An odd last source is taken twice.
        even = odd = broadcast(out, math.inf)
        label = 0
        while label < sources:
            following = min(label + 1, sources - 1)
            even = simd_min(even, load(table, label * row + column) * weight + source[label])
            odd = simd_min(odd, load(table, following * row + column) * weight + source[following])
            label += 2
        store(out, column, simd_min(even, odd))
        column += lanes


@borrowing_step
def _send_truncated(
    line: Line, cap: float, reach: int, source: Pointer, out: Pointer, hull: Floats | None
) -> None:
    """Only sources within `reach` of a target cost less than the cap. Infinity precedes the source."""
    keep_compact()
    lanes = width(out)
    ceiling = _ceiling(source, line.sources, line.stiffness, cap)
    if hull is not None and reach > LONG_REACH:
        transform_by_envelope(line, source, out, as_index(1), hull)
        _copy_capped(out, out, line.targets, ceiling)
        return
    label = (line.sources + lanes - 1) // lanes * lanes
    while label < (line.targets + lanes - 1) // lanes * lanes + reach:
        store(source, label, math.inf)
        label += lanes
    stiffness = broadcast(out, line.stiffness)
    growth = broadcast(out, 2.0 if line.is_squared else 0.0)
    label = 0
    while label < line.targets:
        best = simd_min(load(source, label), ceiling)
        cost = rise = broadcast(out, 1.0)
        for distance in range(1, reach + 1):
            nearer = simd_min(load(source, label - distance), load(source, label + distance))
            best = simd_min(best, cost * stiffness + nearer)
            rise = rise + growth
            cost = cost + rise
        store(out, label, best)
        label += lanes


@borrowing_routine
def _send_points(
    points: Floats, sender: int, receiver: int, spring: Pointer, weight: float, sign: float,
    source: Pointer, out: Pointer, room: Workspace,
) -> None:  # fmt: skip
    """Try every pair of labels. `points` has shape (nodes, D, labels); distances stay in float64."""
    _, ndim, count = points.shape
    costs = at(room.distances, 0)
    for target in range(count):
        out[target] = math.inf
    for label in range(count):
        if source[label] == math.inf:
            continue
        for target in range(count):
            costs[target] = source[label]
        for axis in range(ndim):
            anchor = points[sender, axis, label] + sign * spring[2 + ndim + axis]
            stiffness, there = weight * spring[2 + axis], at(points, (receiver * ndim + axis) * count)
            is_squared = spring[0] == 2
            for target in range(count):
                stretch = abs(there[target] - anchor)
                costs[target] += stiffness * stretch * (stretch if is_squared else 1.0)
        for target in range(count):
            out[target] = min(out[target], costs[target])
