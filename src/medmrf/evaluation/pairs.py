"""Scoring one registered pair: by landmarks, by label overlap and by folding."""

from typing import Any

import numpy as np

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import map_in_threads

# What a folded voxel counts as, since it has no logarithm.
LEAST_DETERMINANT = 1e-9
PIECE_VOXELS = 2**18  # which stay in the cache


def landmark_scores(fixed: Floats, carried: Floats, moving: Floats) -> dict[str, float]:
    """Compare the fixed world points, as they are and as carried to the moving image, with the true ones."""
    if carried.shape != moving.shape:
        raise InputError(f"there are {len(carried)} fixed points and {len(moving)} moving points")
    errors = np.linalg.norm(carried - moving, axis=-1)
    return {
        "landmark_error_before": float(np.linalg.norm(fixed - moving, axis=-1).mean()),
        "landmark_error": float(errors.mean()),
        "landmark_error_max": float(errors.max()),
    }


def overlap_scores(fixed: Array, warped: Array) -> dict[str, float]:
    """Return the mean Dice and Jaccard over the labels of the fixed map."""
    dice = np.array(list(dice_by_label(fixed, warped).values()))
    return {"dice": float(dice.mean()), "jaccard": float((dice / (2 - dice)).mean())}


def dice_by_label(fixed: Array, warped: Array) -> dict[int, float]:
    """Return the Dice of each label of the fixed map. 0 is the background."""
    values, sizes = np.unique(fixed[fixed != 0], return_counts=True)
    if not len(values):
        raise InputError("the fixed label map is empty")

    def counts(labels: Array) -> Array:
        ordered = np.sort(labels[labels != 0])
        return np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values, "left")

    shared, both = counts(warped[warped == fixed]), sizes + counts(warped)
    return dict(zip(map(int, values), (2 * shared / both).tolist(), strict=True))


def jacobian_scores(determinants: Floats) -> dict[str, float]:
    (tally := JacobianTally()).add(determinants)
    return tally.scores()


class JacobianTally:
    """Scores determinants that come in parts."""

    def __init__(self) -> None:
        self._pieces: list[tuple[Any, ...]] = []

    def add(self, determinants: Floats) -> None:
        flat = determinants.ravel()

        def measure(first: int) -> tuple[Any, ...]:
            own = flat[first : first + PIECE_VOXELS]
            logs = np.log(np.maximum(own, LEAST_DETERMINANT))
            return own.min(), own.max(), np.count_nonzero(own <= 0), len(own), logs.mean(), logs.var()

        self._pieces += map_in_threads(measure, range(0, len(flat), PIECE_VOXELS))

    def scores(self) -> dict[str, float]:
        """A voxel is folded where the Jacobian determinant is 0 or less.

        `log_sd` is the standard deviation of its logarithm, Learn2Reg's SDlogJ: 0 for an affine map.
        """
        lows, highs, folded, sizes, means, variances = np.array(self._pieces, float).T
        variances += (means - np.average(means, weights=sizes)) ** 2
        return {
            "min": float(lows.min()),
            "max": float(highs.max()),
            "folded_share": float(folded.sum() / sizes.sum()),
            "log_sd": float(np.sqrt(np.average(variances, weights=sizes))),
        }
