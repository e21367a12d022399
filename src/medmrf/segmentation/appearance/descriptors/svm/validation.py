"""Choosing the SVM's C by cross-validation."""

from collections.abc import Sequence
from functools import partial
from itertools import count

import numpy as np

from medmrf.runtime.progress import Progress
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.descriptors.svm.learner import VISITS_A_WHOLE_VIEW, Learner
from medmrf.segmentation.appearance.descriptors.svm.lessons import Lesson
from medmrf.segmentation.appearance.descriptors.svm.weights import weight_space
from medmrf.segmentation.appearance.descriptors.templates import TemplateAppearance
from medmrf.segmentation.contours.parts import Parts
from medmrf.segmentation.contours.search import search_coarsely, search_windows
from medmrf.solvers.message_passing.trws import TRWS

CHOICES_OF_C = (0.01, 0.04, 0.16, 0.64)  # from hardly leaving the prior to hardly feeling it
FOLDS = 3
PASSES_A_CHOICE = VISITS_A_WHOLE_VIEW  # few, because each C starts from the planes of the smaller ones
METHOD = TRWS(iterations=8, gap=1e-3)  # later iterations raise the bound but seldom move a landmark


def choose_c(lessons: Sequence[Lesson], parts: Parts, loss: str, seed: int, progress: Progress) -> float:
    """Return the C under which the landmarks of unseen cases lie nearest to the truth.

    Folds are runs of neighbouring cases, as one patient's cases usually are. One case gives no fold,
    and gets the most cautious C.
    """
    if len(lessons) < 2:
        return CHOICES_OF_C[0]
    folds = np.array_split(np.arange(len(lessons)), min(FOLDS, len(lessons)))
    done, total = count(1), len(folds) * len(CHOICES_OF_C) * PASSES_A_CHOICE
    errors = np.zeros(len(CHOICES_OF_C))
    for fold in folds:
        seen = [*lessons[: fold[0]], *lessons[fold[-1] + 1 :]]
        learner = Learner(seen, weight_space(seen, parts), loss, CHOICES_OF_C[0], seed)
        for choice, c in enumerate(CHOICES_OF_C):
            learner.planes.raise_c(c)
            model = learner.learn(
                range(len(seen)), PASSES_A_CHOICE, lambda: progress("Choosing C", next(done), total)
            )
            errors[choice] += sum(
                map_in_threads(partial(landmark_error_px, *model), [lessons[case] for case in fold])
            )
    return CHOICES_OF_C[errors.argmin()]


def landmark_error_px(appearance: TemplateAppearance, parts: Parts, lesson: Lesson) -> float:
    evidence, own = lesson.evidence(appearance), lesson.own_parts(parts)
    centres = search_coarsely(own, evidence, {}).positions
    found = search_windows(own, evidence, lesson.example.frame.shape, centres, {}, METHOD).positions
    return float(np.linalg.norm(found - lesson.truth, axis=1).mean())
