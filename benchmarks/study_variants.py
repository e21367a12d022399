"""The models that the study compares, what the paper reports for them, and how our scores are read."""

from typing import NamedTuple

import numpy as np

from medmrf.evaluation.scores import shown
from medmrf.segmentation.contours.search import LandmarkSearch

CLOSED_GAP = LandmarkSearch().closed_gap
STRUCTURES = ("right_lung", "left_lung", "heart", "right_clavicle", "left_clavicle")
APPEARANCES = {"daisy": "DAISY", "sift4": "SIFT-4", "sift8": "SIFT-8"}
DESIGNS = {
    ("chains", "zero-one"): "chains, 0-1",
    ("loopy", "zero-one"): "loopy, 0-1",
    ("loopy", "contour"): "loopy, contour",
}


class Variant(NamedTuple):
    """Without a loss, the learner is the softmax and not the SVM."""

    appearance: str
    graph: str
    loss: str | None

    @property
    def key(self):
        return f"{self.appearance}-{self.graph}-{self.loss or 'softmax'}"

    @property
    def title(self):
        return f"{APPEARANCES[self.appearance]}, {DESIGNS.get(self[1:], 'loopy, softmax')}"


VARIANTS = [Variant(appearance, *design) for appearance in APPEARANCES for design in DESIGNS]
BEST, BASELINE = Variant("daisy", "loopy", "contour"), Variant("daisy", "loopy", None)

# The paper's Table 1. For each variant and structure in turn: Dice %, Jaccard % and mean contour distance.
PAPER_MEASURES = ("dice", "jaccard", "contour_distance")
_TABLE_1 = [
    [(97.97, 96.0, 1.2), (97.52, 95.2, 1.4), (95, 91.3, 2.3), (90.4, 82.48, 1.8), (88.11, 78.75, 2.3)],
    [(98.1, 96.27, 1.3), (97.66, 95, 1.2), (96.5, 93.2, 1.3), (91.8, 84.84, 1.7), (89.19, 80.5, 2)],
    [(98.24, 96.54, 1.0), (97.89, 95.9, 1.7), (96.84, 93.9, 1.7), (93.04, 86.99, 1.5), (89.95, 81.9, 1.8)],
    [(97.54, 95.2, 1.5), (96.8, 93.6, 1.8), (94.3, 91.3, 2.3), (89.9, 81.65, 1.9), (88.1, 78.73, 1.8)],
    [(97.35, 94.84, 1.7), (97.52, 95.2, 1.4), (96.17, 92.6, 2.7), (92.04, 85.25, 2), (88.85, 79.9, 1.8)],
    [(97.88, 95.85, 0.9), (97.8, 95.7, 1.9), (96.95, 94.5, 1.8), (92.89, 86.72, 1.6), (89.6, 81.2, 1.5)],
    [(97.71, 95.52, 1.5), (97.0, 94.1, 2.0), (95, 90.7, 2.3), (90.0, 81.82, 1.9), (87.4, 77.6, 2.8)],
    [(97.68, 95.47, 1.3), (97.28, 94.6, 1.5), (95.81, 91.1, 2.8), (91.75, 84.76, 1.9), (89.22, 80.6, 1.9)],
    [(98.0, 96.1, 0.9), (97.9, 95.9, 1.4), (96.2, 92.7, 1.7), (92.8, 86.57, 1.7), (89.8, 81.5, 1.4)],
]
PAPER = dict(zip(VARIANTS, _TABLE_1, strict=True))


def column(scores, measure, structure=None):
    """Return each test case's value for one structure or, without one, its mean over all five."""
    if measure == "pixel_error":
        return np.array([case[measure] for case in scores["cases"]])
    names = [structure] if structure else STRUCTURES
    values = np.mean(
        [[case["structures"][name][measure] for name in names] for case in scores["cases"]], axis=1
    )
    return shown(measure).factor * values
