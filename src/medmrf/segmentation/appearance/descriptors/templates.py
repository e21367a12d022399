"""The paper's appearance model: each landmark's cost is linear in a dense descriptor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from medmrf.imaging.descriptors import DenseDescriptors, daisy, sift
from medmrf.imaging.resample import resample
from medmrf.mrf.domains import LabelGrids
from medmrf.runtime.arrays import Bools, Floats, Ints
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.protocol import Calibrate, Example, Limits, window_pixels
from medmrf.segmentation.views import View
from medmrf.solvers.adam import Adam

DESCRIPTORS: dict[str, Callable[[Floats], DenseDescriptors]] = {
    "daisy": daisy,
    "sift4": partial(sift, bin_px=4),
    "sift8": partial(sift, bin_px=8),
}
DESCRIPTOR_LENGTHS = {"daisy": 200, "sift4": 128, "sift8": 128}
COARSE_STEP_PX = 4  # descriptors are pooled over about this distance, so no peak is narrower

# The quick learner. Its softmax counts the evidence that neighbouring landmarks share once for each.
SOFTMAX_WEIGHT = 0.5
EPOCHS, EPOCHS_BEFORE_CALIBRATION = 12, 10
RATE, DECAY = 0.016, 0.02
MOST_RIVALS = 400_000  # descriptors kept as wrong positions, over all cases: about 320 MB
# Directions of the descriptor with less than this share of the mean variance are not stretched further.
WHITENING_FLOOR = 0.1


@dataclass(frozen=True, eq=False)
class TemplateAppearance:
    descriptor: str
    weights: Floats  # (landmarks, descriptor length)

    def fits(self, landmark_count: int, region_count: int) -> bool:
        return self.weights.shape == (landmark_count, DESCRIPTOR_LENGTHS[self.descriptor])

    def look(self, view: View) -> "TemplateEvidence":
        return TemplateEvidence(DESCRIPTORS[self.descriptor](view.image.voxels), self.weights)


@dataclass(frozen=True, eq=False)
class TemplateEvidence:
    descriptors: DenseDescriptors
    weights: Floats
    regions: None = None
    chance_cost: float = 0.0

    def coarse_costs(self) -> tuple[LabelGrids, Floats]:
        pixels = coarse_pixels(self.descriptors)
        grids = LabelGrids(np.tile(pixels[0, 0], (len(self.weights), 1)), pixels.shape[:2], COARSE_STEP_PX)
        return grids, self.weights @ self.descriptors.at(pixels.reshape(-1, 2)).T

    def landmark_costs(self, windows: LabelGrids) -> Floats:
        pixels, landmarks = window_pixels(windows)
        return self.descriptors.scores(pixels, self.weights, landmarks)


def coarse_pixels(descriptors: DenseDescriptors) -> Ints:
    height, width = descriptors.histograms.shape[1:3]
    return np.moveaxis(np.mgrid[0:height:COARSE_STEP_PX, 0:width:COARSE_STEP_PX], 0, -1)


def whitening(descriptors: Floats) -> Floats:
    """Return the symmetric matrix that gives all directions of these descriptors about equal variance."""
    variances, axes = np.linalg.eigh(np.cov(descriptors.T))
    return ((axes / np.sqrt(variances + WHITENING_FLOOR * variances.mean() + 1e-12)) @ axes.T).astype(
        np.float32
    )


class _Lesson(NamedTuple):
    truths: Floats  # (landmarks, length)
    is_labelled: Bools
    rivals: Floats  # (positions, length)


def learn_templates(
    examples: Sequence[Example],
    descriptor: str,
    calibrate: Calibrate[TemplateAppearance],
    seed: int,
    progress: Progress,
) -> tuple[TemplateAppearance, Limits]:
    """Fit each landmark's weights by itself, as a softmax over the positions of an image."""
    lessons = []
    describe = partial(_lesson, descriptor=descriptor, most_rivals=MOST_RIVALS // len(examples))
    for lesson in map_in_threads(describe, examples):
        lessons.append(lesson)
        progress("Describing", len(lessons), len(examples))
    mixing = whitening(np.concatenate([lesson.rivals[::16] for lesson in lessons]))
    weights, momentum, power = np.zeros((3, *lessons[0].truths.shape), np.float32)
    random, step, limits = np.random.default_rng(seed), 0, {}
    for epoch in range(EPOCHS):
        if epoch == EPOCHS_BEFORE_CALIBRATION:
            limits = calibrate(TemplateAppearance(descriptor, -SOFTMAX_WEIGHT * weights @ mixing))
        for case in random.permutation(len(examples)):
            if epoch >= EPOCHS_BEFORE_CALIBRATION or not examples[case].is_held_out:
                gradient = _softmax_gradient(weights @ mixing, lessons[case]) @ mixing
                gradient += DECAY * len(examples) ** -0.5 * weights
                Adam().step(weights, gradient, momentum, power, RATE * (1 - epoch / EPOCHS), step)
                step += 1
        progress("Learning appearance", epoch + 1, EPOCHS)
    return TemplateAppearance(descriptor, -SOFTMAX_WEIGHT * weights @ mixing), limits


def _lesson(example: Example, descriptor: str, most_rivals: int) -> _Lesson:
    descriptors = DESCRIPTORS[descriptor](resample(example.image, example.frame).voxels)
    truths = example.frame.to_index(example.landmarks)
    rivals = coarse_pixels(descriptors).reshape(-1, 2)
    rivals = rivals[np.linspace(0, len(rivals) - 1, min(most_rivals, len(rivals))).astype(int)]
    is_labelled = ~np.isnan(truths[:, 0])
    return _Lesson(descriptors.at(np.rint(np.nan_to_num(truths))), is_labelled, descriptors.at(rivals))


def _softmax_gradient(weights: Floats, lesson: _Lesson) -> Floats:
    odds = weights @ lesson.rivals.T
    odds -= np.einsum("kd,kd->k", weights, lesson.truths)[:, None]
    # Capped below so that no subnormal number slows the product, and above so that none overflows.
    np.exp(np.clip(odds, -30, 30, out=odds), out=odds)
    total = odds.sum(axis=1, keepdims=True)
    return (odds @ lesson.rivals - total * lesson.truths) / (1 + total) * lesson.is_labelled[:, None]
