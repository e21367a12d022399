"""Cutting planes in passes over the cases: find each one's worst violator, and optimise its planes again."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.descriptors.appearance import TemplateAppearance
from medmrf.segmentation.appearance.descriptors.svm.planes import CuttingPlanes
from medmrf.segmentation.appearance.descriptors.svm.samples import SvmSample
from medmrf.segmentation.appearance.descriptors.svm.violators import loss_of, worst_violator
from medmrf.segmentation.appearance.descriptors.svm.weights import WeightSpace
from medmrf.segmentation.contours.parts import Parts


class Learner:
    """The weights, planes and last violators, from which each call of `learn` goes on."""

    def __init__(self, samples: Sequence[SvmSample], space: WeightSpace, c: float) -> None:
        self._samples, self._space = samples, space
        self._settings = settings = space.settings
        fitting = settings.plane_bytes // (np.float32().nbytes * len(space.prior) * len(samples)) - 1
        planes = np.clip(fitting, 2, settings.most_planes)
        self.planes = CuttingPlanes(space.prior, space.floor, c, len(samples), planes)
        self._violators = [sample.truth for sample in samples]
        self._random, self._passes = np.random.default_rng(settings.seed), 0

    def learn(
        self, cases: Sequence[int], passes: int, count_pass: Callable[[], None]
    ) -> tuple[TemplateAppearance, Parts]:
        """Return the mean model of the later half of the passes, since each pass overshoots its own way."""
        history = []
        for _ in range(passes):
            order = self._random.permutation(cases)
            for first in range(0, len(order), self._settings.batch):
                self._cut(order[first : first + self._settings.batch].tolist())
            for _ in range(self._settings.cached_passes):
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
            self.planes.add(case, direction, loss_of(positions, self._samples[case].truth, self._settings))
            self.planes.optimise(case)

    def _violator(self, appearance: TemplateAppearance, parts: Parts, case: int) -> tuple[Floats, Floats]:
        sample = self._samples[case]
        costs, shape = sample.costs(appearance), sample.prepared.frame.shape
        near = self._violators[case] if (self._passes + case) % self._settings.visits_a_whole_view else None
        positions = worst_violator(sample.own_parts(parts), costs, shape, sample.truth, near, self._settings)
        return positions, self._space.direction(sample, costs.descriptors, positions)
