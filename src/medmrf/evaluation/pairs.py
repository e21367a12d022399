"""Scoring one registered pair: by landmarks, by label overlap and by folding."""

import numpy as np

from medmrf.runtime.arrays import Array, Floats
from medmrf.runtime.errors import InputError

# What a folded voxel counts as, since it has no logarithm.
LEAST_DETERMINANT = 1e-9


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
    """A voxel is folded where the Jacobian determinant is 0 or less.

    `log_sd` is the standard deviation of its logarithm, Learn2Reg's SDlogJ: 0 for an affine map.
    """
    logs = np.maximum(determinants, LEAST_DETERMINANT)
    np.log(logs, out=logs)
    logs -= logs.mean(dtype=float)
    return {
        "min": float(determinants.min()),
        "max": float(determinants.max()),
        "folded_share": np.count_nonzero(determinants <= 0) / determinants.size,
        "log_sd": float(np.sqrt(np.square(logs, out=logs).mean(dtype=float))),
    }
