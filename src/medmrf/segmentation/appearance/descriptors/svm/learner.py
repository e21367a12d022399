"""Cutting planes in passes over the cases: find each one's worst violator, and optimise its planes again."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.descriptors.svm.lessons import Lesson
from medmrf.segmentation.appearance.descriptors.svm.planes import CuttingPlanes
from medmrf.segmentation.appearance.descriptors.svm.violators import loss_of, worst_violator
from medmrf.segmentation.appearance.descriptors.svm.weights import WeightSpace
from medmrf.segmentation.appearance.descriptors.templates import TemplateAppearance
from medmrf.segmentation.contours.parts import Parts

# Cases searched side by side under the same weights. It is fixed so that any thread count gives one result.
BATCH = 4
# A case's whole view is searched at one visit in this many. The others go on from its last violator.
VISITS_A_WHOLE_VIEW = 4
CACHED_PASSES = 2  # over the planes alone after each pass of searches, at a fiftieth of its cost
PLANE_BYTES = 500_000_000
MOST_PLANES = 8  # of a case; few more ever hold a share


class Learner:
    """The weights, planes and last violators, from which each call of `learn` goes on."""

    def __init__(self, lessons: Sequence[Lesson], space: WeightSpace, loss: str, c: float, seed: int) -> None:
        self._lessons, self._space, self._loss = lessons, space, loss
        fitting = PLANE_BYTES // (np.float32().nbytes * len(space.prior) * len(lessons)) - 1
        self.planes = CuttingPlanes(
            space.prior, space.floor, c, len(lessons), np.clip(fitting, 2, MOST_PLANES)
        )
        self._violators = [lesson.truth for lesson in lessons]
        self._random, self._passes = np.random.default_rng(seed), 0

    def learn(
        self, cases: Sequence[int], passes: int, count_pass: Callable[[], None]
    ) -> tuple[TemplateAppearance, Parts]:
        """Return the mean model of the later half of the passes, since each pass overshoots its own way."""
        history = []
        for _ in range(passes):
            order = self._random.permutation(cases)
            for first in range(0, len(order), BATCH):
                self._cut(order[first : first + BATCH].tolist())
            for _ in range(CACHED_PASSES):
                for case in self._random.permutation(cases):
                    self.planes.optimise(case)
            history.append(self.planes.weights)
            self._passes += 1
            count_pass()
        return self._space.normalised_model(np.mean(history[passes // 2 :], axis=0))

    def _cut(self, cases: Sequence[int]) -> None:
        search = partial(self._violator, *self._space.model(self.planes.weights))
        for case, (positions, direction) in zip(cases, map_in_threads(search, cases), strict=True):
            self._violators[case] = positions
            self.planes.add(case, direction, loss_of(self._loss, positions, self._lessons[case].truth))
            self.planes.optimise(case)

    def _violator(self, appearance: TemplateAppearance, parts: Parts, case: int) -> tuple[Floats, Floats]:
        lesson = self._lessons[case]
        evidence, shape = lesson.evidence(appearance), lesson.example.frame.shape
        near = self._violators[case] if (self._passes + case) % VISITS_A_WHOLE_VIEW else None
        positions = worst_violator(lesson.own_parts(parts), evidence, shape, lesson.truth, self._loss, near)
        return positions, self._space.direction(lesson, evidence.descriptors, positions)
