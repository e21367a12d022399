"""FastPD on the two halves of a large graph, side by side.

While the edges across the seam have no weight and lead nowhere, moves in one half touch nothing of the
other. Putting them back is a small change of the energy, which the moves on the whole graph then mend.
The halves do not depend on the number of threads, so neither does the result.
"""

from collections.abc import Callable, Iterator

import numpy as np

from medmrf.runtime.threads import map_in_threads
from medmrf.solvers.graphcut.costs import MoveCosts
from medmrf.solvers.graphcut.fastpd_duals import refresh
from medmrf.solvers.graphcut.fastpd_moves import make_moves, new_workspace, restarted
from medmrf.solvers.graphcut.fastpd_state import PrimalDual


def settle_halves(state: PrimalDual, passes: int, seam_share: float, has_time: Callable[[], bool]) -> None:
    """Bring a state with no flow to rest but for the seam, if at most `seam_share` of the arcs cross that."""
    graph, pair, count = state.graph, state.pair, state.energy.node_count
    middle, split = count // 2, graph.first[count // 2]
    slots = np.flatnonzero(np.concatenate([graph.heads[:split] >= middle, graph.heads[split:] < middle]))
    is_early = graph.tails[::2] < middle
    early_edges = int(np.count_nonzero(is_early))
    if state.costs.table is None or len(slots) > seam_share * len(graph.arcs) or is_early[early_edges:].any():
        return
    arcs, heads = graph.arcs[slots], graph.heads[slots]
    seam, apart = np.unique(heads), state.costs._replace(weight=state.costs.weight.copy())
    apart.weight[arcs >> 1], pair.held[arcs], graph.heads[slots] = 0, 0, graph.tails[arcs]
    refresh(graph, apart, pair, seam)
    spans = ((0, middle), (0, early_edges)), ((middle, count), (early_edges, state.energy.edge_count))
    halves = [_moves(state, apart, passes, *span) for span in spans]
    outcomes = {"busy"}
    while "busy" in outcomes and has_time():
        outcomes = set(map_in_threads(next, halves))
    graph.heads[slots] = heads
    refresh(graph, state.costs, pair, seam)
    state.unsettled = seam if outcomes == {"at rest"} else None


def _moves(
    state: PrimalDual, costs: MoveCosts, passes: int, nodes: tuple[int, int], edges: tuple[int, int]
) -> Iterator[str]:
    work, outcome = restarted(new_workspace(state.pair, nodes, edges), state.pair, None, 0), "cut short"
    for _ in range(passes):
        label, logged = 0, work.logged[0]
        while label < len(state.pair.heights):
            label = make_moves(state.graph, costs, state.pair, work, label)
            yield "busy"
        if work.logged[0] == logged:
            outcome = "at rest"
            break
    while True:
        yield outcome
