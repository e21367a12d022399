"""FastPD against GCO and PyMaxflow, restarted against cold, and at ten times the nodes. Times are CPU seconds
on one thread, but for the part `threads`.
"""

import time
import tracemalloc
from functools import partial
from itertools import chain
from resource import RUSAGE_SELF, getrusage
from statistics import geometric_mean

import gco
import maxflow
import numpy as np

from benchmarks import cut_problems
from benchmarks.measuring import parse_parts, parser, print_table, run_titled, timed
from medmrf.mrf.energy import Energy
from medmrf.mrf.grids import Lattice
from medmrf.mrf.pairwise import Table
from medmrf.runtime.threads import limit_threads
from medmrf.solvers.graphcut.fastpd import FastPD, FastPDSettings
from medmrf.solvers.graphcut.maxflow import max_flow
from medmrf.solvers.solve import solve

METRICS = "tsukuba", "brain", "teddy_half"
SEMI_METRICS = "venus", "penguin"
CHANGED_SHARE = 0.01
WITHOUT_SWEEPS = FastPD(settings=FastPDSettings(warm_up_sweeps=0))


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


def against_gco(problems, repeats, clock=time.process_time):
    """Print FastPD with and without its head start from TRW-S, beside GCO's expansion."""
    rows = []
    for name, arrays in problems:
        labels, gco_seconds = timed(partial(gco_expansion, arrays), min(repeats, 2), clock)
        rows.append([name, gco_seconds])
        for method in FastPD(), WITHOUT_SWEEPS:
            solution, seconds = timed(partial(from_arrays, arrays, method), repeats, clock)
            excess = solution.energy / energy_of(arrays)(labels) - 1
            rows[-1] += [seconds, gco_seconds / seconds, f"{excess:+.2%}"]
    columns = ["times as fast", "energy over GCO's"]
    print_table(["problem", "GCO s", "FastPD s", *columns, "without sweeps, s", *columns], rows)
    with_sweeps, without = (geometric_mean(row[column] for row in rows) for column in (3, 6))
    print(f"\nGeometric mean: {with_sweeps:.1f} times as fast, and {without:.1f} without sweeps")


def alone_row(name, arrays, repeats):
    solution, seconds = cpu(lambda: from_arrays(arrays), repeats)
    row = [name, seconds, round(solution.energy), f"{solution.gap:.1%}", "", ""]
    if name in METRICS:
        row[-2] = cpu(lambda: from_arrays(arrays, "expansion"), 1)[1]
        row[-1] = cpu(lambda: pymaxflow_expansion(arrays), 1)[1] if np.ptp(arrays["weights"]) == 0 else ""
    return row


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


def max_flow_row(name, edges, weights, lower, upper, repeats):
    def peer():
        graph = maxflow.Graph[float](len(lower), len(edges))
        nodes = graph.add_grid_nodes(len(lower))
        graph.add_edges(edges[:, 0], edges[:, 1], weights, weights)
        graph.add_grid_tedges(nodes, lower, upper)
        return graph.maxflow()

    cut, seconds = cpu(lambda: max_flow(edges, weights, lower, upper), repeats)
    value, peer_seconds = cpu(peer, repeats)
    return [name, len(lower), seconds, peer_seconds, peer_seconds / seconds, np.isclose(cut.value, value)]


def grids(options, names=METRICS + SEMI_METRICS):
    return [(name, cut_problems.grid_energy(options.data, name)) for name in names if options.only in name]


def cold(options):
    against_gco(grids(options, METRICS), options.repeats)  # GCO's expansion aborts on semi-metrics.


def threads(options):
    with limit_threads(2):
        against_gco(grids(options, METRICS), options.repeats, time.perf_counter)


def graphs(options):
    problems = cut_problems.other_graphs(options.data, options.seed)
    against_gco((problem for problem in problems if options.only in problem[0]), options.repeats)


def alone(options):
    header = ["problem", "FastPD s", "energy", "gap to bound", "our expansion s", "PyMaxflow's expansion s"]
    print_table(header, [alone_row(*problem, options.repeats) for problem in grids(options)])


def dynamic(options):
    rows = [dynamic_row(*problem, options.repeats) for problem in grids(options)]
    print_table(["problem", "cold s", "restarted s", "times as fast", "energy over cold"], rows)
    print(f"\nGeometric mean: {geometric_mean(row[3] for row in rows):.1f}")


def scaling(options):
    rows = []
    for name, arrays in grids(options, METRICS):
        small, large = (scaling_row(arrays, copies, min(options.repeats, 2)) for copies in (1, 10))
        rows.append([name, *large, *np.divide(large, small)[1:]])
    header = ["problem, ten times", "nodes", "s", "user s", "peak MB"]
    print_table([*header, "time ratio", "user time ratio", "memory ratio"], rows)


def flows(options):
    halves = [(name, cut_problems.halves_network(arrays)) for name, arrays in grids(options)]
    organs = (
        cut_problems.organ_networks(options.data, name)
        for name in cut_problems.SEEDED
        if options.only in name
    )
    rows = [max_flow_row(name, *network, options.repeats) for name, network in chain(halves, *organs)]
    print_table(["network", "nodes", "max_flow s", "PyMaxflow s", "times as fast", "same value"], rows)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--only", default="", help="only the problems whose name holds this")
    arguments.add_argument(
        "--repeats", type=int, default=3, help="the least time counts, so loading does not"
    )
    arguments.add_argument("--seed", type=int, default=0, help="of the part `graphs`")
    options, parts = parse_parts(arguments, [cold, threads, graphs, alone, dynamic, scaling, flows])
    with limit_threads(1):
        run_titled(options, parts)


if __name__ == "__main__":
    main()
