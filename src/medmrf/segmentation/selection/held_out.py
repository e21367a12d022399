"""The cases that the validation appearance does not see: they weigh the priors and calibrate quality."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from medmrf.imaging.case import Case, LazyCases
from medmrf.runtime.arrays import Bools
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import Result
from medmrf.segmentation.appearance.learning import patient_groups
from medmrf.segmentation.appearance.plan import each_case
from medmrf.segmentation.model import CachedCosts, Model
from medmrf.segmentation.stages import Prediction

MOST_KEPT_VALUES = 2**25  # of all kept images and log-odds


def hold_out(cases: Sequence[Case], is_fit: Bools, seed: int, share: float = 0.15, most: int = 16) -> Bools:
    """Choose whole patients to calibrate on.

    Only the cases that are fit for it count. `most` is enough for a median and a deviation.
    """
    cases = LazyCases.of(cases)
    patients = patient_groups(cases.patients)
    wanted = min(max(round(share * cases.is_real.sum()), 1), most)
    is_held_out = np.zeros(len(cases), bool)
    candidates = np.random.default_rng(seed).permutation(np.unique(patients[is_fit]))
    sizes = np.array([np.count_nonzero(patients == patient) for patient in candidates])
    # A patient with many of the cases would leave too few to learn from.
    for patient in candidates[sizes <= max(sizes.min(), len(cases) / 3)][
        : len(set(patients[cases.is_real])) - 1
    ]:
        if np.count_nonzero(is_held_out & is_fit) < wanted:
            is_held_out |= patients == patient
    return is_held_out


class HeldOut:
    """Serves models of one appearance, which it runs only once on each case whose costs are small."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases, self._kept = cases, dict[int, Prediction]()

    def each(
        self, model: Model, work: Callable[[CachedCosts, Case], Result], task: str, progress: Progress
    ) -> list[Result]:
        def look(number: int, case: Case) -> CachedCosts:
            if number in self._kept:
                return CachedCosts(model, self._kept.pop(number))
            costs = model.look(case.image, case.probabilities if model.needs_probabilities else None)
            images = case.image, *costs.prediction.log_odds.values()
            if sum(image.voxels.size for image in images) * len(self._cases) <= MOST_KEPT_VALUES:
                # The memo is copied before this model's priors add to it.
                self._kept[number] = replace(costs.prediction, memo=dict(costs.prediction.memo))
            return costs

        return each_case(lambda number, case: work(look(number, case), case), self._cases, task, progress)
