"""Mutual information, as a cost for each voxel.

The joint histogram of the current alignment says how surprising each pair of values is. The mean of
that cost has the same first derivative as the mutual information, or its normalised form, and it can
be summed over any part of the image.
"""

import numpy as np

from medmrf.imaging.filters import smooth
from medmrf.imaging.sampling import Field, sample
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
        lows = np.array([fixed.min(), moving.min()])
        scales = (BINS - 1) / np.maximum([np.ptp(fixed), np.ptp(moving)], 1e-30)
        self.to_bins = np.column_stack([np.zeros((2, 2)), np.diag(scales), -lows * scales])
        rows, columns = (
            np.rint((each - low) * scale).astype(np.int32)
            for each, low, scale in zip((fixed, moving), lows, scales, strict=True)
        )
        cells = rows * BINS + columns
        counts = np.bincount(cells.ravel(), weights.ravel(), BINS * BINS).reshape(BINS, BINS)
        joint = smooth(counts, PARZEN_SIGMA_BINS) + 1e-3
        joint /= joint.sum()
        independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
        joint += INDEPENDENT_SHARE * (independent - joint)
        table = np.log(independent) - self.joint_weight(joint, independent) * np.log(joint)
        self.table = np.array(table[None] / NATS_PER_COST, np.float32)

    @staticmethod
    def joint_weight(joint: Floats, independent: Floats) -> float:
        return 1.0

    def costs(self, described: Array) -> Floats:
        return self._look_up(self.fixed, described, None)

    def cost_and_gradients(self, fixed: Floats, moving: Floats) -> tuple[float, Floats, Floats]:
        gradients = np.empty((2, *fixed.shape), np.float32)
        costs = self._look_up(fixed, moving, gradients)
        return (
            float((costs * self.weights).sum(dtype=float)),
            gradients[0] * self.weights,
            gradients[1] * self.weights,
        )

    def _look_up(self, fixed: Floats, moving: Floats, gradients: Floats | None) -> Floats:
        """Interpolate the table as a picture, in which each pair of values is a place."""
        values = np.stack([fixed, moving]).reshape(2, -1, fixed.shape[-1])
        return sample(self.table, self.to_bins, Field.of_voxels(values), gradients=gradients).reshape(
            fixed.shape
        )


class NormalisedMutualInformation(MutualInformation):
    """Studholme's (H(fixed) + H(moving)) / H(fixed, moving)."""

    @staticmethod
    def joint_weight(joint: Floats, independent: Floats) -> float:
        return float((independent * np.log(independent)).sum() / (joint * np.log(joint)).sum())
