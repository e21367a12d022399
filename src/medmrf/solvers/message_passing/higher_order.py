"""Dual decomposition with a slave for each clique (Komodakis and Paragios, CVPR 2009).

This is what the methods trws and subgradient do on an energy with higher-order factors. Both raise the
bound towards that of the local polytope, in which each factor agrees with each of its nodes.
"""

import math
from typing import Protocol

import numpy as np

from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Floats
from medmrf.solvers.portfolio.stages import Stage
from medmrf.solvers.run import Run
from medmrf.solvers.tabular.ascent import Ascent, label_bounds, require_room
from medmrf.solvers.tabular.blocks import Search
from medmrf.solvers.tabular.relaxation import Relaxation
from medmrf.solvers.tabular.survivors import Survivors
from medmrf.solvers.tabular.tables import least_labels, tabulate

# A step keeps this share of the last direction, which damps the zigzag between slaves.
MOMENTUM = 0.95
# The step aims this far above the best bound at first, as a share of the gap. The distance grows when the
# bound rises, and shrinks when it does not: slowly, or hard constraints would bring the ascent to a halt.
FIRST_AIM, AIM_GROWTH, AIM_DECAY = 1.0, 1.05, 0.99
# Labels are chosen when the iterations have grown by this factor.
LABELLING_GROWTH = 1.1


class Options(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def iterations(self) -> int: ...
    @property
    def gap(self) -> float: ...


def ascend(run: Run, options: Options) -> Solution:
    """Block-coordinate ascent. An iteration is a batch of sweeps, or the choice of a labelling."""
    survivors = Survivors(stage := Stage(run))
    require_room(survivors, options.name)
    ascent = Ascent(survivors, Search(survivors).polish_and_fuse, repairs=False)
    for iteration, _ in enumerate(ascent.steps(), 1):
        if stage.end_iteration(options.gap) or iteration >= options.iterations:
            break
    return run.solution(
        options.name, "converged" if ascent.is_finished else "iterations", label_bounds(survivors)
    )


def follow_subgradient(run: Run, options: Options) -> Solution:
    """Projected subgradient ascent, with Polyak's step towards a moving target."""
    survivors = Survivors(stage := Stage(run))
    require_room(survivors, options.name)
    search, kept, random = Search(survivors), survivors.kept(), np.random.default_rng(0)
    relaxation = Relaxation(tabulate(stage.energy, survivors.scopes, kept))
    direction, best, aim, labelled_at = np.zeros_like(relaxation.messages), -math.inf, math.inf, 0
    for iteration in range(1, options.iterations + 1):
        bound, subgradient = relaxation.bound, _subgradient(relaxation)
        stage.offer_bound(math.inf if bound > relaxation.ceiling else bound)
        slaves_agree = not subgradient.any()
        if iteration >= LABELLING_GROWTH * labelled_at or iteration == options.iterations or slaves_agree:
            search.polish_and_fuse(relaxation.tables.energy_labels(relaxation.rounded(random)))
            labelled_at = iteration
        if stage.end_iteration(options.gap) or slaves_agree:
            break
        gap = min(stage.best_energy - max(best, bound), relaxation.spread)
        aim = min(aim * (AIM_GROWTH if bound > best else AIM_DECAY), FIRST_AIM * gap)
        best = max(best, bound)
        direction = subgradient + MOMENTUM * direction
        relaxation.messages += (
            (best + aim - bound) / max(direction @ direction, subgradient @ subgradient) * direction
        )
        relaxation.refresh()
    survivors.learn(kept, relaxation.bound, relaxation.excesses())
    return run.solution(options.name, "converged" if slaves_agree else "iterations", label_bounds(survivors))


def _subgradient(relaxation: Relaxation) -> Floats:
    """Return each slave's vote for its best labels, less the mean vote of all slaves of the node."""
    tables, start = relaxation.tables, relaxation.message_start
    counts = np.diff(start)
    votes = least_labels(relaxation.costs, tables.start)[tables.table] // tables.stride % counts
    totals = np.bincount(tables.start[tables.node] + votes, minlength=len(tables.label))
    shares = totals / np.repeat(np.diff(tables.node_first), np.diff(tables.offsets))
    subgradient = -shares[np.arange(start[-1]) + np.repeat(tables.start[tables.node] - start[:-1], counts)]
    subgradient[start[:-1] + votes] += 1
    return subgradient
