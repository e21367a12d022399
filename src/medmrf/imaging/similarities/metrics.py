"""The similarities by name."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from medmrf.imaging.similarities.correlation import LocalCorrelation
from medmrf.imaging.similarities.differences import AbsoluteDifference, SquaredDifference
from medmrf.imaging.similarities.information import MutualInformation, NormalisedMutualInformation
from medmrf.imaging.similarities.measure import CostFunction, MakeSmoothMeasure, Measure, UsersMeasure
from medmrf.imaging.similarities.mind import SelfSimilarity
from medmrf.runtime.arrays import Floats


class Metric(NamedTuple):
    """The measures of the discrete search and of the continuous refinement, which needs a derivative."""

    search: Callable[[Floats, Floats, Floats], Measure]
    refinement: MakeSmoothMeasure | None
    compares_values: bool = False
    backward: Callable[[Floats, Floats, Floats], Measure] | None = None  # if order matters to the search
    of_sections: Callable[[Floats, Floats, Floats], Measure] | None = (
        None  # any other search for stained ones
    )

    def swapped(self) -> "Metric":
        """Return the metric for the same images in the other order."""
        return self._replace(search=self.backward, backward=self.search) if self.backward else self


METRICS = {
    # Packed descriptors have no derivative. Local correlation, too, ignores the contrast.
    # Neighbouring sections hold other cells, whose texture drowns the descriptors.
    "mind": Metric(SelfSimilarity, LocalCorrelation, of_sections=LocalCorrelation),
    "ncc": Metric(LocalCorrelation, LocalCorrelation),
    "mi": Metric(MutualInformation, MutualInformation),
    "nmi": Metric(NormalisedMutualInformation, NormalisedMutualInformation),
    "sad": Metric(AbsoluteDifference, AbsoluteDifference, compares_values=True),
    "ssd": Metric(SquaredDifference, SquaredDifference, compares_values=True),
}


def metric_of(choice: str | CostFunction, refines: bool = True) -> Metric:
    if isinstance(choice, str):
        return METRICS[choice] if refines else METRICS[choice]._replace(refinement=None)
    backward = partial(UsersMeasure, lambda moving, fixed: choice(fixed, moving))
    return Metric(partial(UsersMeasure, choice), None, True, backward)
