"""The one entry to all solvers."""

import math
from numbers import Real
from pkgutil import resolve_name

from numpy.typing import ArrayLike

from medmrf.mrf.energy import Energy
from medmrf.mrf.solution import Solution
from medmrf.runtime.errors import InputError
from medmrf.solvers import METHODS
from medmrf.solvers.run import Callback, Method, Run


def solve(
    energy: Energy,
    method: Method | str | None = None,
    *,
    start: Solution | ArrayLike | None = None,
    seconds: float | None = None,
    callback: Callback | None = None,
) -> Solution:
    """Minimise an energy: find the labelling x of least E(x), and prove a bound on how far off it can be.

    Parameters
    ----------
    energy : Energy
        What to minimise.
    method : str or options, optional
        A name, or options such as `TRWS(iterations=50)`. Without one, fitting methods are chosen.
    start : Solution or array_like of int, optional
        An earlier solution or a labelling. The result is never worse.
    seconds : float, optional
        The solver stops soon after this time, which leaves out the compiling and loading of its code.
    callback : callable, optional
        It gets each `Iteration`, and stops the solver by returning true.

    Returns
    -------
    Solution
        The best labelling found, its energy, and a lower bound.

    Examples
    --------
    >>> energy = medmrf.Energy([[0, 2], [1.5, 1], [0, 2]], medmrf.Potts([(0, 1), (1, 2)]))
    >>> solution = medmrf.solve(energy)
    >>> solution.labels.tolist(), solution.energy, solution.lower_bound
    ([0, 0, 0], 1.5, 1.5)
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
            return resolve_name(METHODS[name])()
    elif hasattr(method, "minimise"):
        return method() if isinstance(method, type) else method
    raise InputError(f"there is no method {method!r}; choose from {', '.join(METHODS)}")
