"""Confidence and reasons for review. A closed gap proves the model's optimum, not that it is right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from medmrf.imaging.image import Image
from medmrf.segmentation.stages import Fit, StructureFit

REASONS = {
    "misfit": "the landmarks fit the image worse than in any normal training case",
    "expected_error": "the boundaries are less clear than in any normal training case",
}


@dataclass(frozen=True)
class Calibration:
    """How thresholds follow from the measures of held-out cases."""

    deviations: float = 4.0  # robust ones above the median
    # A few cases may agree by chance, so no deviation is taken to be less than these.
    least_misfit_deviation: float = 0.1
    least_error_deviation: float = 0.012
    least_share_of_median: float = 0.06

    def threshold(self, name: str, values: Sequence[float]) -> float:
        middle = np.median(values)
        least = self.least_error_deviation if name == "expected_error" else self.least_misfit_deviation
        spread = 1.4826 * np.median(np.abs(np.subtract(values, middle)))
        return float(middle + self.deviations * max(spread, least, self.least_share_of_median * abs(middle)))


@dataclass(frozen=True)
class Quality:
    """What a normal fit is."""

    thresholds: dict[str, float] = field(default_factory=dict)  # by measure
    volume_ranges_mm3: dict[str, tuple[float, float]] = field(default_factory=dict)  # in training
    volume_factor: float = 2.0  # a volume this many times beyond that range is odd
    least_overlap: float = 0.0  # below it, a mask and the log-odds disagree
    most_strain: float = 2.5  # about three deviations from the usual shape
    landmark_exponent: float = 0.0  # how much unsure landmarks lower a case's confidence

    def calibrated(self, held_out: Sequence[Fit], calibration: Calibration) -> "Quality":
        """Learn the thresholds from the fits of cases that the appearance has not seen."""
        cases = [_measures(fit) for fit in held_out]
        thresholds = {name: calibration.threshold(name, [case[name] for case in cases]) for name in cases[0]}
        return replace(self, thresholds=thresholds)

    def confidence(self, found: Mapping[str, StructureFit]) -> float:
        overlaps = [one.expected_overlap for one in found.values() if one.expected_overlap is not None]
        sure = [one.landmark_confidence for one in found.values() if one.landmark_confidence is not None]
        of_landmarks = np.concatenate(sure).mean() if sure else 1
        return float(np.mean(overlaps) * of_landmarks**self.landmark_exponent if overlaps else of_landmarks)

    def review_reasons(self, image: Image, fit: Fit) -> tuple[str, ...]:
        past = [name for name, value in _measures(fit).items() if value > self.thresholds.get(name, np.inf)]
        reasons = [reason for name, reason in REASONS.items() if name in past]
        if image.voxels.min() == image.voxels.max():
            reasons = ["the image is blank"]
        found = fit.structures
        if all(one.is_absent for one in found.values()):
            return (*reasons, f"the image does not seem to show the organ: no sign of {', '.join(found)}")
        doubts = [self._reason(name, one, image.grid.voxel_size) for name, one in found.items()]
        return (*reasons, *filter(None, doubts))

    def _reason(self, name: str, found: StructureFit, voxel_size: float) -> str:
        if found.is_absent:
            return f"{name} seems absent"
        if found.mesh and found.expected_overlap is not None and found.expected_overlap < self.least_overlap:
            return f"the image gives weak support to the outline of {name}"
        if name in self.volume_ranges_mm3 and found.mask is not None:
            ml = np.count_nonzero(found.mask) * voxel_size / 1000
            least, most = np.divide(self.volume_ranges_mm3[name], 1000)
            if not least / self.volume_factor <= ml <= most * self.volume_factor:
                return f"{name} measures {ml:.3g} ml, but {least:.3g} to {most:.3g} ml in the training cases"
        is_strained = found.strain > self.most_strain
        return f"the shape of {name} is unlike those of the training cases" if is_strained else ""


def _measures(fit: Fit) -> dict[str, float]:
    measures = dict(fit.measures)
    overlaps = [one.expected_overlap for one in fit.structures.values()]
    if known := [overlap for overlap in overlaps if overlap is not None]:
        measures["expected_error"] = 1 - float(np.mean(known))
    return measures
