"""What all methods share: the best labelling and bound so far, the curves, and when to stop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from numbers import Integral, Real
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medmrf.mrf.energy import Energy
from medmrf.mrf.ragged import least_labels
from medmrf.mrf.solution import Duals, Solution, StopReason, relative_gap
from medmrf.runtime.arrays import Ints
from medmrf.runtime.clock import working_time
from medmrf.runtime.errors import InputError


class Iteration(NamedTuple):
    """What a callback sees. It stops the solver by returning true.

    Attributes
    ----------
    number : int
        Counted from 1.
    labels : ndarray, (nodes,)
        The best labelling so far.
    energy, lower_bound : float
        Its cost, and the best bound so far.
    seconds : float
        The time taken so far.
    """

    number: int
    labels: Ints
    energy: float
    lower_bound: float
    seconds: float


Callback = Callable[[Iteration], bool | None]


class Run:
    """One call of `solve`. A method offers it labellings and bounds, and asks it whether to go on.

    Kernels return here several times a second, which is also what lets Ctrl-C through.
    """

    def __init__(
        self,
        energy: Energy,
        start: Solution | ArrayLike | None = None,
        seconds: float = math.inf,
        callback: Callback | None = None,
    ) -> None:
        self._began = working_time()
        self._seconds, self._callback = seconds, callback
        self._curves: list[tuple[float, float]] = []
        self.energy = energy
        self.start_duals = start.duals if isinstance(start, Solution) else None
        self.has_start = start is not None
        self.labels: Ints = np.zeros(energy.node_count, np.int32)
        self.lower_bound = -math.inf
        self.stop_reason: StopReason | None = None
        if start is not None:
            labels = start.labels if isinstance(start, Solution) else start
            self.labels = energy.checked_labels(labels, "the labels of start")
        else:
            self.best_energy = math.inf

    @cached_property
    def best_energy(self) -> float:
        """The start's at first, which is priced only when that is needed."""
        return self.energy(self.labels)

    def forget_start(self) -> None:
        """Save pricing the start, for a method whose first offer will be no worse."""
        vars(self).setdefault("best_energy", math.inf)

    @property
    def seconds_spent(self) -> float:
        return working_time() - self._began

    @property
    def seconds_left(self) -> float:
        return self._seconds - self.seconds_spent

    def has_time(self) -> bool:
        return self.seconds_left > 0

    @property
    def gap(self) -> float:
        return relative_gap(self.best_energy, self.lower_bound)

    def offer_labels(self, labels: Ints, value: float | None = None) -> float:
        """Keep a labelling if it is the best so far, and return its energy, which is `value` if given."""
        value = self.energy(labels) if value is None else value
        if value < self.best_energy:
            self.labels, self.best_energy = labels.astype(np.int32), value
        return value

    def offer_bound(self, lower_bound: float) -> None:
        self.lower_bound = max(self.lower_bound, float(lower_bound))

    def end_iteration(self, gap: float = 0.0) -> bool:
        """Record an iteration, and tell whether to stop. A relative gap up to `gap` counts as closed."""
        bound = min(self.lower_bound, self.best_energy)
        self._curves.append((self.best_energy, bound))
        seen = Iteration(len(self._curves), self.labels, self.best_energy, bound, self.seconds_spent)
        was_told_to_stop = self._callback is not None and self._callback(seen)
        if self.lower_bound == math.inf:
            self.stop_reason = "infeasible"
        elif self.gap <= gap:
            self.stop_reason = "optimal"
        elif was_told_to_stop:
            self.stop_reason = "callback"
        elif self.seconds_left <= 0:
            self.stop_reason = "time"
        return self.stop_reason is not None

    def solution(self, method: str, otherwise: StopReason, duals: Duals | None = None) -> Solution:
        """Return the best found. `otherwise` is why the method stopped, if this run did not stop it."""
        if self.best_energy == math.inf and self.lower_bound < math.inf:  # Perhaps there was no time for any.
            self.offer_labels(least_labels(self.energy.unary, self.energy.offsets))
        labels = self.labels.copy()
        labels.flags.writeable = False
        energy = self.energy(labels) if self.best_energy == math.inf else self.best_energy
        bound = min(self.lower_bound, energy)
        energies, bounds = np.array(self._curves or [(energy, bound)]).T
        reason = self.stop_reason or otherwise
        return Solution(labels, energy, bound, method, reason, self.seconds_spent, energies, bounds, duals)


class Method(ABC):
    """A solver: a frozen dataclass of its options, with the algorithm as `minimise`."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        for option, value in vars(self).items():
            if option in ("iterations", "passes") and not (isinstance(value, Integral) and int(value) >= 1):
                raise InputError(f"{self.name} needs a whole number of {option}, 1 or more, not {value!r}")
            if option == "gap" and not (isinstance(value, Real) and float(value) >= 0):
                raise InputError(f"the gap of {self.name} must be a number, zero or more, not {value!r}")

    @abstractmethod
    def minimise(self, run: Run) -> Solution: ...

    def require_pairwise(self, energy: Energy) -> None:
        if energy.factor_count:
            raise InputError(f"the method {self.name} takes no higher-order factors; leave the method out")
