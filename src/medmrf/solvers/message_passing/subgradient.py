"""Dual decomposition by projected subgradient (Komodakis, Paragios and Tziritas, ICCV 2007).

Chains are minimised apart. Where their copies of a node disagree, each copy's label becomes dearer for it
and cheaper for the others. With one multiplier a label the bound tends to the optimum of the local polytope,
which TRW-S can stall short of. Steps are Polyak's, aimed at a level a little above the best bound, since
the best energy is too high an aim when the relaxation is loose.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from medmrf.mrf.solution import Solution, StopReason
from medmrf.runtime.arrays import Floats, Ints
from medmrf.runtime.errors import InputError
from medmrf.solvers.message_passing.passing import LABELLING_GROWTH, check_limits, largest_cost
from medmrf.solvers.message_passing.slaves import SlaveDuals, Slaves, require_springs
from medmrf.solvers.message_passing.trws import MessageDuals
from medmrf.solvers.run import Run

# The share of the last direction that the next one keeps. It damps the zigzag of plain subgradients.
DEFLECTION = 0.9
# The level comes nearer by this factor when so many iterations at it have brought no new high.
LEVEL_DECAY, PATIENCE = 0.7, 20
# The level recedes by this factor when a step gets halfway there.
LEVEL_GROWTH = 1.5
# A round's first level, as a share of the gap. From earlier duals the ascent has less far to go.
COLD_RISE, WARM_RISE = 0.5, 0.1
# A round ends when the level is within this share of the bound. The level can fall too fast, so a more
# patient round follows, until one gains less than the second share.
SMALLEST_RISE, SMALLEST_GAIN, PATIENCE_GROWTH = 1e-7, 1e-6, 3


@dataclass(frozen=True)
class Subgradient:
    """`multipliers` is "labels" for one a label, or "positions" for the part model paper's vector a node.

    The second takes only Springs, and its bound is looser.
    """

    iterations: int = 10_000
    gap: float = 1e-6
    multipliers: Literal["labels", "positions"] = "labels"
    name: ClassVar[str] = "subgradient"

    def __post_init__(self) -> None:
        check_limits(self.name, self.iterations, self.gap)
        if self.multipliers not in ("labels", "positions"):
            raise InputError(f'multipliers must be "labels" or "positions", not {self.multipliers!r}')

    def minimise(self, run: Run) -> Solution:
        if self.multipliers == "positions":
            require_springs(run.energy, "subgradient with multipliers of positions")
        elif run.energy.factor_count:
            from medmrf.solvers.message_passing.higher_order import follow_subgradient

            return follow_subgradient(run, self)
        slaves = Slaves(run.energy, self.name)
        form = _ByLabel(slaves) if self.multipliers == "labels" else _ByPosition(slaves)
        ascent = _Ascent(form.start(run))
        reason = self._iterate(run, slaves, form, ascent)
        return run.solution(self.name, reason, SlaveDuals(slaves, form.costs(ascent.best_multipliers)))

    def _iterate(
        self, run: Run, slaves: Slaves, form: "_ByLabel | _ByPosition", ascent: "_Ascent"
    ) -> StopReason:
        # No finite energy is above this, so a higher bound proves that there is none.
        highest = 2 * (largest_cost(slaves.costs) or 1) * (run.energy.node_count + run.energy.edge_count)
        labelled_at = 0
        for iteration in range(1, self.iterations + 1):
            bound = slaves.minimise(form.costs(ascent.multipliers), run)
            if bound is None:
                return "time"
            run.offer_bound(math.inf if bound > highest else bound)
            ascent.note(bound)
            labels = slaves.passing.labels()
            run.offer_labels(slaves.of_first_copies(labels))
            if iteration >= labelled_at * LABELLING_GROWTH or ascent.has_ended:
                run.offer_labels(slaves.conditioned_labels())
                labelled_at = iteration
            if run.end_iteration(self.gap) or slaves.agree(labels) or ascent.has_ended:
                return "converged"
            ascent.step(form.subgradient(labels), min(run.best_energy, 2 * highest))
            ascent.multipliers = form.projected(ascent.multipliers)
        return "iterations"


class _Ascent:
    """Deflected subgradient steps towards a level that lies `rise` above the best bound."""

    def __init__(self, multipliers: Floats) -> None:
        self.multipliers = self.best_multipliers = multipliers
        self.has_ended = False
        self._direction = np.zeros_like(multipliers)
        self._bound = self._best = self._best_at_level = self._best_before_round = -math.inf
        self._rise, self._idle, self._patience = math.inf, 0, PATIENCE

    def note(self, bound: float) -> None:
        """Take in the bound of the present multipliers."""
        self._bound, self._idle = bound, self._idle + 1
        if bound > self._best:
            if bound > self._best + self._rise / 2:
                self._rise *= LEVEL_GROWTH
            self._best, self.best_multipliers = bound, self.multipliers
        if bound > self._best_at_level:
            self._best_at_level, self._idle = bound, 0
        elif self._idle >= self._patience:
            self._rise, self._best_at_level = self._rise * LEVEL_DECAY, -math.inf
        if self._rise < SMALLEST_RISE * abs(self._best):
            self.has_ended = self._best - self._best_before_round < SMALLEST_GAIN * abs(self._best)
            self._best_before_round, self._rise = self._best, math.inf
            self._patience *= PATIENCE_GROWTH

    def step(self, subgradient: Floats, energy: float) -> None:
        gap = energy - self._best
        if self._rise == math.inf:
            self._rise = gap * (WARM_RISE if self.multipliers.any() else COLD_RISE)
        self._rise = min(self._rise, gap)
        self._direction = subgradient + DEFLECTION * self._direction
        # Not a BLAS dot product, whose rounding depends on the number of threads.
        length = float(np.square(self._direction).sum())
        if length:
            self.multipliers = (
                self.multipliers + (self._best + self._rise - self._bound) / length * self._direction
            )


class _ByLabel:
    """The multipliers are the extra costs themselves."""

    def __init__(self, slaves: Slaves) -> None:
        self._slaves, self.projected = slaves, slaves.centred_by_label

    def start(self, run: Run) -> Floats:
        duals = run.start_duals
        if isinstance(duals, SlaveDuals) and duals.slaves.costs.has_layout_of(self._slaves.costs):
            return duals.extra
        if isinstance(duals, MessageDuals) and duals.windows[0].costs.has_layout_of(self._slaves.costs):
            return self._slaves.extra_from_messages(duals.fork(duals.windows[0].passing))
        return np.zeros(len(self._slaves.shared_labels))

    def costs(self, multipliers: Floats) -> Floats:
        return multipliers

    def subgradient(self, labels: Ints) -> Floats:
        is_chosen = np.zeros(len(self._slaves.shared_labels))
        is_chosen[self._slaves.shared_starts + labels[self._slaves.shared]] = 1
        return self.projected(is_chosen)


class _ByPosition:
    """The multipliers are the slopes of extra costs that are linear in position."""

    def __init__(self, slaves: Slaves) -> None:
        self._slaves, self.projected, self.costs = slaves, slaves.centred_by_copy, slaves.linear_costs

    def start(self, run: Run) -> Floats:
        return np.zeros((len(self._slaves.shared), self._slaves.shared_positions.shape[1]))

    def subgradient(self, labels: Ints) -> Floats:
        return self.projected(self._slaves.positions_of(labels))
