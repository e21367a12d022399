"""Sharing one thread among several searches.

Each search is a generator that yields the nanoseconds that its last piece of work should have taken.
Turns follow those counts and not the clock, so without a time limit the result is always the same.
"""

import math
from collections.abc import Callable, Iterator

from medmrf.mrf.solution import StopReason
from medmrf.solvers.stages import Stage

# Nanoseconds of work that make one iteration, for the curves and the callback.
ITERATION_WORK = 2e7
# A search has stalled when it has worked this many times as long as it took to find its best labelling.
STALL_FACTOR = 3


def interleave(
    stage: Stage, shares: dict[Iterator[float], float], gap: float,
    most_work: float = math.inf, patience: float = math.inf, is_busy: Callable[[], bool] = bool,
) -> StopReason:  # fmt: skip
    """Give each search its share of the work until the stage stops.

    Give up after `most_work`, or when not `is_busy` and `patience` has brought no better labelling.
    """
    spent = dict.fromkeys(shares, 0.0)
    total, improved_at, recorded_at = 0.0, 0.0, 0.0
    while spent:
        search, before = min(spent, key=spent.__getitem__), stage.best_energy
        work = next(search, None)
        if work is None:
            del spent[search]
            continue
        # Negative work is a wait: the search gives up its turns until the others have done as much.
        spent[search] += abs(work) / shares[search]
        total += max(work, 0.0)
        if stage.best_energy < before:
            improved_at = total
        has_stalled = total > patience + STALL_FACTOR * improved_at and not is_busy()
        is_over = has_stalled or total > most_work or stage.gap <= gap or stage.seconds_left <= 0
        if is_over or total > recorded_at + ITERATION_WORK or improved_at == total:
            recorded_at = total
            if stage.end_iteration(gap) or is_over:
                return "converged" if has_stalled else "iterations"
    stage.end_iteration(gap)
    return "converged"
