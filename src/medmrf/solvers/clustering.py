"""Clustering by LP-based stabilities.

Problem: choose exemplars so that their penalties, plus each other point's distance to the nearest, are least.
Invariant: the dual of the linear relaxation only moves cost about within each column of the distances.
A point's margin there is a lower estimate of its stability: how much its penalty could rise before the
relaxation would drop it. The dual is raised until some margin is no longer negative, and that point
becomes an exemplar. Subgradient steps then tighten the bound, and local search finishes the choice.
Paper: Komodakis, Paragios and Tziritas, NIPS 2008.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medmrf.mrf.checks import as_finite, as_numbers
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.runtime.kernels import kernel

# A gain or a gap below this share of the costs is rounding.
ROUNDING = 1e-12


@dataclass(frozen=True)
class ClusteringSettings:
    stall_share: float = 1e-5  # the dual has stalled when a step adds less than this share of all its rise
    bound_steps: int = 300  # of the subgradient, which bounds its time
    patience: int = 8  # so many steps may fail in a row before their length is halved


@dataclass(frozen=True, eq=False)
class Clustering:
    """Points grouped around exemplars.

    Attributes
    ----------
    exemplars : ndarray, (clusters,)
        The point at the centre of each cluster.
    labels : ndarray, (points,)
        Each point's cluster.
    cost : float
        The exemplars' penalties, plus each other point's distance to its own.
    lower_bound : float
        No choice of exemplars costs less.
    """

    exemplars: Ints
    labels: Ints = field(repr=False)
    cost: float
    lower_bound: float


class _Dual(NamedTuple):
    costs: Floats
    duals: Floats
    is_exemplar: Bools
    lowest: Floats  # each row's least dual
    second: Floats  # and its next
    is_served: Bools  # whether the least lies in an exemplar's column
    margins: Floats
    sharers: Floats  # how many rows share in each column's slack


def cluster(
    distances: ArrayLike,
    penalties: ArrayLike | None = None,
    *,
    settings: ClusteringSettings = ClusteringSettings(),
) -> Clustering:
    """Choose the exemplars Q that minimise Σ_{q∈Q} penalties[q] + Σ_{p∉Q} min_{q∈Q} distances[p, q].

    Parameters
    ----------
    distances : array_like, (points, points)
        What point p pays for the exemplar q. It need not be symmetric or a metric, and its diagonal is
        ignored.
    penalties : float or array_like, (points,), optional
        What being an exemplar costs: the higher, the fewer clusters. By default, the median distance.
    settings : ClusteringSettings
        Finer numbers, for experiments. They may change between releases.

    Returns
    -------
    Clustering
        The exemplars, whose number follows from the costs, and each point's cluster.

    References
    ----------
    Komodakis, Paragios and Tziritas, NIPS 2008.

    Examples
    --------
    >>> points = np.array([0.0, 0.1, 0.2, 5.0, 5.1, 5.2])
    >>> medmrf.cluster(abs(points[:, None] - points)).exemplars.tolist()
    [1, 4]
    """
    costs = _checked_costs(distances, penalties)
    if len(costs) == 1:
        return Clustering(np.zeros(1, int), np.zeros(1, int), costs[0, 0].item(), costs[0, 0].item())
    is_exemplar, multipliers = _stable_points(costs, settings.stall_share)
    # Serving itself must be every point's cheapest choice, so move the rest of its penalty to an opening fee.
    penalties = costs.diagonal().copy()
    np.fill_diagonal(costs, math.inf)
    np.fill_diagonal(costs, costs.min(axis=1))
    fees = penalties - costs.diagonal()
    cost = _local_search(costs, fees, is_exemplar)
    bound, is_profitable = _lower_bound(costs, fees, multipliers, cost, settings)
    if is_profitable.any() and _local_search(costs, fees, is_profitable) < cost:
        is_exemplar = is_profitable
    exemplars = np.flatnonzero(is_exemplar)
    labels = costs[:, exemplars].argmin(axis=1)
    labels[exemplars] = np.arange(len(exemplars))
    cost = float(np.where(is_exemplar, penalties, costs[np.arange(len(costs)), exemplars[labels]]).sum())
    return Clustering(exemplars, labels, cost, min(cost, bound))


def _checked_costs(distances: ArrayLike, penalties: ArrayLike | None) -> Floats:
    """Return the distances with the penalties on their diagonal."""
    costs = as_numbers(distances, "distances")
    if costs.ndim != 2 or costs.shape[0] != costs.shape[1] or costs.size == 0:
        raise InputError(f"distances must have shape (points, points), not {costs.shape}")
    np.fill_diagonal(costs, 0)
    costs = as_finite(costs, costs.shape, "distances")
    if penalties is None:
        # Were the penalty zero, as where most points coincide, nothing would favour one cluster over many.
        others = costs[~np.eye(len(costs), dtype=bool)]
        penalties = (np.median(others) or np.abs(others).mean() or 1.0) if others.size else 0.0
    np.fill_diagonal(costs, as_finite(penalties, (len(costs),), "penalties"))
    return costs


def _stable_points(costs: Floats, stall_share: float) -> tuple[Bools, Floats]:
    """Return the exemplars, and each point's least dual cost from before the first was fixed."""
    duals, is_exemplar = costs.copy(), np.zeros(len(costs), bool)
    lowest, second, margins, sharers = np.empty((4, len(costs)))
    is_served = np.empty(len(costs), bool)
    state = _Dual(costs, duals, is_exemplar, lowest, second, is_served, margins, sharers)
    first = previous = None
    while not is_exemplar.all():
        _measure_margins(state)
        value = lowest[~is_exemplar].sum()
        first = value if first is None else first
        has_stalled = previous is not None and value - previous <= stall_share * (value - first)
        best = np.where(is_exemplar, -math.inf, margins).argmax()
        if margins[best] < 0 and not has_stalled:
            _distribute(state)
            previous = value
            continue
        if not is_exemplar.any():
            multipliers = lowest.copy()
        elif margins[best] < 0:
            break
        # Project: the exemplar's row leaves the problem, and its column is fixed at the true distances.
        duals[np.diag_indices(len(costs))] += duals[best] - costs[best]
        duals[:, best], is_exemplar[best] = costs[:, best], True
        first = previous = None
    return is_exemplar, multipliers


@kernel
def _measure_margins(state: _Dual) -> None:
    """Bring all that follows from the duals up to date."""
    costs, duals, is_exemplar, lowest, second, is_served, margins, sharers = state
    for q in range(len(costs)):
        margins[q] = sharers[q] = 0.0
    for p in range(len(costs)):
        if is_exemplar[p]:
            continue
        least = runner_up = to_exemplar = np.inf
        for q in range(len(costs)):
            runner_up = min(runner_up, max(least, duals[p, q]))
            least = min(least, duals[p, q])
            to_exemplar = min(to_exemplar, duals[p, q] if is_exemplar[q] else np.inf)
        lowest[p], second[p], is_served[p] = least, runner_up, to_exemplar == least
        for q in range(len(costs)):
            floor = least if p == q else max(least, costs[p, q])
            margins[q] += (runner_up if duals[p, q] == least else floor) - duals[p, q]
            sharers[q] += (p == q) | ((to_exemplar > least) & (costs[p, q] <= least))


@kernel
def _distribute(state: _Dual) -> None:
    """Share out each column's slack among the rows whose minimum it can raise. Column sums stay the same."""
    costs, duals, is_exemplar, lowest, second, is_served, margins, sharers = state
    for p in range(len(costs)):
        if is_exemplar[p]:
            continue
        for q in range(len(costs)):
            if is_exemplar[q]:
                continue
            if p != q and (is_served[p] or lowest[p] < costs[p, q]):
                duals[p, q] = max(lowest[p], costs[p, q])
            else:
                duals[p, q] = (second[p] if duals[p, q] == lowest[p] else lowest[p]) - margins[q] / sharers[q]


def _local_search(costs: Floats, fees: Floats, is_exemplar: Bools) -> float:
    while _improve(costs, fees, is_exemplar):
        pass
    return float(fees[is_exemplar].sum() + costs[:, is_exemplar].min(axis=1).sum())


def _improve(costs: Floats, fees: Floats, is_exemplar: Bools) -> bool:
    """Add, drop or exchange the one exemplar that saves most, and tell whether any did save."""
    exemplars = np.flatnonzero(is_exemplar)
    offers = np.column_stack([costs[:, exemplars], np.full(len(costs), math.inf)])
    nearest, (paid, fallback) = offers.argmin(axis=1), np.partition(offers, 1, axis=1)[:, :2].T
    # Rows are the exemplars to drop and columns the points to add. The last of each stands for none.
    savings = np.zeros((len(exemplars) + 1, len(costs) + 1))
    savings[:, :-1] = np.where(is_exemplar, -math.inf, (paid[:, None] - costs).clip(0).sum(axis=0) - fees)
    savings[:-1] += fees[exemplars, None]
    for point, row in enumerate(nearest):
        savings[row, :-1] -= costs[point].clip(paid[point], fallback[point]) - paid[point]
        savings[row, -1] -= fallback[point] - paid[point]
    dropped, added = np.unravel_index(savings.argmax(), savings.shape)
    size = np.abs(paid).sum() + np.abs(fees[exemplars]).sum() + np.abs(fees[added : added + 1]).sum()
    if savings[dropped, added] <= ROUNDING * size:
        return False
    is_exemplar[exemplars[dropped : dropped + 1]], is_exemplar[added : added + 1] = False, True
    return True


def _lower_bound(
    costs: Floats, fees: Floats, multipliers: Floats, cost: float, settings: ClusteringSettings
) -> tuple[float, Bools]:
    """Raise the Lagrangian in which each point pays a price and may then join any number of exemplars.

    Return its best value, and the exemplars that it opens there.
    """
    best, length, failures = -math.inf, 1.0, 0
    is_profitable = np.zeros(len(costs), bool)
    for _ in range(settings.bound_steps):
        shortfalls = np.minimum(costs - multipliers[:, None], 0)
        profits = fees + shortfalls.sum(axis=0)
        value = float(multipliers.sum() + profits.clip(max=0).sum() - ROUNDING * np.abs(multipliers).sum())
        failures += 1
        if value > best:
            best, is_profitable, failures = value, profits < 0, 0
        slope = 1 - (shortfalls[:, profits < 0] < 0).sum(axis=1)
        if not slope.any() or cost - best <= 2 * ROUNDING * np.abs(multipliers).sum():
            break
        if failures == settings.patience:
            length, failures = length / 2, 0
        multipliers = multipliers + length * (cost - value) / (slope @ slope) * slope
    return best, is_profitable
