import json
import os
import subprocess
import sys
from pkgutil import resolve_name

import pytest

from medmrf.runtime import compiling_ahead as ahead
from medmrf.runtime.threads import limit_threads
from tests.runtime import usual_kernels

LISTS = json.loads(ahead.USUAL_KERNELS.read_bytes())
SMALL_KERNEL = "medmrf.imaging.resample:moved_points"
PROGRAM = """
import sys, numpy as np
from medmrf.imaging.resample import moved_points
from medmrf.runtime import compiling_ahead as ahead
if sys.argv[1:]:
    ahead.USUAL_KERNELS = ahead.Path(sys.argv[1])
    ahead.serve("task", 0, 1)
else:
    moved_points(np.eye(3), np.zeros((1, 2)))
"""


def test_the_lists_hold_what_the_tasks_call(tmp_path):
    """If not, write them again as `usual_kernels.py` says. A few calls depend on rounding."""
    for name, task in usual_kernels.tasks(tmp_path):
        listed = {(resolve_name(kernel), tuple(map(ahead.numba_type, rest))) for kernel, *rest in LISTS[name]}
        called = set(usual_kernels.calls_of(task))
        assert len(called & listed) > 0.75 * len(called | listed), name


def test_a_task_finds_what_a_helper_compiled(tmp_path):
    listing = tmp_path / "kernels.json"
    listing.write_text(json.dumps({"task": [[SMALL_KERNEL, "float64 2 C", "float64 2 C"]]}))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    helper, task = (
        subprocess.run(
            [sys.executable, "-c", PROGRAM, *words], env=environment, capture_output=True, check=True
        )
        for words in ([listing], [])
    )
    assert b"Compiling" in helper.stderr and b"Compiling" not in task.stderr


@pytest.mark.parametrize(("threads", "count"), [(1, 0), (2, 1), (64, ahead.MOST_HELPERS)])
def test_helpers_start_once_when_needed_and_end_with_the_task(monkeypatch, threads, count):
    started = []

    def start_sleeper(*arguments, **streams):
        started.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]))
        return started[-1]

    monkeypatch.setattr(ahead, "start_helper", start_sleeper)
    with limit_threads(threads), pytest.raises(KeyboardInterrupt), ahead.compiling_ahead("register"):
        assert not started
        ahead.start_helpers()
        ahead.start_helpers()
        raise KeyboardInterrupt
    ahead.start_helpers()
    assert [helper.returncode is not None for helper in started] == [True] * count
