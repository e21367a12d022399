"""Scores for lesions and vessels, whose plain Dice is set by their largest pieces and thickest branches.

References
----------
S. Shit et al., "clDice: a novel topology-preserving loss function for tubular structure segmentation",
CVPR 2021.
"""

import numpy as np

from medmrf.runtime.arrays import Bools, bounding_box

PIECE_MEASURES = ("piece_dice", "piece_f1", "centreline_dice")


def piece_scores(found: Bools, truth: Bools) -> dict[str, float]:
    """Compare two masks, neither of them empty. Voxels that share a corner belong to one piece.

    `piece_dice` is the mean over the true pieces of each one's Dice with the found pieces that overlap it,
    with a zero for each found piece that overlaps none. `piece_f1` is the harmonic mean of the shares of
    true and of found pieces that overlap the other mask.
    """
    from scipy import ndimage

    box = bounding_box(found | truth)
    found, truth = found[box], truth[box]
    neighbours = np.ones((3,) * truth.ndim)
    (true_pieces, true_count), (found_pieces, found_count) = (
        ndimage.label(m, neighbours) for m in (truth, found)
    )
    true_sizes, found_sizes = np.bincount(true_pieces[truth]), np.bincount(found_pieces[found])
    shared = found & truth
    true_ends, found_ends = np.unique([true_pieces[shared], found_pieces[shared]], axis=1)
    overlaps = np.bincount(true_pieces[shared], minlength=true_count + 1)
    matched_sizes = np.bincount(true_ends, found_sizes[found_ends], minlength=true_count + 1)
    dices = 2 * overlaps[1:] / (true_sizes[1:] + matched_sizes[1:])
    right = len(np.unique(found_ends))
    return {
        "piece_dice": float(dices.sum() / (true_count + found_count - right)),
        "piece_f1": _harmonic_mean(np.count_nonzero(dices) / true_count, right / found_count),
        "centreline_dice": _harmonic_mean(truth[_centreline(found)].mean(), found[_centreline(truth)].mean()),
    }


def _centreline(mask: Bools) -> Bools:
    from skimage.morphology import skeletonize

    # Thinning in 3D can eat a small block whole.
    skeleton = skeletonize(mask)
    return skeleton if skeleton.any() else mask


def _harmonic_mean(first: float, second: float) -> float:
    return float(2 * first * second / (first + second)) if first + second else 0.0
