"""The losses, and their gradients in the network's maps."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.kernels import finite_kernel

# Beyond this, exponentials only add subnormal numbers, which are slow.
SUREST_LOG_ODDS = 20.0
FACTORS_A_LOGARITHM = 32  # each is under e²¹, so their product fits a float64


@dataclass(frozen=True)
class LossSettings:
    cross_entropy_weight: float = 2.0  # beside the Dice loss; it keeps the log-odds honest
    # Added to both sides of the Dice ratio, as a share of the patch, so that an absent structure scores well.
    dice_smoothing: float = 1e-3
    landmark_weight: float = 0.1
    heatmap_sigma_cells: float = 0.6  # wide enough that a peak between two cells shows in both


def region_loss(
    log_odds: Floats, coverage: Floats, is_labelled: Bools, settings: LossSettings
) -> tuple[float, Floats]:
    """Return the mean over structures of cross-entropy plus Dice loss."""
    gradient, loss = np.empty_like(log_odds), 0.0
    gradient[~is_labelled] = 0
    factors = 1 / len(is_labelled), settings.cross_entropy_weight, settings.dice_smoothing
    for structure in np.flatnonzero(is_labelled):
        odds = np.clip(log_odds[structure], -SUREST_LOG_ODDS, SUREST_LOG_ODDS).ravel()
        own_gradient = gradient[structure].ravel()
        np.exp(np.negative(odds, out=own_gradient), out=own_gradient)
        loss += _loss_and_gradient(odds, coverage[structure].ravel(), *factors, own_gradient)
    return loss, gradient


@finite_kernel
def _loss_and_gradient(
    odds: Floats, truth: Floats, weight: float, entropy_weight: float, smoothing: float, gradient: Floats
) -> float:
    """`gradient` comes holding exp(−odds), and holds the chances on the way."""
    one = np.float32(1)
    cross_entropy = overlap = total = np.float32(0)
    for first in range(0, len(odds), FACTORS_A_LOGARITHM):
        product = 1.0
        for against in gradient[first : first + FACTORS_A_LOGARITHM]:
            product *= one + against
        cross_entropy += np.float32(np.log(product))
    for i in range(len(odds)):
        gradient[i] = chance = one / (one + gradient[i])
        cross_entropy += odds[i] * (one - truth[i])
        overlap += truth[i] * chance
        total += truth[i] + chance
    smoothing *= len(odds)
    dice = np.float32((2 * overlap + smoothing) / (total + smoothing))
    of_dice, of_entropy = (
        np.float32(weight / (total + smoothing)),
        np.float32(weight * entropy_weight / len(odds)),
    )
    for i in range(len(odds)):
        chance = gradient[i]
        gradient[i] = of_dice * (dice - truth[i] - truth[i]) * chance * (one - chance) + of_entropy * (
            chance - truth[i]
        )
    return float(of_entropy * cross_entropy + weight * (1 - dice))


def landmark_loss(
    scores: Floats, landmarks: Floats, cell: Ints, settings: LossSettings
) -> tuple[float, Floats]:
    """Return the mean cross-entropy of each landmark's softmax over cells against a Gaussian at the truth."""
    if not len(landmarks):
        return 0.0, scores
    cells = scores.shape[:-1]
    centres = (landmarks - (cell - 1) / 2) / cell
    is_seen = ((centres > -0.5) & (centres < np.array(cells) - 0.5)).all(axis=1)
    profiles = []
    for size, centre in zip(cells, np.where(is_seen, centres.T, 0), strict=True):
        squares = ((np.arange(size)[:, None] - centre) / settings.heatmap_sigma_cells) ** 2
        profile = np.exp(-np.minimum(squares / 2, SUREST_LOG_ODDS), dtype=np.float32)
        profiles.append(profile / profile.sum(axis=0))
    weights = (is_seen * (settings.landmark_weight / len(landmarks))).astype(np.float32)
    target = reduce(lambda outer, inner: outer[..., None, :] * inner, profiles, weights)
    target = target.reshape(-1, len(landmarks))
    gradient = scores.reshape(target.shape) - scores.reshape(target.shape).max(axis=0)
    of_target = np.vdot(target, gradient)
    np.exp(np.clip(gradient, -SUREST_LOG_ODDS, 0, out=gradient), out=gradient)
    total = gradient.sum(axis=0)
    gradient *= weights / total
    gradient -= target
    return float(weights @ np.log(total) - of_target), gradient.reshape(scores.shape)
