"""Dual decomposition with a slave for each clique (Komodakis and Paragios, CVPR 2009).

This is what the methods trws and subgradient do on an energy with higher-order factors. Both raise the
bound towards that of the local polytope, in which each factor agrees with each of its nodes.
"""

import math
from dataclasses import dataclass

import numpy as np

from medmrf.mrf.ragged import least_labels, spans
from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Floats
from medmrf.solvers.dual_ascent.ascent import CoolingSettings, SmoothedAscent, require_room
from medmrf.solvers.dual_ascent.relaxation import Relaxation
from medmrf.solvers.exact.dead_end_elimination import LiveLabels
from medmrf.solvers.exact.tables import tabulate
from medmrf.solvers.local_search.large_neighbourhoods import NeighbourhoodSearch, SearchSettings
from medmrf.solvers.run import Run
from medmrf.solvers.stages import Stage


@dataclass(frozen=True)
class CliqueSettings:
    deflection: float = 0.95  # the share of the last direction that a step keeps, which damps the zigzag
    aim_growth: float = 1.05  # the factor by which the target recedes when the bound rises
    aim_decay: float = 0.99  # and nears when it does not: slowly, or hard constraints would halt the ascent
    labelling_growth: float = 1.1  # labels are chosen when the iterations have grown by this factor


def ascend(run: Run, method: str, iterations: int, gap: float) -> Solution:
    """Block-coordinate ascent. An iteration is a batch of sweeps, or the choice of a labelling."""
    live = LiveLabels(stage := Stage(run))
    require_room(live, method)
    ascent = SmoothedAscent(NeighbourhoodSearch(live, SearchSettings()), CoolingSettings(), None)
    for iteration, _ in enumerate(ascent.steps(), 1):
        if stage.end_iteration(gap) or iteration >= iterations:
            break
    return run.solution(method, "converged" if ascent.is_finished else "iterations", live.duals())


def follow_subgradient(run: Run, method: str, iterations: int, gap: float) -> Solution:
    """Projected subgradient ascent, with Polyak's step towards a moving target."""
    live, settings = LiveLabels(stage := Stage(run)), CliqueSettings()
    require_room(live, method)
    search, kept, random = NeighbourhoodSearch(live, SearchSettings()), live.kept(), np.random.default_rng(0)
    relaxation = Relaxation(tabulate(stage.energy, live.scopes, kept))
    direction, best, aim, labelled_at = np.zeros_like(relaxation.messages), -math.inf, math.inf, 0
    for iteration in range(1, iterations + 1):
        bound, subgradient = relaxation.bound, _subgradient(relaxation)
        stage.offer_bound(math.inf if bound > relaxation.ceiling else bound)
        slaves_agree = not subgradient.any()
        is_due = iteration >= min(settings.labelling_growth * labelled_at, iterations) or slaves_agree
        if is_due and stage.has_time():
            search.polish_and_fuse(relaxation.tables.energy_labels(relaxation.rounded(random)))
            labelled_at = iteration
        if stage.end_iteration(gap) or slaves_agree:
            break
        room = min(stage.best_energy - max(best, bound), relaxation.spread)
        aim = min(aim * (settings.aim_growth if bound > best else settings.aim_decay), room)
        best = max(best, bound)
        direction = subgradient + settings.deflection * direction
        step = (best + aim - bound) / max(direction @ direction, subgradient @ subgradient)
        relaxation.messages += step * direction
        relaxation.refresh()
    live.learn(kept, relaxation.bound, relaxation.excesses())
    return run.solution(method, "converged" if slaves_agree else "iterations", live.duals())


def _subgradient(relaxation: Relaxation) -> Floats:
    """Return each slave's vote for its best labels, less the mean vote of all slaves of the node."""
    tables, start = relaxation.tables, relaxation.message_start
    counts = np.diff(start)
    votes = least_labels(relaxation.costs, tables.start)[tables.table] // tables.stride % counts
    totals = np.bincount(tables.start[tables.node] + votes, minlength=len(tables.label))
    shares = totals / np.repeat(np.diff(tables.node_first), np.diff(tables.offsets))
    subgradient = -shares[spans(tables.start[tables.node], counts)]
    subgradient[start[:-1] + votes] += 1
    return subgradient
