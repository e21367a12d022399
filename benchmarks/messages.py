"""Speed and bounds of message passing, on synthetic part models and registrations and shared energies."""

import time

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.measuring import parse_parts, parser, print_table, run_titled, timed
from benchmarks.solvers import dual_bounds
from medmrf.files.stored.energies import read_energy
from medmrf.mrf.domains import LabelGrids
from medmrf.mrf.energy import Energy
from medmrf.mrf.pairwise import Springs
from medmrf.solvers.message_passing.admm import ADMM
from medmrf.solvers.message_passing.subgradient import Subgradient
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve

# Points, centre and radii of five contours in an image of side 1, roughly as in a chest.
ORGANS = [
    (44, (0.45, 0.3), (0.32, 0.14)),
    (50, (0.47, 0.7), (0.34, 0.14)),
    (26, (0.62, 0.54), (0.16, 0.19)),
    (23, (0.22, 0.3), (0.03, 0.13)),
    (23, (0.22, 0.7), (0.03, 0.13)),
]


def part_model(seed, side, is_window=False, links=30):
    """Five closed contours with ridges, false peaks and noise in their costs, on grids of side² pixels."""
    random = np.random.default_rng(seed)
    size = 256 if is_window else side
    points, normals, edges, organs = [], [], [], []
    for organ, (count, centre, radii) in enumerate(ORGANS):
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        around = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        edges += [(len(organs) + i, len(organs) + (i + 1) % count) for i in range(count)]
        points.append(size * (centre + radii * around))
        normals.append(around / radii / np.linalg.norm(around / radii, axis=1, keepdims=True))
        organs += [organ] * count
    points, normals, organs = np.concatenate(points), np.concatenate(normals), np.array(organs)
    apart = np.linalg.norm(points[:, None] - points, axis=2) + 1e9 * (organs[:, None] >= organs)
    edges += [(node, apart[node].argmin()) for node in np.argsort(apart.min(axis=1))[: 2 * links : 2]]
    edges = np.array(edges)
    stiffness = np.exp(random.uniform(np.log(0.02), np.log(0.5), (len(edges), 2)))
    stiffness[-links:] /= 3
    stretch = random.normal(size=stiffness.shape) / np.sqrt(2 * stiffness) / 2
    origin = (points + random.normal(0, 2, points.shape)).round() - side // 2 if is_window else 0 * points
    cells = np.indices((side, side), np.float32).reshape(2, -1).T
    unary = np.empty((len(points), side * side))
    for node, normal in enumerate(normals):
        peaks = np.concatenate([[points[node]], random.uniform(0, size, (3, 2))]) - origin[node]
        away = cells - (peaks + random.normal(0, size / 200, 2))[:, None]
        ridges = ((away @ normal) ** 2 / 2 + (away**2).sum(axis=2) / 30) * (128 / size) ** 2
        noise = 3 * gaussian_filter(random.normal(size=(side, side)), 1).ravel()
        unary[node] = 4 * np.log1p((ridges + random.uniform(0, 1, (4, 1))).min(axis=0)) + noise
    springs = Springs(edges, stiffness, points[edges[:, 1]] - points[edges[:, 0]] + stretch)
    return Energy(unary - unary.min(axis=1, keepdims=True), springs, domain=LabelGrids(origin, side))


def control_lattice(side, labels, power):
    """A cube of control points with noisy bowls as costs, each on its own cube of displacements."""
    random = np.random.default_rng(0)
    nodes = np.arange(side**3).reshape(side, side, side)
    sides = [np.moveaxis(nodes, axis, 0) for axis in range(3)]
    edges = np.concatenate([np.stack([grid[:-1].ravel(), grid[1:].ravel()], axis=1) for grid in sides])
    cells = np.indices((labels,) * 3).reshape(3, -1).T
    best = random.normal(labels / 2, labels / 6, (nodes.size, 3))
    unary = np.sqrt(((cells**2).sum(axis=1) - 2 * best @ cells.T + (best**2).sum(axis=1)[:, None]).clip(0))
    domain = LabelGrids(random.normal(0, 0.3, (nodes.size, 3)), labels)
    return Energy(unary + random.random(unary.shape), Springs(edges, 0.2, power=power), domain=domain)


def parts(options):
    rows = []
    for side, is_window, count in (17, True, 10), (33, True, 10), (64, False, 10), (256, False, 2):
        energies = [part_model(seed, side, is_window) for seed in range(count)]
        solve(part_model(0, 33, True), TRWS(gap=1e-4))
        runs = [timed(lambda e=e: solve(e, TRWS(gap=1e-4)), 1, options.clock) for e in energies]
        closed = sum(solution.gap <= 1e-4 for solution, _ in runs)
        iterations = np.median([len(solution.bound_curve) for solution, _ in runs])
        times = [1e3 * seconds for _, seconds in runs]
        rows.append([f"{side}²", f"{closed} of {count}", iterations, np.median(times), max(times)])
    print_table(["labels of 166 landmarks", "closed to 1e-4", "iterations", "median ms", "worst ms"], rows)


def paper(options):
    """The part model paper's comparison, on windows of 17² pixels."""
    energies = [part_model(seed, 17, True) for seed in range(10)]
    optima = np.array([solve(energy, TRWS(gap=1e-5)).energy for energy in energies])
    methods = {
        "trws": TRWS(100, 1e-4),
        "admm": ADMM(100, 1e-4),
        "admm, ρ = 1": ADMM(100, 1e-4, 1.0),
        "subgradient, by position": Subgradient(100, 1e-4, "positions"),
        "subgradient, by label": Subgradient(100, 1e-4),
    }
    rows = []
    for name, method in methods.items():
        solve(energies[0], method)
        runs = [timed(lambda e=e, m=method: solve(e, m), 1, options.clock) for e in energies]
        figures = [(len(s.bound_curve), s.energy, s.lower_bound, 1e3 * seconds) for s, seconds in runs]
        iterations, values, bounds, times = np.transpose(figures)
        medians = np.median(
            [iterations, 100 * (values / optima - 1), 100 * (1 - bounds / optima), times], axis=1
        )
        rows.append([name, *medians])
    print_table(["method", "iterations", "energy, % above the optimum", "bound, % below", "ms"], rows)


def registration(options):
    rows = []
    solve(control_lattice(3, 3, 2), TRWS(1, 1e-4))
    for side, labels, power in (39, 3, 1), (20, 5, 1), (20, 7, 2), (13, 9, 1), (13, 11, 2):
        energy = control_lattice(side, labels, power)
        solution, seconds = timed(lambda e=energy: solve(e, TRWS(3, 1e-4)), 1, options.clock)
        _, marginal_seconds = timed(solution.min_marginals, 1, options.clock)
        rows.append([side**3, f"{labels}³", power, 100 * solution.gap, seconds, marginal_seconds])
    print_table(["nodes", "labels", "power", "gap %", "3 iterations, s", "min-marginals, s"], rows)


def grids(options):
    rows = []
    for path in sorted((options.data / "energies/grid").glob("*.npz")):
        if options.only not in path.name:
            continue
        energy = read_energy(path)
        solve(energy, TRWS(1))
        times = []
        began = options.clock()
        solution = solve(
            energy,
            TRWS(10_000, 5e-4),
            seconds=options.seconds,
            callback=lambda _, t=times: t.append(options.clock()),
        )
        gaps = 1 - solution.bound_curve / solution.energy_curve
        to_floor = times[np.argmax(gaps <= 5e-3)] - began if gaps.min() <= 5e-3 else "not reached"
        each = 1e3 * (times[-1] - times[0]) / (len(times) - 1)
        rows.append([path.stem, to_floor, times[-1] - began, 100 * solution.gap, len(times), each])
    print_table(["grid", "s to 0.5%", "s to stop", "gap %", "iterations", "ms an iteration"], rows)


def uai(options):
    dual_bounds(options, is_pairwise=True)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seconds", type=float, default=10, help="time limit on the shared energies")
    arguments.add_argument("--only", default="", help="only the files whose name holds this")
    arguments.add_argument(
        "--cpu", dest="clock", action="store_const", const=time.process_time, default=time.perf_counter,
        help="report CPU time, for a loaded machine",
    )  # fmt: skip
    run_titled(*parse_parts(arguments, [parts, paper, registration, grids, uai]))


if __name__ == "__main__":
    main()
