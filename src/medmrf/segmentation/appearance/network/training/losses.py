"""The gradients of the losses, on the heads' own features: (positions, outputs)."""

from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.kernels import finite_kernel, inline_kernel
from medmrf.segmentation.appearance.network.layers.layout import POSITION_MULTIPLE, Layout

# A target is a byte: how much of a voxel a region covers, out of this, or else that nobody knows.
WHOLE, UNKNOWN = 128, 255
# Beyond this, exponentials only add subnormal numbers, which are slow.
SUREST_LOG_ODDS = 20.0
HEATMAP_REACH_SIGMAS = 4


@dataclass(frozen=True)
class LossSettings:
    cross_entropy_weight: float = 2.0  # beside the Dice loss; it keeps the log-odds honest
    # Added to both sides of the Dice ratio so that an absent structure scores well: a share of the patch,
    dice_smoothing: float = 1e-3
    most_dice_smoothing: float = 0.3  # or of the structure's usual size, which would else be drowned
    landmark_weight: float = 0.1
    heatmap_sigma_cells: float = 0.6  # wide enough that a peak between two cells shows in both


def region_gradient(
    log_odds: Floats,
    targets: Array,
    members: int,
    weights: Floats,
    smoothing: Floats,
    entropy_weight: float,
    gradient: Floats,
) -> None:
    """Set `gradient` for Σ_r weights[r] (1 − soft Dice + entropy_weight Σ_voxels cross-entropy).

    A position holds `members` voxels, each with all its regions.
    """
    # Several positions to a row, because rows of few outputs would not fill the vectors.
    outputs, used = log_odds.shape[1], members * len(weights)
    odds, known, rows = (
        one.reshape(-1, POSITION_MULTIPLE * outputs) for one in (log_odds, targets, gradient)
    )
    sums = np.zeros((2, POSITION_MULTIPLE, outputs), np.float32)
    _chances_and_sums(odds, known, rows, *sums.reshape(2, -1))
    overlap, total = sums[..., :used].reshape(2, -1, len(weights)).sum(axis=1)
    total += smoothing
    factors = np.zeros((3, POSITION_MULTIPLE, outputs), np.float32)
    by_region = (2 * overlap + smoothing) / total, weights / total, weights * entropy_weight
    factors[..., :used] = np.tile(by_region, members)[:, None]
    _chances_to_gradient(known, rows, *factors.reshape(3, -1))


@inline_kernel
def _sigmoid(log_odds: np.float32) -> np.float32:
    """Good to 1e-5. A Taylor series and repeated squaring are vectorised, which `exp` is not."""
    x = min(max(log_odds, np.float32(-SUREST_LOG_ODDS)), np.float32(SUREST_LOG_ODDS)) * np.float32(-1 / 32)
    one = np.float32(1)
    power = one + x * (one + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * np.float32(1 / 24))))
    for _ in range(5):
        power *= power
    return one / (one + power)


@inline_kernel
def _coverage(target: np.uint8) -> np.float32:
    return min(np.float32(target) * np.float32(1 / WHOLE), np.float32(1))


@finite_kernel
def _chances_and_sums(odds: Floats, targets: Array, chances: Floats, overlap: Floats, total: Floats) -> None:
    for row in range(len(odds)):
        for i in range(len(total)):
            chances[row, i] = chance = _sigmoid(odds[row, i])
            is_known, truth = np.float32(targets[row, i] != UNKNOWN), _coverage(targets[row, i])
            overlap[i] += is_known * truth * chance
            total[i] += is_known * (truth + chance)


@finite_kernel
def _chances_to_gradient(
    targets: Array, rows: Floats, dice: Floats, of_dice: Floats, of_entropy: Floats
) -> None:
    for row in range(len(rows)):
        for i in range(len(dice)):
            chance, truth = rows[row, i], _coverage(targets[row, i])
            slope = of_dice[i] * (dice[i] - truth - truth) * chance * (np.float32(1) - chance)
            rows[row, i] = np.float32(targets[row, i] != UNKNOWN) * (slope + of_entropy[i] * (chance - truth))


def landmark_gradient(
    scores: Floats, layout: Layout, landmarks: Floats, cell: Ints, settings: LossSettings, gradient: Floats
) -> None:
    """Set `gradient` for the mean cross-entropy of the landmarks' softmax and a Gaussian at the truth."""
    centres, shape, outputs = (landmarks - (cell - 1) / 2) / cell, np.array(layout.shape), scores.shape[1]
    seen = np.flatnonzero(((centres > -0.5) & (centres < shape - 0.5)).all(axis=1))
    weights, span = np.zeros(outputs, np.float32), slice(layout.first, layout.last)
    weights[seen] = settings.landmark_weight / len(landmarks)
    scores[layout.gaps] = -np.inf
    source, rows = (one[span].reshape(-1, POSITION_MULTIPLE * outputs) for one in (scores, gradient))
    np.subtract(
        source, np.tile(source.max(axis=0).reshape(-1, outputs).max(axis=0), POSITION_MULTIPLE), out=rows
    )
    np.exp(np.maximum(rows, -SUREST_LOG_ODDS, out=rows), out=rows)
    rows *= np.tile(weights / rows.sum(axis=0).reshape(-1, outputs).sum(axis=0), POSITION_MULTIPLE)
    scores[layout.gaps] = 0
    reach = round(HEATMAP_REACH_SIGMAS * settings.heatmap_sigma_cells)
    offsets = np.indices((2 * reach + 1,) * len(shape)).reshape(len(shape), -1).T - reach
    near = np.rint(centres[seen]).astype(int)[:, None] + offsets
    is_inside = ((near >= 0) & (near < shape)).all(axis=-1)
    squares = ((near - centres[seen, None]) ** 2).sum(axis=-1) / settings.heatmap_sigma_cells**2
    target = is_inside * np.exp(-squares / 2)
    target *= weights[seen, None] / target.sum(axis=1, keepdims=True)
    gradient[layout.cells[*near[is_inside].T], seen[np.nonzero(is_inside)[0]]] -= target[is_inside]
