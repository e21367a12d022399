"""The plan for a data set: how its images are normalised, framed and cut into patches."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid
from medmrf.runtime.arrays import Floats
from medmrf.runtime.memory import free_bytes
from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_with_progress, thread_count
from medmrf.segmentation.preprocessing import Normalisation
from medmrf.segmentation.stages import Predictor

# Each of two things may take this much, or a third of what is free: the cases being read, and those prepared.
MOST_BYTES = 3 * 2**30
WORKING_BYTES_A_VALUE = 24  # of a case that is being read and prepared

Result = TypeVar("Result")


class Framing(NamedTuple):
    """How one training case lies on the model's lattice. Points are in the world.

    A patch is drawn around a point of one of the `centres`, which each stand for a structure or for all.
    """

    frame: Grid
    finest: Grid
    landmarks: Floats  # NaN where not labelled
    centres: Sequence[Floats]
    # Scalings of the frame that would give this image the size of the largest and the smallest case.
    other_scales: tuple[float, float] = (1.0, 1.0)


class Symmetry(NamedTuple):
    """The augmentations under which the training masks stay like themselves."""

    mirror_axes: tuple[int, ...] = ()
    turns_freely: bool = False  # in the plane of the last two axes


class Configuration(NamedTuple):
    """What one network sees. A patch holds all the structures, unless the configuration `is_fine`."""

    least_patch_shape: tuple[int, ...]
    spacing: Floats
    unit: str
    framings: Sequence[Framing]
    region_voxels: Floats  # each one's usual size
    is_fine: bool = False
    is_everywhere: bool = False  # whether a fine network has no boxes to keep to
    symmetry: Symmetry = Symmetry()
    most_oversampling: float = math.inf  # an image with more voxels for each of its frame's is kept on that


class SamplingPlan(NamedTuple):
    """There is one configuration, or a coarse and a fine one. Landmarks give the `contour_regions`."""

    regions: tuple[str, ...]
    normalisation: Normalisation
    predictor: Predictor
    configurations: Sequence[Configuration]
    contour_regions: tuple[str, ...] = ()
    sample_bytes: int = 0  # of all prepared cases
    case_values: int = 0  # of the largest case

    @property
    def is_streamed(self) -> bool:
        return self.sample_bytes > _budget()

    @property
    def memory_bytes(self) -> int:
        """An estimate of the most that the cases will take."""
        working = cases_at_once(self.case_values) * self.case_values * WORKING_BYTES_A_VALUE
        return working + (0 if self.is_streamed else self.sample_bytes)


def _budget() -> int:
    return min(MOST_BYTES, free_bytes() // 3)


def cases_at_once(values: int) -> int:
    return max(min(_budget() // max(WORKING_BYTES_A_VALUE * values, 1), thread_count()), 1)


def each_case(
    work: Callable[[int, Case], Result], cases: Sequence[Case], task: str, progress: Progress
) -> list[Result]:
    """Work on each case with its number, and on no more at once than memory allows."""
    room = threading.Semaphore(cases_at_once(cases[0].image.voxels.size))

    def in_turn(number: int) -> Result:
        with room:
            return work(number, cases[number])

    return list(map_with_progress(in_turn, range(len(cases)), task, progress))
