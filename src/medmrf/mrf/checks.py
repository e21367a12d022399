"""Checks of the arrays that an energy is built from. Kernels trust whatever passes them."""

import numpy as np
from numpy.typing import ArrayLike

from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError

# A spring multiplies four given numbers, and sums of such products must stay below float64's 1.8e308.
LARGEST_NUMBER = 1e60


def as_numbers(values: ArrayLike, name: str, copy: bool | None = True) -> Floats:
    try:
        if np.iscomplexobj(values):
            raise TypeError("these are complex")
        return np.array(values, np.float64, order="C", copy=copy)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a regular array of numbers: {error}") from error


def as_costs(values: ArrayLike, name: str, copy: bool | None = True) -> Floats:
    """Copy costs as float64. Plus infinity forbids a choice; NaN and minus infinity mean nothing."""
    costs = as_numbers(values, name, copy)
    if _has_integer_type(values):
        return costs
    lowest = costs.min(initial=0.0)
    if np.isnan(lowest) or lowest == -np.inf:
        raise InputError(f"{name} holds {'NaN' if np.isnan(lowest) else 'minus infinity'}")
    _check_size(largest_finite(costs, lowest), name)
    return costs


def largest_finite(costs: Floats, lowest: float | None = None) -> float:
    """Return the size of the largest cost that forbids nothing."""
    highest = costs.max(initial=0.0)
    if highest == np.inf:
        highest = costs.max(initial=0.0, where=costs < np.inf)
    return float(max(highest, -(costs.min(initial=0.0) if lowest is None else lowest)))


def as_finite(values: ArrayLike, shape: tuple[int, ...], name: str) -> Floats:
    """Spread finite numbers over `shape`."""
    numbers = as_numbers(values, name)
    if not _has_integer_type(values):
        largest = np.abs(numbers).max(initial=0.0)
        if not np.isfinite(largest):
            raise InputError(f"{name} holds NaN or infinity")
        _check_size(largest, name)
    try:
        return numbers if numbers.shape == shape else np.broadcast_to(numbers, shape).copy()
    except ValueError:
        raise InputError(f"{name} has shape {numbers.shape}, but {shape} is needed") from None


def as_nodes(values: ArrayLike, node_count: int, name: str, copy: bool = True) -> Ints:
    nodes = whole_numbers(values, name)
    if nodes.size and (nodes.min() < 0 or nodes.max() >= node_count):
        missing = nodes[(nodes < 0) | (nodes >= node_count)][0]
        raise InputError(f"{name} name node {missing}, but the nodes are 0 to {node_count - 1}")
    return nodes.astype(np.int32, copy=copy)


def _has_integer_type(values: ArrayLike) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biu"


def whole_numbers(values: ArrayLike, name: str) -> Ints:
    """Return whole numbers in any integer type, without a copy where they have one."""
    if _has_integer_type(values):
        return np.asarray(values)
    numbers = as_numbers(values, name)
    if not ((np.abs(numbers) < 2.0**63).all() and (numbers == numbers.round()).all()):
        raise InputError(f"{name} must be whole numbers")
    return numbers.astype(np.int64)


def _check_size(largest: float, name: str) -> None:
    if largest > LARGEST_NUMBER:
        raise InputError(
            f"{name} holds a number of size {largest:.3g}, and sums could overflow beyond "
            f"{LARGEST_NUMBER:g}: scale the costs down, or forbid a choice with infinity"
        )
