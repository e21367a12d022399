"""From votes to labels, by an MRF on the disputed voxels.

    E(x) = Σ_p −log share_p(x_p) + Σ_(p,q) w_pq [x_p ≠ x_q]

w_pq falls where the image has contrast. A voxel chooses among its few leading labels, so the energy's size
does not depend on the number of structures.
"""

import numpy as np

from medmrf.cohort.votes import FusionSettings, Votes
from medmrf.mrf.energy import Energy
from medmrf.mrf.grids import Lattice
from medmrf.mrf.pairwise import Table
from medmrf.mrf.solution import Solution
from medmrf.runtime.arrays import Floats, Ints
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.run import Method
from medmrf.solvers.solve import solve

LEAST_SHARE = 1e-6  # keeps the cost of a label without a vote finite
QUICK = TRWS(iterations=20, gap=1e-4)


def vote_energy(
    votes: Votes, target: Floats, spacing: Floats, settings: FusionSettings
) -> tuple[Energy, Ints]:
    """Return the energy of the disputed voxels whose choice is open, and their numbers among the disputed.

    `target` has shape (channels, *shape).
    """
    lattice = Lattice(votes.is_disputed.shape, votes.is_disputed, spacing=spacing)
    weights = settings.smoothness * lattice.contrast_weights(np.moveaxis(target, 0, -1))
    unary = -np.log(np.maximum(votes.shares, LEAST_SHARE), dtype=float)
    unary -= unary[:, :1]
    # Dead-end elimination: a leader ahead by more than all its edges could cost is part of every optimum.
    is_open = unary[:, 1] <= np.bincount(lattice.edges.ravel(), np.repeat(weights, 2), len(unary))
    is_open[0] = True  # an energy needs a node
    for own, other in lattice.edges.T, lattice.edges.T[::-1]:
        meets = is_open[own] & ~is_open[other]
        differs = votes.labels[own[meets]] != votes.labels[other[meets], :1]
        np.add.at(unary, own[meets], weights[meets, None] * differs)
    is_inner = is_open[lattice.edges].all(axis=1)
    first, second = lattice.edges[is_inner].T
    tables = votes.labels[first][:, :, None] != votes.labels[second][:, None, :]
    edges = (np.cumsum(is_open) - 1)[lattice.edges[is_inner]]
    return Energy(unary[is_open], Table(edges, tables.astype(float), weights[is_inner])), np.flatnonzero(
        is_open
    )


def decide(
    votes: Votes,
    target: Floats,
    spacing: Floats,
    settings: FusionSettings,
    method: Method | str | None = None,
) -> tuple[Ints, Solution]:
    """Return which of its candidates each disputed voxel takes, and the solver's account."""
    energy, nodes = vote_energy(votes, target, spacing, settings)
    solution = solve(energy, method or QUICK)
    choices = np.zeros(len(votes.labels), np.intp)
    choices[nodes] = solution.labels
    return choices, solution
