"""The SVM's quadratic program over the cutting planes found so far (Tsochantaridis et al., JMLR 2005).

    minimise ½ |w - prior|² + C Σ_case slack_case,  with w ≥ floor,
    and w · direction ≥ loss - slack_case for each plane of each case

In the dual, each case shares C out among its planes, and w = max(prior + Σ share * direction, floor).
No step lowers the dual's value, which bounds the optimum over all labellings from below.
"""

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.kernels import kernel

MOST_TRANSFERS = 30  # between one case's planes in a visit; more is wasted while other cases still move


class CuttingPlanes:
    """Each case keeps `capacity` planes, at least two, after that of its truth, which is all zeros."""

    def __init__(self, prior: Floats, floor: Floats, c: float, cases: int, capacity: int) -> None:
        self._prior, self._floor, self._c = prior.astype(np.float32), floor.astype(np.float32), c
        self._unclipped = self._prior.copy()
        self._directions = np.zeros((cases, capacity + 1, len(prior)), np.float32)
        self._products = np.zeros((cases, capacity + 1, capacity + 1))
        self._losses, self._shares = np.zeros((2, cases, capacity + 1))
        self._shares[:, 0] = c

    @property
    def weights(self) -> Floats:
        return np.maximum(self._unclipped, self._floor)

    @property
    def lower_bound(self) -> float:
        weights, pull = self.weights.astype(float), self._unclipped - self._prior
        return float(
            ((weights - self._prior) ** 2).sum() / 2 - weights @ pull + (self._shares * self._losses).sum()
        )

    def add(self, case: int, direction: Floats, loss: float) -> None:
        """Put a plane in place of the one with the least share, which is merged into the next least."""
        shares, losses, directions = self._shares[case], self._losses[case], self._directions[case]
        is_used = self._products[case].diagonal() > 0
        least, next_least = 1 + np.lexsort((is_used[1:], shares[1:]))[:2]
        if shares[least] > 0:
            shares[next_least] += shares[least]
            part, shares[least] = float(shares[least] / shares[next_least]), 0
            self._store(
                case,
                next_least,
                directions[next_least] + part * (directions[least] - directions[next_least]),
                losses[next_least] + part * (losses[least] - losses[next_least]),
            )
        self._store(case, least, direction, loss)

    def optimise(self, case: int) -> None:
        """Raise the dual by moving shares between one case's planes."""
        shares, directions = self._shares[case], self._directions[case]
        before = shares.copy()
        _transfer(shares, self._losses[case] - directions @ self.weights, self._products[case])
        self._unclipped += (shares - before).astype(np.float32) @ directions

    def raise_c(self, c: float) -> None:
        """Go on under a larger C. The planes and the weights stay as they are."""
        self._shares[:, 0] += c - self._c
        self._c = c

    def _store(self, case: int, slot: int, direction: Floats, loss: float) -> None:
        directions, products = self._directions[case], self._products[case]
        directions[slot], self._losses[case, slot] = direction, loss
        products[slot] = products[:, slot] = directions @ directions[slot]


@kernel
def _transfer(shares: Floats, violations: Floats, products: Floats) -> None:
    """Move shares from the least violated plane to the most.

    The floor only flattens the dual, so a step that ignores it is at worst too short.
    """
    for _ in range(MOST_TRANSFERS):
        most, least = 0, -1
        for plane in range(len(shares)):
            if violations[plane] > violations[most]:
                most = plane
            if shares[plane] > 0 and (least < 0 or violations[plane] < violations[least]):
                least = plane
        slope = violations[most] - violations[least]
        if slope <= 0:
            return
        curvature = products[most, most] + products[least, least] - 2 * products[most, least]
        step = shares[least] if slope >= curvature * shares[least] else slope / curvature
        shares[most] += step
        shares[least] -= step
        for plane in range(len(shares)):
            violations[plane] -= step * (products[most, plane] - products[least, plane])
