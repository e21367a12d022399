"""The paper's appearance model: each landmark's cost is linear in a dense descriptor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from medmrf.imaging.descriptors import DenseDescriptors, daisy, sift
from medmrf.imaging.resample import resample
from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.arrays import Floats, Ints
from medmrf.segmentation.appearance.samples import TrainingSample
from medmrf.segmentation.costs import Costs, View, window_pixels

DESCRIPTORS: dict[str, Callable[[Floats], DenseDescriptors]] = {
    "daisy": daisy,
    "sift4": partial(sift, bin_px=4),
    "sift8": partial(sift, bin_px=8),
}
DESCRIPTOR_LENGTHS = {"daisy": 200, "sift4": 128, "sift8": 128}


@dataclass(frozen=True, eq=False)
class TemplateAppearance:
    stored_as: ClassVar[str] = "descriptors"

    descriptor: str
    weights: Floats  # (landmarks, descriptor length)
    coarse_step_px: int = 4  # descriptors are pooled over about this distance, so no peak is narrower

    def fits(self, landmark_count: int, region_count: int) -> bool:
        return self.weights.shape == (landmark_count, DESCRIPTOR_LENGTHS[self.descriptor])

    def __call__(self, view: View) -> Costs:
        descriptors = DESCRIPTORS[self.descriptor](view.image.voxels)
        return Costs(None, TemplateCosts(descriptors, self.weights, self.coarse_step_px))


@dataclass(frozen=True, eq=False)
class TemplateCosts:
    descriptors: DenseDescriptors
    weights: Floats
    step_px: int
    chance_cost: float = 0.0

    def coarse_costs(self) -> tuple[LabelGrids, Floats]:
        pixels = coarse_pixels(self.descriptors, self.step_px)
        grids = LabelGrids(np.tile(pixels[0, 0], (len(self.weights), 1)), pixels.shape[:2], self.step_px)
        return grids, self.weights @ self.descriptors.at(pixels.reshape(-1, 2)).T

    def landmark_costs(self, windows: LabelGrids) -> Floats:
        pixels, landmarks = window_pixels(windows)
        return self.descriptors.scores(pixels, self.weights, landmarks)


def coarse_pixels(descriptors: DenseDescriptors, step: int = TemplateAppearance.coarse_step_px) -> Ints:
    height, width = descriptors.histograms.shape[1:3]
    return np.moveaxis(np.mgrid[0:height:step, 0:width:step], 0, -1)


def descriptors_of(sample: TrainingSample, descriptor: str) -> DenseDescriptors:
    return DESCRIPTORS[descriptor](resample(sample.image, sample.frame).voxels)


def whitening(descriptors: Floats, floor: float = 0.1) -> Floats:
    """Return the symmetric matrix that gives all directions of these descriptors about equal variance.

    Those with less than `floor` of the mean variance are not stretched further.
    """
    variances, axes = np.linalg.eigh(np.cov(descriptors.T))
    return ((axes / np.sqrt(variances + floor * variances.mean() + 1e-12)) @ axes.T).astype(np.float32)
