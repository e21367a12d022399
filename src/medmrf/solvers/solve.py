"""The one entry to all solvers."""

import math
from importlib import import_module
from numbers import Real

from numpy.typing import ArrayLike

from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Solution
from medmrf.runtime.errors import InputError
from medmrf.solvers.run import Callback, Method, Run

# Each name's module and options class. A method is imported when it is asked for, so commands start fast.
METHODS = {
    "auto": ("portfolio.auto", "Auto"),
    "fastpd": ("graphcut.fastpd", "FastPD"),
    "expansion": ("graphcut.expansion", "Expansion"),
    "swap": ("graphcut.swap", "Swap"),
    "trws": ("message_passing.trws", "TRWS"),
    "subgradient": ("message_passing.subgradient", "Subgradient"),
    "admm": ("message_passing.admm", "ADMM"),
    "tree": ("message_passing.trees", "Tree"),
    "cycles": ("dual_ascent.cycles", "Cycles"),
    "exact": ("exact.elimination", "Exact"),
    "local": ("local_search.search", "LocalSearch"),
}


def solve(
    energy: Energy,
    method: Method | str | None = None,
    *,
    start: Solution | ArrayLike | None = None,
    seconds: float | None = None,
    callback: Callback | None = None,
) -> Solution:
    """Minimise an energy.

    `method` is a name, or options such as `TRWS(iterations=50)`; without one, fitting methods are chosen.
    The result is never worse than `start`, a labelling or an earlier solution. The solver stops soon
    after `seconds`, which leave out the compiling and loading of its code. `callback` sees each
    `Iteration`, and stops the solver by returning true.
    """
    if not isinstance(energy, Energy):
        raise InputError(f"energy must be an Energy, not {type(energy).__name__}")
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function, not {type(callback).__name__}")
    limit = checked_seconds(seconds)
    return as_method(method).minimise(Run(energy, start, limit, callback))


def checked_seconds(seconds: float | None) -> float:
    if seconds is None:
        return math.inf
    if not (isinstance(seconds, Real) and float(seconds) >= 0):
        raise InputError(f"seconds must be a number, zero or more, not {seconds!r}")
    return float(seconds)


def as_method(method: Method | str | None) -> Method:
    """Return the options that a name stands for. Letter case and hyphens do not matter."""
    if method is None or isinstance(method, str):
        name = "auto" if method is None else method.strip().lower().replace("-", "")
        if name in METHODS:
            module, options = METHODS[name]
            return getattr(import_module(f"medmrf.solvers.{module}"), options)()
    elif hasattr(method, "minimise"):
        return method() if isinstance(method, type) else method
    raise InputError(f"there is no method {method!r}; choose from {', '.join(METHODS)}")
