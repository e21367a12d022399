"""Mutual information, as a cost for each voxel.

The joint histogram of the current alignment says how surprising each pair of values is. The mean of
that cost has the same first derivative as the mutual information, or its normalised form, and it can
be summed over any part of the image.
"""

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.similarities.measure import SmoothMeasure
from medmrf.runtime.arrays import Array, Floats

BINS = 48
PARZEN_SIGMA_BINS = 1.0
# Mixed into the histogram, so that a pair of values that was never seen has a finite cost.
INDEPENDENT_SHARE = 0.02
# Costs are in nats. This many make a misalignment cost about as much as under local correlation.
NATS_PER_COST = 2.0


class MutualInformation(SmoothMeasure):
    def __init__(self, fixed: Floats, moving: Floats, weights: Floats) -> None:
        super().__init__(fixed, moving, weights)
        self.rows = np.rint(_in_bins(fixed, fixed.min(), fixed.max())).astype(np.int32) * BINS
        self.range = moving.min(), moving.max()
        cells = self.rows + np.rint(_in_bins(moving, *self.range)).astype(np.int32)
        counts = np.bincount(cells.ravel(), weights.ravel(), BINS * BINS).reshape(BINS, BINS)
        joint = smooth(counts, PARZEN_SIGMA_BINS) + 1e-3
        joint /= joint.sum()
        independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
        joint += INDEPENDENT_SHARE * (independent - joint)
        table = np.log(independent) - self.joint_weight(joint, independent) * np.log(joint)
        self.table = table.ravel() / np.float32(NATS_PER_COST)
        self.rises = np.diff(self.table, append=self.table[-1])

    @staticmethod
    def joint_weight(joint: Floats, independent: Floats) -> float:
        return 1.0

    def costs(self, described: Array) -> Floats:
        return self._look_up(described)[0]

    def cost_and_gradient(self, moving: Floats) -> tuple[float, Floats]:
        costs, rises = self._look_up(moving)
        low, high = self.range
        per_value = np.float32((BINS - 1) / (high - low or 1)) * ((moving >= low) & (moving <= high))
        return float((costs * self.weights).sum(dtype=float)), rises * self.weights * per_value

    def _look_up(self, moving: Floats) -> tuple[Floats, Floats]:
        """Return the costs, interpolated between bins, and their rise over one bin."""
        bins = _in_bins(moving, *self.range)
        below = np.minimum(np.floor(bins), BINS - 2)
        cells = self.rows + below.astype(np.int32)
        rises = self.rises.take(cells)
        return self.table.take(cells) + (bins - below) * rises, rises


class NormalisedMutualInformation(MutualInformation):
    """Studholme's (H(fixed) + H(moving)) / H(fixed, moving)."""

    @staticmethod
    def joint_weight(joint: Floats, independent: Floats) -> float:
        return float((independent * np.log(independent)).sum() / (joint * np.log(joint)).sum())


def _in_bins(values: Floats, low: float, high: float) -> Floats:
    return np.clip((values - low) * np.float32((BINS - 1) / (high - low or 1)), 0, BINS - 1)
