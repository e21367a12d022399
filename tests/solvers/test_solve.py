"""What `solve` promises whatever the method: names, checks, time limits, callbacks and interrupts."""

import _thread
import json
import subprocess
import sys
import threading

import numpy as np
import pytest

from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Potts
from medmrf.runtime.errors import InputError
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.portfolio.cycles import Cycles
from medmrf.solvers.solve import METHODS, as_method, solve
from tests.cli.running import run
from tests.solvers.pairwise_models import frustrated_energy

HARD = frustrated_energy(0, nodes=40, labels=6)
ITERATIVE = ["auto", "cycles", "local", "trws", "subgradient"]


def test_a_method_is_a_name_options_or_their_class():
    assert [as_method(name).name for name in METHODS] == list(METHODS)
    assert as_method(" TRW-S") == as_method(TRWS) == TRWS()
    assert as_method(None).name == "auto"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"method": "simplex"}, "no method 'simplex'; choose from auto"),
        ({"method": 3}, "no method 3"),
        ({"seconds": -1}, "seconds"),
        ({"seconds": np.nan}, "seconds"),
        ({"seconds": "3"}, "seconds"),
        ({"start": [0]}, "start have shape"),
        ({"start": [0, 2]}, "node 1 has no label 2"),
        ({"start": [0, 0.5]}, "whole numbers"),
        ({"callback": 1}, "callback"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        solve(Energy(np.zeros((2, 2)), Potts([(0, 1)])), **arguments)


def test_one_method_loads_no_other():
    code = "import sys, medmrf.solvers.solve as s; s.as_method('trws'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "solvers.message_passing.trws" in loaded
    assert not any(f"solvers.{name}" in loaded for name in ("portfolio", "graphcut", "dual_ascent"))


@pytest.mark.parametrize("method", ITERATIVE)
def test_a_callback_sees_true_figures_and_can_stop(method):
    seen = []
    solution = solve(HARD, method, callback=lambda it: seen.append(it) or it.number == 3)
    assert solution.stop_reason == "callback"
    assert [it.energy for it in seen] == [HARD(it.labels) for it in seen] == list(solution.energy_curve)
    assert len(seen) == 3


@pytest.mark.parametrize("method", ITERATIVE)
def test_no_time_still_gives_a_labelling_with_its_energy(method):
    solution = solve(HARD, method, seconds=0)
    assert solution.stop_reason == "time"
    assert solution.energy == HARD(solution.labels)


def test_ctrl_c_comes_through():
    timer = threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        solve(HARD, seconds=60, callback=lambda it: timer.start() if it.number == 5 else None)


def test_a_solution_is_a_start_for_any_other_method():
    solution = solve(HARD, "fastpd")
    for method in [Cycles(), "trws", "auto", "local", "fastpd"]:
        before, solution = solution, solve(HARD, method, start=solution, seconds=0.02)
        assert solution.energy <= before.energy


NEW_SOLVER = """
from dataclasses import dataclass
from medmrf.mrf.ragged import least_labels
from medmrf.solvers.run import Method

@dataclass(frozen=True)
class Greedy(Method):
    name = "greedy"

    def minimise(self, run):
        run.offer_labels(least_labels(run.energy.unary, run.energy.offsets))
        run.end_iteration()
        return run.solution(self.name, "converged")
"""


def test_a_new_solver_is_one_file_and_one_line(tmp_path, monkeypatch):
    (tmp_path / "greedy.py").write_text(NEW_SOLVER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(METHODS, "greedy", "greedy:Greedy")

    arrays = {"unary": [[0, 2], [2, 0]], "edges": [[0, 1]], "weights": [3], "pairwise": 1 - np.eye(2)}
    energy = Energy(arrays["unary"], Potts(arrays["edges"], 3))
    assert solve(energy, "greedy").energy == 3
    assert solve(energy, "greedy", start=[0, 0]).energy == 2
    np.savez(tmp_path / "energy.npz", **arrays)
    done = run("solve", tmp_path / "energy.npz", "--method", "greedy", "--json")
    assert json.loads(done.out)["labels"] == [0, 1]
