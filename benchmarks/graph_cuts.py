"""FastPD against GCO and PyMaxflow, restarted against cold, and at ten times the nodes. One thread."""

import time
import tracemalloc
from resource import RUSAGE_SELF, getrusage
from statistics import geometric_mean

import gco
import maxflow
import numpy as np

from benchmarks.measuring import parser, print_table, timed
from medmrf.mrf.energy import Energy
from medmrf.mrf.grids import Lattice
from medmrf.mrf.pairwise import Table
from medmrf.runtime.threads import limit_threads
from medmrf.solvers.graphcut.maxflow import max_flow
from medmrf.solvers.solve import solve

METRICS = "tsukuba", "brain", "teddy_half"
SEMI_METRICS = "venus", "penguin"
CHANGED_SHARE = 0.01


def cpu(function, repeats):
    return timed(function, repeats, time.process_time)


def energy_of(arrays):
    return Energy(arrays["unary"], Table(arrays["edges"], arrays["pairwise"], arrays["weights"]))


def from_arrays(arrays, method="fastpd"):
    return solve(energy_of(arrays), method)


def gco_expansion(arrays):
    costs = arrays["edges"], arrays["weights"], arrays["unary"].astype(np.int32), arrays["pairwise"]
    return gco.cut_general_graph(*costs, n_iter=-1, algorithm="expansion", down_weight_factor=1)


def pymaxflow_expansion(arrays):
    unary = arrays["unary"].reshape(*arrays["shape"], -1).astype(float)
    return maxflow.fastmin.aexpansion_grid(unary, float(arrays["weights"][0]) * arrays["pairwise"]).ravel()


def cold_row(name, arrays, repeats):
    """Return the row, and how many times as fast as GCO FastPD is."""
    solution, seconds = cpu(lambda: from_arrays(arrays), repeats)
    row = [name, seconds, round(solution.energy), f"{solution.gap:.1%}"]
    if name not in METRICS:  # GCO's expansion aborts on these.
        return [*row, "", "", "", "", ""], None
    _, plain_seconds = cpu(lambda: from_arrays(arrays, "expansion"), 1)
    labels, gco_seconds = cpu(lambda: gco_expansion(arrays), min(repeats, 2))
    excess = solution.energy / energy_of(arrays)(labels) - 1
    is_uniform = np.ptp(arrays["weights"]) == 0
    pymaxflow_seconds = cpu(lambda: pymaxflow_expansion(arrays), 1)[1] if is_uniform else ""
    ratio = gco_seconds / seconds
    return [*row, gco_seconds, ratio, f"{excess:+.2%}", pymaxflow_seconds, plain_seconds], ratio


def dynamic_row(name, arrays, repeats):
    """Give some nodes the unary costs of others, drawn from anywhere. Neither time includes the Energy."""
    energy, unary, random = energy_of(arrays), arrays["unary"].copy(), np.random.default_rng(0)
    nodes = random.choice(len(unary), round(CHANGED_SHARE * len(unary)), replace=False)
    unary[nodes] = unary[random.choice(len(unary), len(nodes))]
    previous, changed = solve(energy, "fastpd"), energy.with_unary(unary)
    cold, cold_seconds = cpu(lambda: solve(changed, "fastpd"), repeats)
    warm, warm_seconds = cpu(lambda: solve(changed, "fastpd", start=previous), repeats)
    return [
        name,
        cold_seconds,
        warm_seconds,
        cold_seconds / warm_seconds,
        f"{warm.energy / cold.energy - 1:+.2%}",
    ]


def scaling_row(arrays, copies, repeats):
    """Tile the unary costs, and join the tiles into one grid with the problem's lowest weight."""
    unary = arrays["unary"].reshape(*arrays["shape"], -1)
    unary = np.concatenate([unary] * copies)
    edges = Lattice(unary.shape[:-1]).edges
    tiled = arrays | {
        "unary": unary.reshape(-1, unary.shape[-1]),
        "edges": edges,
        "weights": arrays["weights"].min(),
    }
    # Only the large size is handed fresh pages on each run, so the time outside the system is given too.
    times = []
    for _ in range(repeats):
        before = np.array(getrusage(RUSAGE_SELF)[:2])
        from_arrays(tiled)
        times.append(getrusage(RUSAGE_SELF)[:2] - before)
    seconds, user_seconds = np.sum(times, axis=1).min(), np.min(times, axis=0)[0]
    tracemalloc.start()
    from_arrays(tiled)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [len(tiled["unary"]), seconds, user_seconds, peak / 1e6]


def max_flow_row(name, arrays, repeats):
    """Part the lower half of the labels from the upper half."""
    lower, upper = (half.min(axis=1).astype(float) for half in np.array_split(arrays["unary"], 2, axis=1))
    edges, weights = arrays["edges"], arrays["weights"].astype(float)

    def peer():
        graph = maxflow.Graph[float](len(lower), len(edges))
        nodes = graph.add_grid_nodes(len(lower))
        graph.add_edges(edges[:, 0], edges[:, 1], weights, weights)
        graph.add_grid_tedges(nodes, lower, upper)
        return graph.maxflow()

    cut, seconds = cpu(lambda: max_flow(edges, weights, lower, upper), repeats)
    value, peer_seconds = cpu(peer, repeats)
    return [name, seconds, peer_seconds, peer_seconds / seconds, cut.value == value]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--problems", nargs="+", default=METRICS + SEMI_METRICS)
    arguments.add_argument("--repeats", type=int, default=3, help="the least time of so many runs counts")
    options = arguments.parse_args()
    problems = {name: dict(np.load(options.data / f"energies/grid/{name}.npz")) for name in options.problems}
    metrics = {name: arrays for name, arrays in problems.items() if name in METRICS}
    repeats = options.repeats

    # Compiled code is loaded before any clock runs.
    for arrays in metrics.values():
        solve(energy_of(arrays), "fastpd", start=from_arrays(arrays))
    solve(Energy([[0, 1], [1, 0]], Table([[0, 1]], 1 - np.eye(2))), "expansion")

    rows, ratios = zip(*(cold_row(*problem, repeats) for problem in problems.items()), strict=True)
    header = ["problem", "FastPD s", "energy", "gap to bound", "GCO s", "times as fast", "energy over GCO's"]
    print_table([*header, "PyMaxflow s", "our expansion s"], rows)
    print(f"\nFastPD against GCO, geometric mean: {geometric_mean(filter(None, ratios)):.1f}\n")

    rows = [dynamic_row(*problem, repeats) for problem in problems.items()]
    print_table(["problem", "cold s", "restarted s", "times as fast", "energy over cold"], rows)
    print(f"\nRestarted against cold, geometric mean: {geometric_mean(row[3] for row in rows):.1f}\n")

    rows = []
    for name, arrays in metrics.items():
        small, large = (scaling_row(arrays, copies, min(repeats, 2)) for copies in (1, 10))
        rows.append([name, *large, *np.divide(large, small)[1:]])
    header = ["problem, ten times", "nodes", "s", "user s", "peak MB"]
    print_table([*header, "time ratio", "user time ratio", "memory ratio"], rows)
    print()

    rows = [max_flow_row(*problem, max(repeats, 2)) for problem in problems.items()]
    print_table(["problem, two labels", "max_flow s", "PyMaxflow s", "times as fast", "same value"], rows)


if __name__ == "__main__":
    with limit_threads(1):
        main()
