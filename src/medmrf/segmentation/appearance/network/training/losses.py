"""The gradients of the losses, on the heads' own features: (positions, outputs)."""

from dataclasses import dataclass

import numpy as np

from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.kernels import finite_kernel, inline_kernel, kernel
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


@kernel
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
    outputs, regions = log_odds.shape[1], len(weights)
    width = POSITION_MULTIPLE * outputs
    odds, known, rows = log_odds.reshape(-1, width), targets.reshape(-1, width), gradient.reshape(-1, width)
    sums, factors = np.zeros((2, width), np.float32), np.zeros((3, width), np.float32)
    _chances_and_sums(odds, known, rows, sums[0], sums[1])
    for region in range(regions):
        overlap = total = np.float32(0)
        for position in range(0, width, outputs):
            for i in range(position + region, position + members * regions, regions):
                overlap, total = overlap + sums[0, i], total + sums[1, i]
        total = np.float32(total + smoothing[region])
        for position in range(0, width, outputs):
            for i in range(position + region, position + members * regions, regions):
                factors[0, i] = (2 * overlap + smoothing[region]) / total
                factors[1, i], factors[2, i] = weights[region] / total, weights[region] * entropy_weight
    _chances_to_gradient(known, rows, factors[0], factors[1], factors[2])


@inline_kernel
def _exponential(exponent: np.float32) -> np.float32:
    """Good to 1e-5 where it matters. A Taylor series and repeated squaring are vectorised; `exp` is not."""
    x = min(max(exponent, np.float32(-SUREST_LOG_ODDS)), np.float32(SUREST_LOG_ODDS)) * np.float32(1 / 32)
    one = np.float32(1)
    power = one + x * (one + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * np.float32(1 / 24))))
    for _ in range(5):
        power *= power
    return power


@inline_kernel
def _coverage(target: np.uint8) -> np.float32:
    return min(np.float32(target) * np.float32(1 / WHOLE), np.float32(1))


@finite_kernel
def _chances_and_sums(odds: Floats, targets: Array, chances: Floats, overlap: Floats, total: Floats) -> None:
    for row in range(len(odds)):
        for i in range(len(total)):
            chances[row, i] = chance = np.float32(1) / (np.float32(1) + _exponential(-odds[row, i]))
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
    cells = np.array(layout.shape), layout.cells.ravel(), cell
    _softmax_less_gaussians(
        scores, landmarks, *cells, settings.landmark_weight, settings.heatmap_sigma_cells, gradient
    )


@finite_kernel
def _softmax(scores: Floats, cells: Ints, weights: Floats, result: Floats) -> None:
    peaks, totals = scores[cells[0]].copy(), np.zeros_like(weights)
    for cell in cells:
        own = scores[cell]
        for i in range(len(own)):
            peaks[i] = max(peaks[i], own[i])
    for cell in cells:
        own, chances = scores[cell], result[cell]
        for i in range(len(own)):
            chances[i] = _exponential(own[i] - peaks[i])
            totals[i] += chances[i]
    for i in range(len(totals)):
        totals[i] = weights[i] / totals[i]
    for cell in cells:
        chances = result[cell]
        for i in range(len(chances)):
            chances[i] *= totals[i]


@kernel
def _softmax_less_gaussians(
    scores: Floats,
    landmarks: Floats,
    shape: Ints,
    cells: Ints,
    cell: Ints,
    weight: float,
    sigma: float,
    result: Floats,
) -> None:
    centres, weights = np.empty_like(landmarks), np.zeros(scores.shape[1], np.float32)
    for point in range(len(landmarks)):
        weights[point] = weight / len(landmarks)
        for axis in range(len(shape)):
            centres[point, axis] = (landmarks[point, axis] - (cell[axis] - 1) / 2) / cell[axis]
            weights[point] *= -0.5 < centres[point, axis] < shape[axis] - 0.5
    _softmax(scores, cells, weights, result)
    side = 2 * round(HEATMAP_REACH_SIGMAS * sigma) + 1
    places, shares = np.empty(side ** len(shape), np.intp), np.empty(side ** len(shape))
    for point in range(len(centres)):
        count, total = 0, 0.0
        for offsets in range(len(places) if weights[point] else 0):
            rest, place, square = offsets, 0, 0.0
            for axis in range(len(shape)):
                index = round(centres[point, axis]) + rest % side - side // 2
                rest, place = rest // side, place * shape[axis] + index
                square += (index - centres[point, axis]) ** 2 if 0 <= index < shape[axis] else np.inf
            if square < np.inf:
                places[count], shares[count] = place, np.exp(-square / sigma**2 / 2)
                count, total = count + 1, total + shares[count]
        for near in range(count):
            result[cells[places[near]], point] -= weights[point] * shares[near] / total
