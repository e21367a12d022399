"""Measure the gap that auto leaves on image energies, cycle repairing, and the UAI models beside toulbar2."""

import csv
import gzip
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import parse_parts, parser, print_table, run_process, run_titled
from medmrf.files.stored.energies import read_energy
from medmrf.runtime.threads import limit_threads
from medmrf.solvers.portfolio.auto import Auto
from medmrf.solvers.solve import solve

# The best known energies are given to six decimals.
TOLERANCE = 1e-5
GRID_FLOOR, GRID_GOAL = 5e-3, 5e-4
# toulbar2 keeps global state, so each model gets a process.
TOULBAR2 = """
import json, sys, time, pytoulbar2
model = pytoulbar2.CFN(resolution=7, vac=1)
model.Read(sys.argv[1])
began = time.process_time()
found = model.Solve(timeLimit=int(sys.argv[2]))
print(json.dumps([found and list(found[0]), time.process_time() - began]))
"""


def models(options, is_wanted=bool):
    with (options.data / "energies/optima.csv").open() as table:
        for row in filter(is_wanted, csv.DictReader(table)):
            path = options.data / "energies" / row["file"]
            if options.only in path.name:
                yield path, row, read_energy(path)


def solve_and_watch(energy, method, seconds):
    """Return the solution, and the seconds, energy and bound after each iteration."""
    history = []

    def watch(iteration):
        history.append((iteration.seconds, iteration.energy, iteration.lower_bound))

    return solve(energy, method, seconds=seconds, callback=watch), history


def grids(options):
    rows = []
    for path in sorted((options.data / "energies/grid").glob("*.npz")):
        if options.only not in path.name:
            continue
        solution, history = solve_and_watch(read_energy(path), Auto(gap=GRID_GOAL), options.seconds or 60)
        reached = [
            next((at for at, energy, bound in history if energy - bound <= gap * energy), "never")
            for gap in (GRID_FLOOR, GRID_GOAL)
        ]
        ends = f"{solution.energy:.0f}", f"{solution.lower_bound:.0f}"
        rows.append([path.stem, *reached, *ends, 100 * solution.gap])
    print_table(["problem", "s to a gap of 0.5%", "s to 0.05%", "energy", "bound", "gap, %"], rows)


def cycles(options):
    rows = []
    for path, known, energy in models(
        options, lambda row: row["max_arity"] == "2" and row["lp_tight"] == "no"
    ):
        solution = solve(energy, "cycles", seconds=options.seconds or 30)
        relaxed, best = float(known["lp_bound"]), min(float(known["best_energy"]), solution.energy)
        closed = 100 * (solution.lower_bound - relaxed) / (best - relaxed)
        figures = (f"{value:.3f}" for value in (relaxed, solution.lower_bound, best))
        rows.append([path.name, *figures, closed, solution.stop_reason == "optimal", solution.seconds])
    print_table(["file", "LP", "bound", "best energy", "% of the gap closed", "proved", "s"], rows)
    print(f"\nMedian: {statistics.median(row[4] for row in rows):.1f}%")


def dual_bounds(options, is_pairwise):
    rows = []
    for path, known, energy in models(
        options, lambda row: (row["max_arity"] == "2") == is_pairwise and row["lp_bound"]
    ):
        rows.append([path.name])
        relaxed = float(known["lp_bound"])
        for method in "trws", "subgradient":
            solution = solve(energy, method, seconds=options.seconds or 10)
            rows[-1] += [100 * (relaxed - solution.lower_bound) / abs(relaxed), solution.seconds]
    print_table(["file", "trws: % below the LP", "s", "subgradient: % below the LP", "s"], rows)


def cliques(options):
    dual_bounds(options, is_pairwise=False)


def run_toulbar2(path, energy, seconds):
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "model.uai")
        plain.write_bytes(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
        output = run_process(sys.executable, "-c", TOULBAR2, plain, math.ceil(seconds)).output
    labels, spent = json.loads(output.splitlines()[-1])
    return energy(labels) if labels else math.inf, spent


def uai(options):
    rows, excesses, seconds = [], {"auto": [], "toulbar2": []}, options.seconds or 10
    for path, known, energy in models(options):
        best = float(known["best_energy"])
        solution, history = solve_and_watch(energy, "auto", seconds)
        reached = next((at for at, value, _ in history if value <= best + TOLERANCE), "never")
        is_proved = solution.stop_reason == "optimal"
        rows.append(
            [path.name, f"{best:.3f}", f"{solution.energy:.3f}", reached, is_proved, solution.seconds]
        )
        excesses["auto"].append((solution.energy - best, abs(best)))
        if not options.no_peer:
            value, spent = run_toulbar2(path, energy, seconds)
            rows[-1] += [f"{value:.3f}", spent]
            excesses["toulbar2"].append((value - best, abs(best)))
    header = ["file", "best known", "auto", "s to reach it", "proved", "s", "toulbar2", "s"]
    print_table(header[: len(rows[0])], rows)
    for name, pairs in excesses.items():
        if pairs:
            near, at = (sum(over <= TOLERANCE + share * size for over, size in pairs) for share in (0.01, 0))
            print(f"\n{name}: {near} of {len(pairs)} within 1%, and {at} at or below the best known energy")


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seconds", type=float, help="another time limit than each table's own")
    arguments.add_argument("--only", default="", help="only the files whose name holds this")
    arguments.add_argument("--threads", type=int)
    arguments.add_argument("--no-peer", action="store_true", help="leave toulbar2 out")
    options, parts = parse_parts(arguments, [grids, cycles, cliques, uai])
    with limit_threads(options.threads):
        run_titled(options, parts)


if __name__ == "__main__":
    main()
