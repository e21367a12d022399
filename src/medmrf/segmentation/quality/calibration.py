"""Learning what a normal fit is, from cases that the appearance has not seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from medmrf.imaging.case import Case
from medmrf.runtime.arrays import Bools, Floats, bounding_box, median_and_deviation
from medmrf.segmentation.quality.assessment import (
    REASONS,
    Quality,
    measures_of,
    odds_of_error,
    relative_doubts,
)
from medmrf.segmentation.quality.layout import Key, layout_of, prediction_reach
from medmrf.segmentation.stages import Fit
from medmrf.shapes.mesh import Mesh


class Trial(NamedTuple):
    """A held-out case: its fit's measures, and each structure's own estimate of its overlap with its Dice."""

    measures: Mapping[str, float]
    overlaps: Mapping[str, tuple[float, float]]
    doubts: Mapping[str, float]

    @classmethod
    def of(cls, fit: Fit, case: Case) -> "Trial":
        labelled = np.ones(case.image.grid.shape, bool) if case.ignored is None else ~case.ignored
        overlaps = {}
        for name, one in fit.structures.items():
            if one.mask is not None and one.expected_overlap and (truth := true_mask(case, name)) is not None:
                found, truth = one.mask & labelled[one.box], truth & labelled
                if total := np.count_nonzero(found) + np.count_nonzero(truth):
                    overlaps[name] = (
                        one.expected_overlap,
                        2 * np.count_nonzero(found & truth[one.box]) / total,
                    )
        return cls(measures_of(fit), overlaps, relative_doubts(fit))


@dataclass(frozen=True)
class Calibration:
    """How thresholds and scales follow from held-out cases."""

    deviations: float = 4.0  # robust ones above the median
    # A few cases may agree by chance, so no deviation is taken to be less than these.
    least_misfit_deviation: float = 0.1
    least_error_deviation: float = 0.012
    least_share_of_median: float = 0.06
    usual_scale: float = 1.5  # networks are this much too sure, on hearts and echocardiograms
    prior_cases: float = 1.0  # what that counts for beside all structures, and they beside one
    unclear_tail: float = 0.005  # the chance that a normal scan fails one test, were its measures Gaussian
    least_unclear_ratio: float = 1.5  # of its odds of error to the usual ones

    def calibrated(self, quality: Quality, regions: Sequence[str], trials: Sequence[Trial]) -> Quality:
        measures = trials[0].measures
        thresholds = {
            name: self._threshold(name, [one.measures[name] for one in trials]) for name in measures
        }
        pairs = {name: [one.overlaps[name] for one in trials if name in one.overlaps] for name in regions}
        # Each case has a row of the estimated and the true logarithmic odds of error.
        odds = {name: odds_of_error(np.reshape(own, (-1, 2))) for name, own in pairs.items()}
        return replace(
            quality,
            thresholds=thresholds,
            error_scales=self._scales(odds),
            most_doubts=self._most_doubts(regions, trials),
        )

    def _threshold(self, name: str, values: Sequence[float]) -> float:
        middle, spread = median_and_deviation(values)
        least = self.least_error_deviation if name == "expected_error" else self.least_misfit_deviation
        robust = middle + self.deviations * max(spread, least, self.least_share_of_median * abs(middle))
        if name not in REASONS or len(values) < 3:
            return float(robust)
        # A few cases' median deviation is often far too small, and a flag costs someone's time.
        reach = min(prediction_reach(len(values), len(values) - 1, self.unclear_tail), self.deviations)
        return float(max(robust, np.mean(values) + reach * np.std(values, ddof=1)))

    def _scales(self, odds: Mapping[str, Floats]) -> dict[str, float]:
        """Draw each structure's scale towards that of them all, and that towards the usual one."""

        def drawn(gaps: Floats, towards: float) -> float:
            return (gaps.sum() + self.prior_cases * towards) / (len(gaps) + self.prior_cases)

        gaps = {name: own[:, 1] - own[:, 0] for name, own in odds.items()}
        shared = drawn(np.concatenate([np.empty(0), *gaps.values()]), np.log(self.usual_scale))
        return {name: float(np.exp(drawn(own, shared))) for name, own in gaps.items()}

    def _most_doubts(self, regions: Sequence[str], trials: Sequence[Trial]) -> dict[str, float]:
        """The structures share their variances, as each has few cases to show its own."""
        columns = {
            name: np.array([one.doubts[name] for one in trials if name in one.doubts]) for name in regions
        }
        doubts = {name: own for name, own in columns.items() if len(own) > 1}
        freedom = sum(len(own) - 1 for own in doubts.values())
        shared = sum(len(own) * own.var() for own in doubts.values()) / max(freedom, 1)
        most = {}
        for name, own in doubts.items():
            reach = prediction_reach(len(own), freedom, self.unclear_tail / len(doubts))
            margin = max(reach * np.sqrt((own.var(ddof=1) + shared) / 2), np.log(self.least_unclear_ratio))
            most[name] = float(own.mean() + margin)
        return most


def true_mask(case: Case, name: str) -> Bools | None:
    """Return a structure's mask, or else what its contour encloses."""
    from medmrf.shapes.raster import fill

    if name not in case.masks and name in case.landmarks and case.image.ndim == 2:
        return fill(Mesh.polygon(case.landmarks[name]), case.image.grid.shape)
    return case.masks.get(name)


def true_layout(case: Case, shapes: Sequence[str]) -> dict[Key, float]:
    """A case that is only partly labelled shows its grid alone."""
    is_whole = case.ignored is None and set(shapes) <= {*case.masks, *case.landmarks}
    masks = ((name, true_mask(case, name)) for name in shapes if is_whole)
    boxed = {name: (box := bounding_box(mask), mask[box].copy()) for name, mask in masks if mask is not None}
    return layout_of(boxed, case.image.grid)
