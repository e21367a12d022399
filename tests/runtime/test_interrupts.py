"""Ctrl-C at the worst moments, in a process of its own, since a failure may be a crash."""

import os
import subprocess
import sys

SCENES = """
import ctypes, signal, threading, time
from typing import NamedTuple
import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import intrinsic
from medmrf.runtime.kernels import kernel

signal.signal(signal.SIGINT, signal.default_int_handler)
binding.add_symbol("interrupt", ctypes.cast(ctypes.pythonapi.PyErr_SetInterrupt, ctypes.c_void_p).value)
interrupt = types.ExternalFunction("interrupt", types.void())
Pair = NamedTuple("Pair", [("first", object), ("second", object)])

def expect_interrupt(function):
    try:
        function()
        time.sleep(0.01)
    except KeyboardInterrupt:
        print(function.__name__)

@kernel
def array():
    interrupt()
    return np.zeros(3)

@kernel
def arrays():
    interrupt()
    return np.zeros(3), np.zeros(4)

@kernel
def named_tuple():
    interrupt()
    return Pair(1, 2.0)

@intrinsic
def interrupt_in_a_callback(typing):
    def press():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)
    return types.void(), lambda *_: ctypes.CFUNCTYPE(None)(press)()

@kernel
def compiling():
    interrupt_in_a_callback()

for scene in compiling, array, arrays, named_tuple, array, arrays, named_tuple:
    expect_interrupt(scene)

import medmrf.solvers.solve
from medmrf.cli.app import main
medmrf.solvers.solve.solve = lambda *_, **__: arrays()
np.savez("energy.npz", unary=np.eye(2), edges=[[0, 1]], weights=[1], pairwise=np.eye(2))
main(["solve", "energy.npz"])
"""


def test_ctrl_c_is_a_keyboard_interrupt_and_status_130_wherever_it_lands(tmp_path):
    (tmp_path / "scenes.py").write_text(SCENES)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "scenes.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == ["compiling"] + 2 * ["array", "arrays", "named_tuple"], done.stderr
    assert done.returncode == 130
    assert "Traceback" not in done.stderr
