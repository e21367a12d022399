import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest

from medmrf.cli import bars
from medmrf.cli.app import app
from medmrf.cli.conventions import print_json
from tests.cli.running import run

COMMANDS = ["demo", "train", "segment", "evaluate", "register", "warp", "solve", "report", "info"]


def python(script):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout


def test_the_package_runs_as_the_command():
    command = [sys.executable, "-m", "medmrf", "--version"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.startswith("medmrf 0.")


def test_help_lists_the_commands_without_loading_a_library():
    script = """
import atexit, sys, medmrf.cli.app
atexit.register(lambda: print(*sys.modules))
medmrf.cli.app.main(["--help"])
"""
    words = set(python(script).split())
    assert set(COMMANDS) <= words
    assert not words & {"numpy", "numba", "rich", "PIL"}


@pytest.mark.parametrize(("threads", "granted"), [("1", "64"), ("None", "1")])
def test_threads_and_schedulers_cap_libraries_that_load_later(monkeypatch, threads, granted):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", granted)
    script = """
from medmrf.cli.conventions import working
from medmrf.runtime.threads import thread_count
with working(THREADS):
    import numpy, threadpoolctl
    print({thread_count(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())})
"""
    assert python(script.replace("THREADS", threads)) == "{1}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_refuses_an_unknown_option(command):
    assert run(command, "--help").status == 0
    assert run(command, "--nonsense").status == 2


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (PermissionError(13, "Permission denied", "out"), 2, "medmrf: out: Permission denied\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_failures_end_without_a_traceback(monkeypatch, error, status, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("medmrf.write_report", fail)
    assert run("report", "out") == (status, "", message)


def test_json_has_null_for_what_is_not_finite(capsys):
    print_json({"bound": -math.inf, "curve": np.array([np.nan, 1], np.float32), "count": np.int8(3)})
    assert json.loads(capsys.readouterr().out) == {"bound": None, "curve": [None, 1], "count": 3}


def test_a_log_gets_an_occasional_line_with_the_time_left(monkeypatch, capsys):
    clock = iter(range(0, 1000, 4))
    monkeypatch.setattr(bars.time, "monotonic", lambda: next(clock))
    progress = bars.ProgressLines()
    for done in range(6):
        progress("Training", done, 20)
    assert capsys.readouterr().err == "Training: 2/20, 0:01:12 left\nTraining: 5/20, 0:01:00 left\n"


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with bars.progress_bars() as progress:
        progress("Fold [1]", 3, 20)
    drawn = capsys.readouterr()
    assert "Fold [1]" in drawn.err and "3/20" in drawn.err and not drawn.out


def test_each_command_has_a_help_of_its_own():
    assert len({command.help for command in app.commands.values()}) == len(app.commands)


def test_what_libraries_only_probe_for_is_not_loaded_and_still_imports():
    script = """
import sys
from medmrf.runtime.process import tune_process
tune_process()
import medmrf, nibabel
print(medmrf.max_flow([(0, 1)], [2.0], [3.0, 0.0], [0.0, 5.0]).value)
print("scipy.linalg" in sys.modules or "pydicom" in sys.modules)
import pydicom, scipy.linalg
from nibabel.nicom import csareader
print(scipy.linalg.det([[2.0]]))
"""
    assert python(script).split() == ["2.0", "False", "2.0"]
