"""`medmrf solve`."""

import math
import sys
from pathlib import Path

import click

from medmrf.cli.conventions import EXIT_FAILED_CASES, print_json, say, working
from medmrf.cli.options import command, json_option, threads_option
from medmrf.solvers import METHODS


@command()
@click.argument("energy", type=Path)
@click.option("--method", default="auto", metavar="NAME", help=f"One of {', '.join(METHODS)}.")
@click.option("--seconds", type=float, metavar="N", help="Stop after N seconds, with the best found so far.")
@json_option
@threads_option
def solve(energy: Path, method: str, seconds: float | None, as_json: bool, threads: int | None) -> None:
    """Minimise the energy in a file, and bound how far the answer is from the optimum.

    ENERGY is a .uai, .uai.gz or .npz file.
    """
    with working(threads):
        from medmrf.files.stored.energies import read_energy
        from medmrf.solvers import solve as solving

        options, limit = solving.as_method(method), solving.checked_seconds(seconds)
        solution = solving.solve(read_energy(energy), options, seconds=limit)
    names = ("method", "stop_reason", "energy", "lower_bound", "gap", "seconds")
    if as_json:
        print_json({name: getattr(solution, name) for name in (*names, "labels")})
    else:
        print(f"method       {solution.method}")
        print(f"stopped      {solution.stop_reason}")
        print(f"energy       {solution.energy:.12g}")
        print(f"lower bound  {solution.lower_bound:.12g}")
        print(f"gap          {100 * solution.gap:.3g}%")
        print(f"seconds      {solution.seconds:.3f}")
        print("labels      ", " ".join(map(str, solution.labels.tolist())))
    if solution.energy == math.inf:
        if solution.stop_reason == "infeasible":
            say(f"{energy} is infeasible: every labelling has infinite energy.")
        else:
            say(f"No labelling of finite energy was found for {energy}, though there may be one.")
        sys.exit(EXIT_FAILED_CASES)
