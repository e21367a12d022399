"""Confidence and reasons for review. A closed gap proves the model's optimum, not that it is right."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Floats
from medmrf.segmentation.quality.layout import Layout
from medmrf.segmentation.stages import Fit, StructureFit

REASONS = {
    "misfit": "the landmarks fit the image worse than in any normal training case",
    "expected_error": "the boundaries are less clear than in any normal training case",
}


@dataclass(frozen=True)
class Quality:
    """What a normal fit is."""

    thresholds: dict[str, float] = field(default_factory=dict)  # by measure
    volume_ranges_mm3: dict[str, tuple[float, float]] = field(default_factory=dict)  # in training
    volume_factor: float = 2.0  # a volume this many times beyond that range is odd
    least_overlap: float = 0.0  # below it, a mask and the log-odds disagree
    most_strain: float = 2.5  # about three deviations from the usual shape
    landmark_exponent: float = 0.0  # how much unsure landmarks lower a case's confidence
    error_scales: dict[str, float] = field(default_factory=dict)  # the true odds of error over the estimated
    most_doubts: dict[str, float] = field(default_factory=dict)  # see `relative_doubts`
    layout: Layout = Layout()

    def expected_dice(self, found: Mapping[str, StructureFit]) -> dict[str, float]:
        """Scale the odds of each structure's own estimate of its error, as held-out cases showed."""
        overlaps = {name: found[name].expected_overlap for name in self.error_scales if name in found}
        return {
            name: overlap / (overlap + self.error_scales[name] * (1 - overlap))
            for name, overlap in overlaps.items()
            if overlap is not None
        }

    def confidence(self, found: Mapping[str, StructureFit]) -> float:
        own = {name: one.expected_overlap for name, one in found.items() if one.expected_overlap is not None}
        overlaps = list((own | self.expected_dice(found)).values())
        sure = [one.landmark_confidence for one in found.values() if one.landmark_confidence is not None]
        of_landmarks = np.concatenate(sure).mean() if sure else 1
        return float(np.mean(overlaps) * of_landmarks**self.landmark_exponent if overlaps else of_landmarks)

    def review_reasons(self, image: Image, fit: Fit) -> tuple[str, ...]:
        past = [name for name, value in measures_of(fit).items() if value > self.thresholds.get(name, np.inf)]
        reasons = [reason for name, reason in REASONS.items() if name in past]
        if image.voxels.min() == image.voxels.max():
            reasons = ["the image is blank"]
        found = fit.structures
        if all(one.is_absent for one in found.values()):
            return (*reasons, f"the image does not seem to show the organ: no sign of {', '.join(found)}")
        unclear = [
            name for name, own in relative_doubts(fit).items() if own > self.most_doubts.get(name, np.inf)
        ]
        doubts = [
            self._reason(name, one, image.grid.voxel_size, name in unclear) for name, one in found.items()
        ]
        return tuple(filter(None, (self.layout.reason(found, image.grid), *reasons, *doubts)))

    def _reason(self, name: str, found: StructureFit, voxel_size: float, is_unclear: bool) -> str:
        if found.is_absent:
            return f"{name} seems absent"
        # A small organ is unclear in every scan, so a calibrated limit takes the place of the fixed one.
        least = self.least_overlap if found.mesh and name not in self.most_doubts else 0
        if is_unclear or (found.expected_overlap is not None and found.expected_overlap < least):
            return f"the image gives weak support to the outline of {name}"
        if name in self.volume_ranges_mm3 and found.mask is not None:
            ml = np.count_nonzero(found.mask) * voxel_size / 1000
            smallest, largest = np.divide(self.volume_ranges_mm3[name], 1000)
            if not smallest / self.volume_factor <= ml <= largest * self.volume_factor:
                return f"{name} measures {ml:.3g} ml, but {smallest:.3g} to {largest:.3g} ml in training"
        is_strained = found.strain > self.most_strain
        return f"the shape of {name} is unlike those of the training cases" if is_strained else ""


def odds_of_error(overlaps: ArrayLike, errors: tuple[float, float] = (0.005, 0.9)) -> Floats:
    """Return logarithmic odds, bounded so that one perfect or failed outline does not decide a mean."""
    bounded = np.clip(np.subtract(1, overlaps), *errors)
    return np.log(bounded / (1 - bounded))


def relative_doubts(fit: Fit) -> dict[str, float]:
    """Return each structure's odds of error beyond the others' median, which a noisy scan does not change."""
    overlaps = {name: one.expected_overlap for name, one in fit.structures.items() if one.expected_overlap}
    odds = odds_of_error(list(overlaps.values()))
    return {name: odds[n] - np.median(np.delete(odds, n)) for n, name in enumerate(overlaps) if len(odds) > 1}


def measures_of(fit: Fit) -> dict[str, float]:
    measures = dict(fit.measures)
    overlaps = [one.expected_overlap for one in fit.structures.values()]
    if known := [overlap for overlap in overlaps if overlap is not None]:
        measures["expected_error"] = 1 - float(np.mean(known))
    return measures
