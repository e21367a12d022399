"""What all benchmarks share: the data option, timing, and printing figures."""

import argparse
import os
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path
from typing import NamedTuple

RESULTS = Path(__file__).parent / "results"
# Linux counts a parent's peak memory as its child's too, so a small process starts the command.
LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print()
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6)
sys.exit(status != 0)
"""


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument(
        "--data", type=Path, default=Path("../shared/data"), help="folder of the data sets"
    )
    return arguments


def parse_parts(arguments, parts):
    """Return the options, and the functions named on the command line or else all of them."""
    by_name = {part.__name__: part for part in parts}
    arguments.add_argument("parts", nargs="*", metavar="PART", help=", ".join(by_name))
    options = arguments.parse_args()
    if unknown := set(options.parts) - set(by_name):
        arguments.error(f"there is no part {unknown.pop()}")
    return options, [by_name[name] for name in options.parts or by_name]


def run_titled(options, parts):
    RESULTS.mkdir(exist_ok=True)
    for part in parts:
        print(f"\n## {part.__name__}\n", flush=True)
        part(options)


def run_parts(description, parts):
    """Run a benchmark that has no options of its own. Each part takes the parsed options."""
    run_titled(*parse_parts(parser(description), parts))


def timed(function, repeats=1, clock=time.perf_counter):
    """Return a function's result and its shortest time in seconds."""
    times = []
    for _ in range(repeats):
        began = clock()
        result = function()
        times.append(clock() - began)
    return result, min(times)


class Process(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float
    output: str


def run_process(*command, **environment):
    """Run a command to its end, and measure it."""
    words = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    printed = subprocess.run(
        words, stdout=subprocess.PIPE, text=True, env=os.environ | environment, check=True
    )
    output, _, figures = printed.stdout.rstrip().rpartition("\n")
    return Process(*map(float, figures.split()), output.rstrip())


def run_medmrf(*arguments, **environment):
    return run_process(Path(sys.executable).with_name("medmrf"), *arguments, **environment)


def print_table(header, rows):
    """Print rows as a Markdown table, ready for the docs."""
    for row in chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("|", " | ".join(cells), "|", flush=True)
