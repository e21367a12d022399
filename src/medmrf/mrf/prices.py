"""What a pair of labels costs on an edge."""

from medmrf.mrf.domains import Positions
from medmrf.mrf.pairwise import GRID_SPRING, POTTS, TABLE, TRUNCATED_LINEAR, TRUNCATED_QUADRATIC, Edges
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.kernels import borrowing_kernel, inline_kernel


@inline_kernel
def pair_price(edges: Edges, positions: Positions, offsets: Ints, edge: int, a: int, b: int) -> float:
    """Price label `a` of the edge's first node with label `b` of its second."""
    kind, start, parameters = edges.kind[edge], edges.start[edge], edges.parameters
    first, second = edges.ends[edge, 0], edges.ends[edge, 1]
    if kind == TABLE:
        cost = parameters[start + a * (offsets[second + 1] - offsets[second]) + b]
    elif kind == POTTS:
        cost = 1.0 if a != b else 0.0
    elif kind == TRUNCATED_LINEAR:
        cost = min(float(abs(a - b)), parameters[start])
    elif kind == TRUNCATED_QUADRATIC:
        cost = min(float(a - b) ** 2, parameters[start])
    else:
        ndim = positions.points.shape[1]
        cost = 0.0
        rest_of_a, rest_of_b = int(a), int(b)
        for axis in range(ndim - 1, -1, -1):
            if kind == GRID_SPRING:
                size_a, size_b = positions.shape[first, axis], positions.shape[second, axis]
                here = positions.origin[first, axis] + positions.step[first, axis] * (rest_of_a % size_a)
                there = positions.origin[second, axis] + positions.step[second, axis] * (rest_of_b % size_b)
                rest_of_a, rest_of_b = rest_of_a // size_a, rest_of_b // size_b
            else:
                here = positions.points[offsets[first] + a, axis]
                there = positions.points[offsets[second] + b, axis]
            stretch = abs(there - here - parameters[start + 2 + ndim + axis])
            cost += parameters[start + 2 + axis] * (stretch * stretch if parameters[start] == 2 else stretch)
        cost = min(cost, parameters[start + 1])
    return edges.weight[edge] * cost


@borrowing_kernel
def price_labelling(
    unary: Floats, edges: Edges, positions: Positions, offsets: Ints, labels: Ints, prices: Floats
) -> float:
    """Return the cost of all nodes and edges. Write that of each edge, unless `prices` is empty."""
    of_nodes, of_edges = 0.0, 0.0
    for node in range(len(labels)):
        of_nodes += unary[offsets[node] + labels[node]]
    for edge in range(len(edges.kind)):
        a, b = labels[edges.ends[edge, 0]], labels[edges.ends[edge, 1]]
        price = pair_price(edges, positions, offsets, edge, a, b)
        of_edges += price
        if len(prices):
            prices[edge] = price
    return of_nodes + of_edges
