"""Generalised distance transforms: the message of a spring between two grids, one axis at a time.

Along an axis, out[j] = min_k source[k] + stiffness * |shift + j * target step - k * source step| ** power.
That is a matrix product in the (min, +) algebra, which fills the vector lanes with no branch. It skips the
sources so far off that the spring costs more than the whole range of the source's costs. Only very long
axes are left to the lower envelope of Felzenszwalb and Huttenlocher (2004), which takes linear time.
"""

import math
from typing import NamedTuple

import numpy as np

from medmrf.mrf.domains import Positions
from medmrf.runtime.arrays import Floats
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

# Labels along an axis. Beyond this the envelope's branches cost less than the product's square.
LONG_AXIS = 384
# Labels along an axis from which the sources that are skipped repay finding the range.
WIDE_AXIS = 20


class Line(NamedTuple):
    """A spring along one axis."""

    sources: int
    targets: int
    source_step: float
    target_step: float
    shift: float  # the stretch between the first source and the first target
    stiffness: float
    is_squared: bool


class Band(NamedTuple):
    """Target j needs only the sources within `reach` of its nearest one, which is near j + `offset`."""

    offset: int
    reach: int
    sources: int
    targets_are_rows: bool


@borrowing_step
def line_cost(line: Line, source: int, target: int) -> float:
    stretch = abs(line.shift + target * line.target_step - source * line.source_step)
    return line.stiffness * stretch * (stretch if line.is_squared else 1.0)


@borrowing_routine
def transform_by_envelope(line: Line, source: Pointer, out: Pointer, stride: int, hull: Floats) -> None:
    """Transform one line. `hull` holds the sources that win somewhere, and the first target of each."""
    keep_compact()
    winners, begins = at(hull, 0), at(hull, line.sources)
    count = as_index(0)
    for rival in range(line.sources):
        height = source[rival * stride]
        if height == math.inf:
            continue
        begin = as_index(0)
        while count:
            holder, begin = int(winners[count - 1]), int(begins[count - 1])
            lead = np.float64(source[holder * stride]) - height
            if line_cost(line, rival, begin) - line_cost(line, holder, begin) > lead:
                begin = _first_win(line, holder, rival, lead)
                break
            count -= 1
            begin = as_index(0)
        if begin < line.targets:
            winners[count], begins[count] = rival, begin
            count += 1
    for target in range(line.targets - 1, -1, -1):
        while count > 1 and begins[count - 1] > target:
            count -= 1
        winner = int(winners[count - 1]) if count else as_index(0)
        out[target * stride] = source[winner * stride] + line_cost(line, winner, target)


@borrowing_step
def _first_win(line: Line, holder: int, rival: int, lead: float) -> int:
    """Return the first target at which a later source, lower by `lead`, is the cheaper of the two."""
    apart = (rival - holder) * line.source_step
    if line.stiffness == 0 or (not line.is_squared and -lead > line.stiffness * apart):
        return line.targets
    slope = 2 * line.stiffness * (apart if line.is_squared else 1.0)
    crossing = ((holder + rival) / 2 * line.source_step - lead / slope - line.shift) / line.target_step
    return math.ceil(min(max(crossing, 0.0), float(line.targets)))


@borrowing_step
def _multiply(
    left: Pointer, left_row: int, left_column: int, right: Pointer, right_row: int,
    out: Pointer, rows: int, columns: int, band: Band,
) -> None:  # fmt: skip
    """Write the (min, +) product of two strided matrices, four rows at a time.

    A row's last vector spills into the next row, so the columns are written from right to left.
    """
    keep_compact()
    lanes = width(out)
    column = (columns - 1) // lanes * lanes
    while column >= 0:
        row = 0
        while row < rows:
            first, last = 0, band.sources
            if band.reach < band.sources:
                target, span = (row, 4) if band.targets_are_rows else (column, lanes)
                first = max(min(target + band.offset, last) - band.reach, 0)
                last = min(max(target + span + band.offset, 0) + band.reach, last)
            best0 = best1 = best2 = best3 = broadcast(out, math.inf)
            if row + 1 == rows:
                for k in range(first, last):
                    line = load(right, k * right_row + column)
                    best0 = simd_min(best0, line + left[row * left_row + k * left_column])
                store(out, row * columns + column, best0)
                break
            row2, row3 = min(row + 2, rows - 1), min(row + 3, rows - 1)
            for k in range(first, last):
                line, terms = load(right, k * right_row + column), at(left, k * left_column)
                best0 = simd_min(best0, line + terms[row * left_row])
                best1 = simd_min(best1, line + terms[(row + 1) * left_row])
                best2 = simd_min(best2, line + terms[row2 * left_row])
                best3 = simd_min(best3, line + terms[row3 * left_row])
            store(out, row * columns + column, best0)
            store(out, (row + 1) * columns + column, best1)
            store(out, row2 * columns + column, best2)
            store(out, row3 * columns + column, best3)
            row += 4
        column -= lanes


@borrowing_step
def _transform_axis(
    line: Line, cost_range: float, source: Pointer, out: Pointer, outer: int, inner: int, room: Pointer
) -> None:
    """Transform the middle axis of an array of shape (outer, sources, inner)."""
    keep_compact()
    sources, targets = line.sources, line.targets
    offset, reach = as_index(0), sources
    if line.source_step == line.target_step:
        # A cost then depends on target - source alone, so the matrix's rows overlap.
        costs, cost_row = at(room, sources - 1), as_index(-1)
        for target in range(1 - sources, targets):
            costs[target] = line_cost(line, as_index(0), target)
        if cost_range < math.inf and line.stiffness > 0:
            stretch = cost_range / line.stiffness
            cells = (math.sqrt(stretch) if line.is_squared else stretch) / line.source_step
            reach = int(min(cells + 2, sources))
            offset = round(min(max(line.shift / line.source_step, -targets), sources))
    else:
        costs, cost_row = room, targets
        for k in range(sources):
            for target in range(targets):
                costs[k * targets + target] = line_cost(line, k, target)
    band = Band(offset, reach, sources, inner > 1)
    if inner == 1:
        _multiply(source, sources, inner, costs, cost_row, out, outer, targets, band)
        return
    for block in range(outer):
        slab, out_slab = at(source, block * sources * inner), at(out, block * targets * inner)
        _multiply(costs, as_index(1), cost_row, slab, inner, out_slab, targets, inner, band)


@borrowing_step
def _range_of(values: Pointer, count: int) -> float:
    """Return the greatest value less the least, or infinity. The values must fill a vector."""
    keep_compact()
    least = load(values, count - width(values))
    negated, index = least * -1.0, 0
    while index + width(values) < count:
        least, negated = simd_min(least, load(values, index)), simd_min(negated, load(values, index) * -1.0)
        index += width(values)
    greatest = -np.float64(reduce_min(negated))
    return greatest - reduce_min(least) if greatest < math.inf else math.inf


@borrowing_routine
def transform_grid(
    grids: Positions, sender: int, receiver: int, spring: Pointer, weight: float, sign: float, only: int,
    source: Pointer, room: Pointer, stride: int, hull: Floats | None,
) -> Pointer:  # fmt: skip
    """Transform costs on the sender's grid to the receiver's, and return where in `room` they are.

    `sign` is 1 where the sender is the edge's first node. If `only` is a label, the others are ruled out.
    """
    keep_compact()
    ndim = grids.shape.shape[1]
    outer = inner = as_index(1)
    cost_range, is_wide = math.inf, False
    if only < 0:
        for axis in range(ndim):
            outer *= grids.shape[sender, axis]
            is_wide |= grids.shape[sender, axis] >= WIDE_AXIS
        if is_wide:
            # Transforming one axis cannot widen the range along another, so this serves them all.
            cost_range = _range_of(source, outer)
    else:
        source = at(source, only)
    for axis in range(ndim - 1, -1, -1):
        sources, targets = grids.shape[sender, axis], grids.shape[receiver, axis]
        source_step, target_step = grids.step[sender, axis], grids.step[receiver, axis]
        shift = grids.origin[receiver, axis] - grids.origin[sender, axis] - sign * spring[2 + ndim + axis]
        if only < 0:
            outer //= sources
        else:
            shift -= only % sources * source_step
            only, sources = only // sources, as_index(1)
        stiffness = weight * spring[2 + axis]
        line = Line(sources, targets, source_step, target_step, shift, stiffness, spring[0] == 2)
        out = at(room, (axis & 1) * stride)
        if hull is not None and max(sources, targets) > LONG_AXIS:
            for block in range(outer):
                for cell in range(inner):
                    first, first_out = block * sources * inner + cell, block * targets * inner + cell
                    transform_by_envelope(line, at(source, first), at(out, first_out), inner, hull)
        else:
            _transform_axis(line, cost_range, source, out, outer, inner, at(room, 2 * stride))
        source, inner = out, inner * targets
    return source
