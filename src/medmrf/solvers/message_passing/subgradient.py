"""Dual decomposition by projected subgradient.

Problem: max_λ Σ_T min_x [E_T(x) + λ_T(x)] over chains T. With one multiplier a label this tends to the
optimum of the local polytope, which TRW-S can stall short of.
Invariant: the multipliers of a node's copies add up to zero, so each value is a lower bound. Where copies
disagree, each one's label becomes dearer for it and cheaper for the others. Steps are Polyak's, aimed a
little above the best bound, since the best energy is too high an aim when the relaxation is loose.
Paper: Komodakis, Paragios and Tziritas, ICCV 2007.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from medmrf.mrf.energy import have_same_graph
from medmrf.mrf.solution import Duals, Solution, StopReason
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.solvers.message_passing.passing import largest_cost
from medmrf.solvers.message_passing.slaves import SlaveDuals, Slaves, require_springs
from medmrf.solvers.message_passing.trws import MessageDuals
from medmrf.solvers.run import Method, Run


@dataclass(frozen=True)
class SubgradientSettings:
    deflection: float = 0.9  # the share of the last direction that the next keeps, which damps the zigzag
    patience: int = 20  # iterations without a new high, after which the level comes nearer...
    level_decay: float = 0.7  # ...by this factor
    level_growth: float = 1.5  # the factor by which it recedes when a step gets halfway there
    cold_rise: float = 0.5  # a round's first level, as a share of the gap
    warm_rise: float = 0.1  # the same from earlier duals, which have less far to go
    smallest_rise: float = 1e-7  # a round ends when the level is within this share of the bound
    patience_growth: int = 3  # the level can fall too fast, so each round is more patient by this factor...
    smallest_gain: float = 1e-6  # ...until one gains less than this share of the bound
    labelling_growth: float = 1.15  # labels cost a sweep, so wait until the iterations grow by this factor


@dataclass(frozen=True)
class Subgradient(Method):
    """Dual decomposition by projected subgradient.

    Parameters
    ----------
    iterations : int
        The most steps.
    gap : float
        Stop when (energy − bound) / |energy| is at most this.
    multipliers : str
        "labels" for one a label, or "positions" for one vector a node. The second takes only `Springs`, and
        its bound is looser.
    settings : SubgradientSettings
        Finer numbers, for experiments. They may change between releases.

    References
    ----------
    Komodakis, Paragios and Tziritas, ICCV 2007.
    """

    iterations: int = 10_000
    gap: float = 1e-6
    multipliers: Literal["labels", "positions"] = "labels"
    settings: SubgradientSettings = field(default=SubgradientSettings(), repr=False)
    name = "subgradient"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.multipliers not in ("labels", "positions"):
            raise InputError(f'multipliers must be "labels" or "positions", not {self.multipliers!r}')

    def minimise(self, run: Run) -> Solution:
        if self.multipliers == "positions":
            require_springs(run.energy, "subgradient with multipliers of positions")
            self.require_pairwise(run.energy)
        elif run.energy.factor_count:
            from medmrf.solvers.dual_ascent.cliques import follow_subgradient

            return follow_subgradient(run, self.name, self.iterations, self.gap)
        slaves = Slaves(run.energy)
        form = _by_label(slaves, run.start_duals) if self.multipliers == "labels" else _by_position(slaves)
        ascent = _PolyakSteps(form.start, self.settings)
        reason = self._iterate(run, slaves, form, ascent)
        return run.solution(self.name, reason, SlaveDuals(slaves, form.costs(ascent.best_multipliers)))

    def _iterate(self, run: Run, slaves: Slaves, form: "_Multipliers", ascent: "_PolyakSteps") -> StopReason:
        # No finite energy is above this, so a higher bound proves that there is none.
        highest = 2 * (largest_cost(run.energy) or 1) * (run.energy.node_count + run.energy.edge_count)
        labelled_at = 0
        for iteration in range(1, self.iterations + 1):
            bound = slaves.minimise(form.costs(ascent.multipliers), run.has_time)
            if bound is None:
                return "time"
            run.offer_bound(math.inf if bound > highest else bound)
            ascent.note(bound)
            labels = slaves.passing.labels()
            run.offer_labels(slaves.of_first_copies(labels))
            if iteration >= labelled_at * self.settings.labelling_growth or ascent.has_ended:
                if (conditioned := slaves.conditioned_labels(run.has_time)) is not None:
                    run.offer_labels(conditioned)
                labelled_at = iteration
            if run.end_iteration(self.gap) or slaves.agree(labels) or ascent.has_ended:
                return "converged"
            ascent.step(form.votes(labels), min(run.best_energy, 2 * highest), form.projected)
        return "iterations"


class _PolyakSteps:
    """Deflected subgradient steps towards a level that lies `rise` above the best bound."""

    def __init__(self, multipliers: Floats, settings: SubgradientSettings) -> None:
        self.multipliers = self.best_multipliers = multipliers
        self._settings, self.has_ended = settings, False
        self._direction = np.zeros(multipliers.shape)
        self._bound = self._best = self._best_at_level = self._best_before_round = -math.inf
        self._rise, self._idle, self._patience = math.inf, 0, settings.patience

    def note(self, bound: float) -> None:
        """Take in the bound of the present multipliers."""
        self._bound, self._idle = bound, self._idle + 1
        if bound > self._best:
            if bound > self._best + self._rise / 2:
                self._rise *= self._settings.level_growth
            self._best, self.best_multipliers = bound, self.multipliers
        if bound > self._best_at_level:
            self._best_at_level, self._idle = bound, 0
        elif self._idle >= self._patience:
            self._rise, self._best_at_level = self._rise * self._settings.level_decay, -math.inf
        if self._rise < self._settings.smallest_rise * abs(self._best):
            gain = self._best - self._best_before_round
            self.has_ended = gain < self._settings.smallest_gain * abs(self._best)
            self._best_before_round, self._rise = self._best, math.inf
            self._patience *= self._settings.patience_growth

    def step(self, votes: Floats, energy: float, project: Callable[[Floats], Floats]) -> None:
        """Move on. The subgradient's array becomes the new multipliers."""
        gap, subgradient = energy - self._best, project(votes)
        if self._rise == math.inf:
            self._rise = gap * (
                self._settings.warm_rise if self.multipliers.any() else self._settings.cold_rise
            )
        self._rise = min(self._rise, gap)
        self._direction *= self._settings.deflection
        self._direction += subgradient
        # Not a BLAS dot product, whose rounding depends on the number of threads.
        length = float(np.square(self._direction, out=subgradient).sum())
        if length:
            step = (self._best + self._rise - self._bound) / length
            np.multiply(self._direction, step, out=subgradient)
            self.multipliers = project(np.add(self.multipliers, subgradient, out=subgradient))


class _Multipliers(NamedTuple):
    """What the multipliers are: the extra costs themselves, or the slopes of costs linear in position."""

    start: Floats
    costs: Callable[[Floats], Floats]
    votes: Callable[[Ints], Floats]  # the derivative of the chains' costs, at their labels
    projected: Callable[[Floats], Floats]


def _by_label(slaves: Slaves, duals: Duals | None) -> _Multipliers:
    def votes(labels: Ints) -> Floats:
        is_chosen = np.zeros(len(start))
        is_chosen[slaves.split.offsets[:-1] + labels] = 1
        return is_chosen

    start: Floats = np.zeros(len(slaves.split.unary))
    if isinstance(duals, SlaveDuals) and have_same_graph(duals.slaves.energy, slaves.energy):
        start = duals.extra
    elif isinstance(duals, MessageDuals) and have_same_graph(duals.windows[0].passing.energy, slaves.energy):
        start = slaves.extra_from_messages(duals.fork(duals.windows[0].passing))
    return _Multipliers(start, np.asarray, votes, slaves.centred_by_label)


def _by_position(slaves: Slaves) -> _Multipliers:
    return _Multipliers(
        slaves.no_slopes(), slaves.position_costs, slaves.positions_of, slaves.centred_by_copy
    )
