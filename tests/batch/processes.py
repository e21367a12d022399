"""Real processes to kill, for the tests and the benchmark of batches."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def python(*arguments):
    """Run Python beside the block, and kill it at the end."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "DASK_LOGGING__DISTRIBUTED": "error"}
    with subprocess.Popen([sys.executable, *map(str, arguments)], env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def loopback_cluster(folder):
    """Yield the address of a `dask scheduler`, and its two `dask worker` processes."""
    contact = folder / "scheduler.json"
    with ExitStack() as stack:
        stack.enter_context(
            python("-m", "dask", "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", contact)
        )
        address = json.loads(wait_until(lambda: contact.exists() and contact.read_text()))["address"]
        worker = ["-m", "dask", "worker", address, *LOOPBACK, "--nthreads", 1, "--no-nanny"]
        yield address, [stack.enter_context(python(*worker, "--local-directory", folder)) for _ in range(2)]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
